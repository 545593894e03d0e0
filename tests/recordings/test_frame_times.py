"""Times for an image folder or a video."""

import numpy as np
import pytest

from a2of_stream.config import Processing
from a2of_stream.errors import InputError
from a2of_stream.packets import Trigger
from a2of_stream.pipeline.recording_input import prepare
from a2of_stream.recordings import open_recording
from tests.recordings import clips
from tests.recordings import event_writers as writers
from tests.recordings.clips import SIZE, assert_clip


@pytest.fixture
def times_by(tmp_path, clip):
    def times_us(triggers, **options):
        writers.write_raw(tmp_path / "a.raw", clip.events, SIZE, "EVT3", triggers)
        folder = clips.write_images(tmp_path / "pictures", clip, stamps=None)
        return [frame.t_us for frame in open_recording(folder, tmp_path / "a.raw", **options).frames()]

    return times_us


@pytest.mark.parametrize("inverted", [False, True])
@pytest.mark.parametrize("exposure_us", [100, 20_000, 36_000])
def test_any_exposure_on_a_line_of_either_polarity(times_by, clip, inverted, exposure_us):
    assert times_by(clip.triggers(inverted, exposure_us)) == clip.times_us


@pytest.mark.parametrize("lost", [[4], [5], [4, 5]])
def test_lost_edges(times_by, clip, lost):
    assert times_by([edge for index, edge in enumerate(clip.triggers()) if index not in lost]) == clip.times_us


def test_a_recording_that_begins_inside_a_pulse(times_by, clip):
    early = Trigger(clip.times_us[0] - 38_000, False)
    assert times_by([early, *clip.triggers()]) == clip.times_us
    half_duty = [Trigger(clip.times_us[0] - 30_000, False), *clip.triggers(exposure_us=20_000)]
    with pytest.raises(InputError, match="--trigger-edge"):
        times_by(half_duty)
    assert times_by(half_duty, trigger_edge="rising") == clip.times_us


def test_one_edge_per_frame(times_by, clip):
    assert times_by(clip.triggers()[::2], time_offset_us=2000) == clip.times_us


def test_a_surplus_pulse_is_not_guessed_at(times_by, clip):
    triggers = clip.shifted(-40_000).triggers()[:2] + clip.triggers()
    with pytest.raises(InputError, match=r"6 frames .* 7 trigger pulses .* --skip-stamps 1"):
        times_by(triggers)
    assert times_by(triggers, skip_stamps=1) == clip.times_us


def test_two_trigger_inputs(tmp_path, clip):
    words = writers.evt3_words(clip.events, clip.triggers())
    (tmp_path / "a.raw").write_bytes(b"% evt 3.0\n" + words.tobytes() + np.array([0xA601, 0xA600], "<u2").tobytes())
    folder = clips.write_images(tmp_path / "pictures", clip, stamps=None)
    with pytest.raises(InputError, match=r"\[0, 6\].*--trigger-channel"):
        open_recording(folder, tmp_path / "a.raw")
    assert_clip(open_recording(folder, tmp_path / "a.raw", trigger_channel=0), clip)


def test_untimed_images(times_by, clip):
    with pytest.raises(InputError, match=r"--stamps .* --frame-rate"):
        times_by([])
    assert times_by([], frame_rate=25, time_offset_us=clip.times_us[0]) == clip.times_us


@pytest.mark.parametrize("name", ["{0}000.png", "{1}.png"])
def test_images_named_by_their_times(tmp_path, clip, name):
    for path, t_us in zip(sorted(clips.write_images(tmp_path, clip, stamps=None).iterdir()), clip.times_us):
        path.rename(tmp_path / name.format(t_us, t_us / 1e6))
    frames = list(open_recording(tmp_path).frames())
    assert [frame.t_us for frame in frames] == clip.times_us
    assert np.array_equal([frame.image for frame in frames], clip.images)


def test_a_video_by_its_own_times_or_by_stamps(tmp_path, clip):
    video, events = clips.write_video(tmp_path / "a.mkv", clip), tmp_path / "a.dat"
    writers.write_dat(events, clip.events, SIZE)
    ranges = r"frames run from 0\.000000 s to 0\.200000 s, events from 5\.0\d+ s to 5\.2\d+ s.*--time-offset-us 50\d+"
    with pytest.raises(InputError, match=ranges):
        open_recording(video, events).require_frames_and_events()
    assert_clip(open_recording(video, events, time_offset_us=clip.times_us[0]), clip)
    np.save(tmp_path / "when.npy", clip.times_us)
    recording = open_recording(video, events, stamps=tmp_path / "when.npy")
    assert_clip(recording, clip)
    assert tmp_path / "when.npy" in recording.inputs
    np.savetxt(tmp_path / "a_timestamps.txt", clip.times_us)
    assert_clip(open_recording(video, events), clip)


@pytest.mark.parametrize(("start_us", "note"), [(50_000, "times are moved by"), (220_000, "if both began together")])
def test_clocks_that_overlap_by_chance_get_a_note(tmp_path, caplog, start_us, note):
    clip = clips.make_clip(12)
    writers.write_dat(tmp_path / "a.dat", clip.shifted(start_us - 5_000_000).events, SIZE)
    recording = open_recording(clips.write_video(tmp_path / "a.mkv", clip), tmp_path / "a.dat")
    prepare(recording, Processing())
    assert note in caplog.text


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.ts"])
def test_frames_that_are_stored_out_of_order(tmp_path, name):
    clip = clips.make_clip(12)
    recording = open_recording(clips.write_video(tmp_path / name, clip, "libx264"))
    frames = list(recording.frames())
    assert np.diff([frame.t_us for frame in frames]).tolist() == [40_000] * 11
    for index, frame in enumerate(frames):
        assert np.abs(np.array(clip.images, int) - frame.image[..., 0]).mean((1, 2)).argmin() == index
    assert recording.notes == []


def test_a_frame_that_a_video_dropped_keeps_its_pulse_to_itself(tmp_path, clip):
    writers.write_raw(tmp_path / "a.raw", clip.events, SIZE, "EVT3", clip.triggers())
    recording = open_recording(clips.write_video(tmp_path / "a.mkv", clip, dropped=[2]), tmp_path / "a.raw")
    assert [frame.t_us for frame in recording.frames()] == clip.times_us[:2] + clip.times_us[3:]


def test_microseconds_of_a_fast_camera_are_not_taken_for_milliseconds(tmp_path, clip):
    events = clip.events.copy()
    events["t_us"] //= 80
    clip = clips.Clip(clip.images, [t_us // 80 for t_us in clip.times_us], events)  # 2,000 frames/s
    writers.write_dat(tmp_path / "a.dat", clip.events, SIZE)
    assert_clip(clips.with_frames(tmp_path, clip, tmp_path / "a.dat"), clip)
