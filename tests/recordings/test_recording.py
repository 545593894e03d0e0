"""What `Recording` promises, whatever the format."""

import dataclasses
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from a2of_stream.common.settings import validate
from a2of_stream.errors import InputError
from a2of_stream.packets import REORDER_US, EventBatch, Frame, Trigger, join_events, make_events, select_events
from a2of_stream.recordings import Recording, RecordingSettings, normalise, open_recording
from a2of_stream.recordings.contents import BATCH_EVENTS, unwrap
from a2of_stream.recordings.merge import merge_by_time
from tests.recordings import clips
from tests.recordings import event_writers as writers
from tests.recordings.clips import SIZE, all_events, assert_clip, assert_events, with_frames


def many_events(count, start_us=5_000_000):
    index = np.arange(count)
    return make_events(start_us + index // 2, index % 64, index % 47, index % 3 == 0)


@given(
    st.lists(st.lists(st.integers(0, 3000), max_size=9), max_size=9), st.sets(st.integers(-5000, 90_000), max_size=9)
)
def test_a_frame_comes_just_after_its_events(steps, frames_us):
    batches, now_us = [], 0
    for batch in steps:
        t_us = now_us + np.cumsum(batch, dtype=int)
        now_us += sum(batch)
        batches.append(EventBatch(make_events(t_us - t_us % 7 * 100, 0, 0, 0), now_us))
    triggers = [Trigger(t_us, True) for t_us in sorted(frames_us)]
    packets = list(merge_by_time((Frame(None, t_us) for t_us in sorted(frames_us)), iter(triggers + batches)))
    merged = [packet for packet in packets if isinstance(packet, EventBatch)]
    assert np.array_equal(*(join_events([batch.events for batch in some]) for some in (merged, batches)))
    assert [batch.until_us for batch in merged] == sorted(batch.until_us for batch in merged)
    assert all(batch.events["t_us"].max(initial=batch.until_us) == batch.until_us for batch in merged)
    assert [packet.t_us for packet in packets if isinstance(packet, Frame)] == sorted(frames_us)
    for at, frame in enumerate(packets):
        if isinstance(frame, Frame):
            later = join_events([packet.events for packet in packets[at:] if isinstance(packet, EventBatch)])
            assert (later["t_us"] > frame.t_us).all()
            before = [packet.until_us for packet in packets[:at] if isinstance(packet, EventBatch)]
            assert max(before, default=frame.t_us) <= frame.t_us + REORDER_US + 1
            assert Trigger(frame.t_us, True) in packets[:at]


@given(st.integers(0, 2**40), st.lists(st.integers(-1000, 2**20), min_size=1, max_size=20))
def test_unwrap(start, steps):
    times = start + np.cumsum(steps)
    assert np.array_equal(unwrap(times.astype(np.uint32), start), times)


def test_iterators_are_independent_and_batches_are_small(tmp_path, clip):
    events = many_events(200_000)
    writers.write_npz(tmp_path / "a.npz", events)
    recording = with_frames(tmp_path, clip, tmp_path / "a.npz")
    pairs = list(zip(recording.events(), recording.events(), strict=True))
    assert all(np.array_equal(a.events, b.events) and len(a.events) <= BATCH_EVENTS for a, b in pairs)
    assert np.array_equal(
        join_events([packet.events for packet in recording if isinstance(packet, EventBatch)]), events
    )


@pytest.mark.parametrize("name", ["a.npy", "a.raw"])
@settings(max_examples=12)
@given(start_ms=st.integers(0, 450), length_ms=st.integers(1, 300))
def test_start_and_end(tmp_path_factory, name, start_ms, length_ms):
    folder, clip, events = tmp_path_factory.getbasetemp() / name, clips.make_clip(12), many_events(1_000_000)
    if not folder.exists():
        clips.write_images(folder, clip)
        np.save(folder / name, events) if name == "a.npy" else writers.write_raw(folder / name, events, SIZE, "EVT2")
    recording = open_recording(folder, folder / name, start_s=start_ms / 1e3, end_s=(start_ms + length_ms) / 1e3)
    start_us, end_us = (
        clip.times_us[0] + start_ms * 1000 if start_ms else 0,
        clip.times_us[0] + (start_ms + length_ms) * 1000,
    )
    times_us = [t_us for t_us in clip.times_us if start_us <= t_us <= end_us]
    assert [frame.t_us for frame in recording.frames()] == times_us
    assert recording.frame_count == len(times_us)
    assert_events(recording, select_events(events, (events["t_us"] >= start_us) & (events["t_us"] <= end_us)))


def test_events_that_are_only_roughly_in_order_are_sorted(tmp_path, monkeypatch):
    monkeypatch.setattr(normalise, "MAX_HELD_EVENTS", 1 << 18)
    events = many_events(500_000)
    events["t_us"] = 5_000_000 + np.arange(len(events))
    order = np.random.default_rng(0).permuted(np.arange(len(events)).reshape(-1, 50_000), axis=1).ravel()
    writers.write_npz(tmp_path / "a.npz", events[order])
    recording = open_recording(tmp_path / "a.npz", time_unit="us")
    assert_events(recording, events)
    assert len(recording.notes) == 1 and "sorted" in recording.notes[0]


def test_a_reset_of_the_clock_is_an_error_and_a_stray_event_is_not(tmp_path, clip):
    path = tmp_path / "a.dat"
    writers.write_dat(path, join_events([clip.events, many_events(500, 0)]), SIZE)
    with pytest.raises(InputError, match=r"go back from 5\.2\d+ s to 0\.000000 s.*--end"):
        all_events(open_recording(path))
    assert len(list(with_frames(tmp_path, clip, path, end_s=0.2).packets())) > 6
    writers.write_dat(path, join_events([clip.events[:99], many_events(1, 0), clip.events[99:]]), SIZE)
    recording = open_recording(path)
    assert_events(recording, clip.events)
    assert "single events" in recording.notes[0]


def test_what_cannot_be_replayed(tmp_path, clip):
    def refuse(message, *paths, **options):
        with pytest.raises(InputError, match=message):
            open_recording(*paths, **options).require_frames_and_events()

    events, frames = tmp_path / "a.aedat4", clips.write_images(tmp_path / "pictures", clip)
    refuse("does not exist", events)
    events.touch()
    refuse("is empty", events)
    events.write_bytes(bytes(range(256)))
    refuse("none of the known formats", events)
    writers.write_aedat4(events, clip.events, SIZE)
    refuse("events but no frames.*--events", events)
    refuse("no events.*--events", frames)
    refuse("holds no events", frames, frames)
    for offset_us in -1_000_000, 1_000_000:
        refuse("do not overlap", frames, events, time_offset_us=offset_us)
    refuse(r"fewer than two frames.*lasts 0\.2", frames, events, start_s=3)
    refuse("end .* must come after the start", frames, events, start_s=3, end_s=2)
    for image in frames.glob("*.png"):
        image.write_bytes(b"no image")
    refuse("no frame that can be read", frames, events)


def test_notes_are_logged_once(tmp_path, clip, caplog):
    writers.write_dat(tmp_path / "a.dat", clip.events, (40, 64))
    recording = open_recording(tmp_path / "a.dat")
    for _ in range(2):
        assert_events(recording, select_events(clip.events, clip.events["y"] < 40))
    assert len(recording.notes) == len(caplog.records) == 1


def test_a_recording_in_a_configuration(tmp_path, clip):
    clips.write_images(tmp_path / "pictures", clip)
    writers.write_npz(tmp_path / "a.npz", clip.events)
    values = {"path": "pictures", "events": "a.npz", "sensor_size": "64x48", "time_offset_us": "0"}
    section = RecordingSettings.model_validate_json(validate(RecordingSettings, values, "", tmp_path).model_dump_json())
    assert_clip(Recording(section.path, section), clip)


@pytest.mark.parametrize("name", ["a.npz", "a.h5", "a.dat"])
def test_memory_is_flat(tmp_path, name):
    write, peaks = {"a.npz": writers.write_npz, "a.h5": writers.write_hdf5}.get(name), []
    for count in 300_000, 3_000_000:
        write(tmp_path / name, many_events(count)) if write else writers.write_dat(
            tmp_path / name, many_events(count), SIZE
        )
        tracemalloc.start()
        assert sum(len(batch.events) for batch in open_recording(tmp_path / name)) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


@pytest.mark.parametrize("start", [0, 40_000, BATCH_EVENTS - 2, BATCH_EVENTS - 1, BATCH_EVENTS, 99_990])
@pytest.mark.parametrize(("count", "by_us"), [(1, 2**24), (3, 2**24), (1, 2**62), (1, -(2**22))])
def test_events_with_corrupt_times_are_left_out(tmp_path, start, count, by_us):
    start += by_us < 0  # a first event that lies far back is as good as one before a pause
    events = many_events(100_000)
    corrupt = np.isin(np.arange(len(events)), range(start, start + count))
    stored = events.copy()
    stored["t_us"][corrupt] += by_us
    writers.write_npz(tmp_path / "a.npz", stored)
    recording = open_recording(tmp_path / "a.npz")
    assert_events(recording, select_events(events, ~corrupt))
    assert len(recording.notes) == 1 and "single events" in recording.notes[0]


@pytest.mark.parametrize("start", [1, BATCH_EVENTS - 1, BATCH_EVENTS, 99_999])
def test_a_pause_is_not_a_corrupt_time(tmp_path, start):
    events = many_events(100_000)
    events["t_us"][start:] += 2**24
    writers.write_npz(tmp_path / "a.npz", events)
    recording = open_recording(tmp_path / "a.npz")
    assert_events(recording, events)
    assert recording.notes == []


def test_a_corrupt_last_time_does_not_change_the_unit(tmp_path, clip):
    events = clip.events.copy()
    events["t_us"][-1] += 2**28
    writers.write_npz(tmp_path / "a.npz", events)
    assert_events(with_frames(tmp_path, clip, tmp_path / "a.npz"), events)


@pytest.mark.parametrize("by_us", [2**24, -(2**22)])
@pytest.mark.parametrize("end_s", [None, 1])
def test_a_frame_with_a_corrupt_time_is_left_out(tmp_path, clip, by_us, end_s):
    times_us = [t_us + by_us if index == 2 else t_us for index, t_us in enumerate(clip.times_us)]
    recording = open_recording(
        clips.write_mvsec(tmp_path / "a.h5", dataclasses.replace(clip, times_us=times_us)), end_s=end_s
    )
    assert [frame.t_us for frame in recording.frames()] == clip.times_us[:2] + clip.times_us[3:]
    assert "far from their neighbours" in recording.notes[0]


def test_events_that_cannot_be_sorted_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(normalise, "MAX_HELD_EVENTS", 1 << 16)
    writers.write_npz(tmp_path / "a.npz", np.random.default_rng(0).permutation(many_events(200_000)))
    with pytest.raises(InputError, match="sort them by time"):
        all_events(open_recording(tmp_path / "a.npz", time_unit="us"))


def test_a_size_that_only_the_first_events_fit_is_refused(tmp_path, clip):
    events = many_events(300_000)
    events["x"][200_000:] *= 4
    writers.write_npz(tmp_path / "a.npz", events)
    with pytest.raises(InputError, match=r"first events fit 64×48.*--sensor-size"):
        all_events(with_frames(tmp_path, clip, tmp_path / "a.npz", time_unit="us"))
    assert_events(with_frames(tmp_path, clip, tmp_path / "a.npz", time_unit="us", sensor_size="256x48"), events)


def test_start_and_end_without_frames_or_a_size(tmp_path, clip):
    writers.write_npz(tmp_path / "a.npz", clip.events)
    elapsed_us = clip.events["t_us"] - clip.events["t_us"][0]
    recording = open_recording(tmp_path / "a.npz", start_s=0.01, end_s=0.1)
    assert_events(recording, select_events(clip.events, (elapsed_us >= 10_000) & (elapsed_us <= 100_000)))
    assert recording.sensor_size == SIZE
