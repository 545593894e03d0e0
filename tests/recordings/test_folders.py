"""The traps of the data sets that keep one event file for each pair, and of image folders."""

import dataclasses

import cv2
import numpy as np
import pytest
from scipy.io import savemat

from a2of_stream.errors import InputError
from a2of_stream.packets import Break, EventLoss, join_events, shift_events
from a2of_stream.recordings import open_recording
from tests.recordings import clips
from tests.recordings import event_writers as writers
from tests.recordings.clips import all_events, assert_clip, assert_events, write_pair_files


def from_first_frame(clip):
    return dataclasses.replace(clip, events=clip.events[len(clip.between(-1)) :])


@pytest.mark.parametrize(
    ("layout", "scale", "kind"),
    [("hsergb", 1, "f4"), ("hsergb", 1, "i2"), ("hsergb", 32, "i4"), ("bsergb", 32, "u2"), ("bsergb", 128, "i4")],
)
def test_coordinates_as_floats_or_multiples(tmp_path, clip, layout, scale, kind):
    recording = open_recording(write_pair_files(tmp_path, clip, layout, scale, kind))
    assert_clip(recording, clip if layout == "hsergb" else from_first_frame(clip))
    assert recording.notes == []


@pytest.mark.parametrize(("scale", "kind"), [(1, "f4"), (32, "u2"), (32, "i4")])
def test_coordinates_round_to_the_nearest_pixel_and_those_off_the_image_go(tmp_path, clip, scale, kind):
    write_pair_files(tmp_path, clip, "hsergb", scale, kind)
    x = np.array([-3, -0.75, -0.25, 0.5, 1.5, 2.25, 63.25, 63.5, 90]) * scale
    x = x.astype(kind) if scale == 1 else x.astype(int).astype(kind)  # negative ones wrap
    np.savez(tmp_path / "events_aligned/000007.npz", t=np.full(9, 5_250_000), x=x, y=np.zeros(9, kind), p=np.ones(9))
    recording = open_recording(tmp_path)
    assert all_events(recording)["x"][len(clip.events) :].tolist() == [0, 1, 2, 2, 63]
    assert recording.events_off_sensor == 4


def test_events_of_a_larger_sensor_are_not_taken_for_multiples(tmp_path, clip):
    write_pair_files(tmp_path, clip, "hsergb", 2, "i4")
    with pytest.raises(InputError, match="--sensor-size"):
        open_recording(tmp_path).require_frames_and_events()
    assert all_events(open_recording(tmp_path, sensor_size=(96, 128)))["x"].max() == 126


@pytest.mark.parametrize("layout", ["hsergb", "bsergb"])
@pytest.mark.parametrize(("before", "after"), [(0, 5), (1, 200), (0, -2), (-1, 0)])
def test_event_files_tell_which_stamps_are_surplus_or_missing(tmp_path, clip, layout, before, after):
    write_pair_files(tmp_path, clip, layout)
    stamps = [clip.times_us[0] + 40_000 * index for index in range(-before, 6 + after)]
    next(tmp_path.glob("*/timestamp.txt")).write_text("\n".join(map(str, stamps)))
    recording = open_recording(tmp_path)
    kept = [index for index, t_us in enumerate(clip.times_us) if t_us in stamps]
    assert [frame.t_us for frame in recording.frames()] == [clip.times_us[index] for index in kept]
    assert np.array_equal([frame.image for frame in recording.frames()], [clip.images[index] for index in kept])
    assert f"6 frames and {len(stamps)} stamps" in recording.notes[0]


@pytest.mark.parametrize("layout", ["hsergb", "bsergb"])
def test_a_copy_without_stamps_is_timed_by_its_event_files(tmp_path, clip, layout):
    next(write_pair_files(tmp_path, clip, layout).glob("*/timestamp.txt")).unlink()
    recording = open_recording(tmp_path)
    assert [frame.t_us for frame in recording.frames()] == pytest.approx(clip.times_us, abs=150)
    assert "no stamp file" in recording.notes[0]


def test_empty_and_damaged_event_files(tmp_path, clip):
    events = write_pair_files(tmp_path, clip, "bsergb", 32, "u2") / "events"
    np.savez(events / "000000.npz", x=[], y=[], timestamp=[], polarity=[])
    (events / "000001.npz").write_bytes(b"")
    (events / "000003.npz").write_bytes((events / "000003.npz").read_bytes()[:900])
    recording = open_recording(tmp_path)
    assert_events(recording, join_events([clip.between(index) for index in (2, 4, 5)]))
    assert sum(isinstance(packet, EventLoss) for packet in recording) == 1
    assert len(recording.notes) == 1 and "000003.npz" in recording.notes[0]


def test_events_go_by_their_times_not_their_files_numbers(tmp_path, clip):
    for path in sorted((write_pair_files(tmp_path, clip) / "events_aligned").iterdir()):
        path.rename(path.with_stem(str(int(path.stem) + 7)))
    assert_clip(open_recording(tmp_path), clip)


def test_float32_times_are_said_to_be_coarse(tmp_path, clip):
    t_us, x, y, p = clips.columns(clip.shifted(4_000_000_000).events)
    np.savez(tmp_path / "a.npz", t=t_us.astype(np.float32), x=x, y=y, p=p)
    recording = open_recording(tmp_path / "a.npz")
    assert np.abs(all_events(recording)["t_us"] - t_us).max() <= 128
    assert "steps of 256 µs" in recording.notes[0]


def test_images_sort_by_number(tmp_path):
    clip = clips.make_clip(12)
    clips.write_images(tmp_path, clip, "{}.PNG")
    (tmp_path / "._0.png").write_bytes(b"left by macOS")
    writers.write_npz(tmp_path / "events.npz", clip.events)
    assert_clip(open_recording(str(tmp_path)), clip)


@pytest.mark.parametrize(
    ("convert", "note"),
    [
        (lambda bgr: cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA), None),
        (lambda bgr: bgr * np.uint16(257), None),
        (lambda bgr: cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA) * np.uint16(256), None),
        (lambda bgr: bgr.astype(np.uint16) * 16, "12 bits"),
    ],
)
def test_rgba_and_16_bits(tmp_path, clip, convert, note):
    clip = clip.coloured()
    for index, path in enumerate(sorted(write_pair_files(tmp_path, clip).glob("*/*.png"))):
        cv2.imwrite(str(path), convert(np.ascontiguousarray(clip.images[index][..., ::-1])))
    recording = open_recording(tmp_path)
    assert_clip(recording, clip)
    assert note in recording.notes[0] if note else not recording.notes


def test_a_damaged_image_is_left_out_and_another_size_is_an_error(tmp_path, clip):
    path = clips.write_images(tmp_path, clip) / "000002.png"
    path.write_bytes(path.read_bytes()[:300])
    recording = open_recording(tmp_path)
    assert [isinstance(packet, Break) for packet in recording] == [index == 2 for index in range(6)]
    assert "000002.png" in recording.notes[0]
    cv2.imwrite(str(path), np.zeros((5, 7), np.uint8))
    with pytest.raises(InputError, match="is 7×5 grey, but the first is 64×48 grey"):
        list(open_recording(tmp_path))
    assert next(open_recording(tmp_path, start_s=0.07, end_s=0.09).frames()).image.shape == (5, 7)


def test_a_folder_of_recordings_lists_them(tmp_path, clip):
    write_pair_files(tmp_path / "balloon", clip)
    with pytest.raises(InputError, match=r"name one recording in it \(balloon\)"):
        open_recording(tmp_path)


def test_a_refusal_names_only_what_may_open(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "README.txt").write_text("A recording\nof a ball\n")
    with pytest.raises(InputError, match=r"no events; it has README\.txt, notes$"):
        open_recording(tmp_path)


def frame_times(recording):
    return [frame.t_us for frame in recording.frames()]


@pytest.mark.parametrize("missing", [[0], [1], [7], [3, 4, 9], [11]])
@pytest.mark.parametrize(("before", "after"), [(0, 0), (0, 1), (2, 3)])
def test_missing_images_do_not_move_the_others(tmp_path, missing, before, after):
    clip = clips.make_clip(12)
    images = write_pair_files(tmp_path, clip) / "images_corrected"
    np.savetxt(images / "timestamp.txt", clip.times_us[0] + 40_000 * np.arange(-before, 12 + after))
    for index in missing:
        (images / f"{index:06}.png").unlink()
    assert frame_times(open_recording(tmp_path)) == np.delete(clip.times_us, missing).tolist()


@pytest.mark.parametrize("surplus", [0, 1, 4])
def test_a_frame_that_was_dropped_with_its_stamp(tmp_path, surplus):
    clip = clips.make_clip(12)
    images = write_pair_files(tmp_path, clip) / "images_corrected"
    (images / "000007.png").unlink()
    np.savetxt(images / "timestamp.txt", np.delete(clip.times_us[0] + 40_000 * np.arange(12 + surplus), 7))
    expected = np.delete(clip.times_us, 7).tolist()
    assert frame_times(open_recording(tmp_path)) == expected
    assert frame_times(open_recording(images, skip_stamps=0)) == expected


@pytest.mark.parametrize("source", ["stamps", "triggers", "rate", "event files"])
def test_a_missing_image_with_each_source_of_times(tmp_path, clip, source):
    images = write_pair_files(tmp_path, clip) / "images_corrected"
    (images / "000003.png").unlink()
    if source != "stamps":
        (images / "timestamp.txt").unlink()
    writers.write_raw(tmp_path / "a.raw", clip.events, clips.SIZE, "EVT3", clip.triggers(exposure_us=30_000))
    options = {"triggers": {"events": tmp_path / "a.raw"}, "rate": {"frame_rate": 25, "time_offset_us": 5_020_000}}
    recording = open_recording(tmp_path if source == "event files" else images, **options.get(source, {}))
    tolerance_us = 150 if source == "event files" else 0
    assert frame_times(recording) == pytest.approx(np.delete(clip.times_us, 3), abs=tolerance_us)


def test_a_missing_event_file_is_a_loss(tmp_path, clip):
    (write_pair_files(tmp_path, clip) / "events_aligned/000003.npz").unlink()
    recording = open_recording(tmp_path)
    assert sum(isinstance(packet, EventLoss) for packet in recording) == 1
    assert "before 000004.npz is missing" in recording.notes[0]


def write_mat(path, events):
    names = ("section_event_timestamp", "section_event_x", "section_event_y", "section_event_polarity")
    savemat(path, dict(zip(names, clips.columns(events))) | {"start_timestamp": 0, "end_timestamp": 1})


def write_txt(path, events):
    writers.write_text(path, events, "{t:.6f} {x} {y} {p}\n", 1e-6)


def write_npy(path, events):
    np.save(path, np.stack(clips.columns(events), 1))


@pytest.mark.parametrize(("write", "suffix"), [(write_mat, ".mat"), (write_txt, ".txt"), (write_npy, ".npy")])
def test_a_file_for_each_pair_even_with_few_events(tmp_path, clip, write, suffix):
    few = clip.between(3)[:1].copy()
    few["x"] = few["y"] = 1  # its columns cannot be told apart
    clip = dataclasses.replace(clip, events=join_events([clip.between(0), clip.between(1), few, clip.between(4)]))
    recording = open_recording(clips.write_file_per_pair(tmp_path, clip, write, suffix))
    assert_clip(recording, clip)
    assert recording.notes == []


@pytest.mark.parametrize(
    ("folder", "last_file"), [("processed_events", True), ("processed_events", False), ("events", False)]
)
def test_event_files_that_follow_their_images_as_in_erf(tmp_path, clip, folder, last_file):
    clips.write_file_per_pair(tmp_path, clip, writers.write_npz, ".npz", folder, stamps=None)
    if last_file:
        writers.write_npz(tmp_path / folder / "000005.npz", clip.between(5))
    assert frame_times(open_recording(tmp_path)) == pytest.approx(clip.times_us, abs=150)


def test_event_files_whose_times_each_start_at_zero_are_refused(tmp_path, clip):
    def write(path, events):
        write_txt(path, shift_events(events, -int(events["t_us"][0])))

    with pytest.raises(InputError, match="times start again in each"):
        open_recording(clips.write_file_per_pair(tmp_path, clip, write, ".txt"))


def test_labels_beside_the_images_are_not_events(tmp_path, clip):
    (clips.write_images(tmp_path, clip) / "000000.txt").write_text("0 0.5 0.5 0.1 0.1\n")
    recording = open_recording(tmp_path)
    assert (frame_times(recording), list(recording.events())) == (clip.times_us, [])


def test_names_in_capitals(tmp_path, clip):
    for path in sorted(write_pair_files(tmp_path, clip).rglob("*"), reverse=True):
        path.rename(path.with_name(path.name.upper()))
    assert_clip(open_recording(tmp_path), clip)
