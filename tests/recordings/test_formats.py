"""One clip, written in every format, gives the same frames and events."""

import dataclasses
import subprocess
import sys

import cv2
import h5py
import numpy as np
import pytest

from a2of_stream.errors import InputError
from a2of_stream.packets import make_events
from a2of_stream.recordings import open_recording
from a2of_stream.recordings.formats import evt
from a2of_stream.recordings.timestamps.host_stamps import matched_times
from tests.recordings import clips
from tests.recordings import event_writers as writers
from tests.recordings.clips import SIZE, assert_clip, assert_events, columns, with_frames

UNIX_US = 1_700_000_000_000_000


@pytest.mark.parametrize("colour", [False, True])
def test_aedat4(tmp_path, clip, colour):
    clip = (clip.coloured() if colour else clip).shifted(UNIX_US)
    recording = open_recording(clips.write_aedat4(tmp_path / "a.aedat4", clip))
    assert_clip(recording, clip)
    assert recording.frame_format == (*SIZE, 3 if colour else 1)
    assert recording.notes == []


@pytest.mark.parametrize(("name", "write"), [("a.aedat4", clips.write_aedat4), ("a.hdf5", clips.write_mvsec)])
def test_a_stereo_file_asks_which_camera(tmp_path, clip, name, write):
    left, right = clip.shifted(UNIX_US), clip.shifted(UNIX_US + 777)
    path = write(tmp_path / name, left, right)
    with pytest.raises(InputError, match=r"left, right.*--camera"):
        open_recording(path)
    with pytest.raises(InputError, match="no camera 'middle'"):
        open_recording(path, camera="middle")
    assert_clip(open_recording(path, camera="left"), left)
    assert_clip(open_recording(path, camera="right"), right)


@pytest.mark.parametrize("shift_us", [0, 2**31 - 5_100_000])
def test_aedat2_with_frames_and_a_wrapping_clock(tmp_path, clip, shift_us):
    path, clip = tmp_path / "a.aedat", clip.shifted(shift_us)
    writers.write_aedat2(path, clips.aedat2_records(clip), "unknown")
    with pytest.raises(InputError, match="--sensor-size"):
        open_recording(path)
    assert_clip(open_recording(path, sensor_size=SIZE), clip)


def test_aedat2_passes_over_frames_that_lost_reads(tmp_path, clip):
    records = clips.aedat2_records(clip)
    reads = np.flatnonzero(records[:, 0] >> 31)
    writers.write_aedat2(tmp_path / "a.aedat", np.delete(records, reads[[0, 13_000, 23_000]], 0), "unknown")
    recording = open_recording(tmp_path / "a.aedat", sensor_size="64x48")
    frames = list(recording.frames())
    assert [frame.t_us for frame in frames] == [clip.times_us[index] for index in (1, 4, 5)]
    assert np.array_equal(frames[1].image, clip.images[4])
    assert "not whole" in recording.notes[0]


def test_aedat2_of_a_dvs128(tmp_path):
    writers.write_aedat2(tmp_path / "a.aedat", np.array([[3 << 8 | 5 << 1, 9], [1, 11]]), "ch.unizh.ini.DVS128")
    assert_events(open_recording(tmp_path / "a.aedat"), make_events([9, 11], [122, 127], [124, 127], [True, False]))


@pytest.mark.parametrize("encoding", ["EVT2", "EVT21", "EVT3"])
def test_raw_with_a_video_timed_by_triggers(tmp_path, clip, encoding):
    clip = clip.coloured().shifted(2**24 - 5_100_000)  # EVT3's clock wraps in the middle
    writers.write_raw(tmp_path / "a.raw", clip.events, SIZE, encoding, clip.triggers())
    recording = open_recording(clips.write_video(tmp_path / "a.mkv", clip), tmp_path / "a.raw")
    assert_clip(recording, clip)
    assert list(recording.triggers()) == clip.triggers()
    assert recording.inputs == [tmp_path / "a.mkv", tmp_path / "a.raw"]
    assert recording.notes == []


@pytest.mark.parametrize("header", ["% evt 2.1\n% endianness legacy\n", "% evt 2.1\n"])
def test_evt21_in_legacy_order(tmp_path, clip, header):
    (tmp_path / "a.raw").write_bytes(header.encode() + writers.evt21_words(clip.events)[:, ::-1].tobytes())
    assert_events(open_recording(tmp_path / "a.raw"), clip.events)


def test_a_first_word_that_looks_like_a_header_line(tmp_path):
    words = np.array([0x8025, 0x600A, 0x0007, 0x2803], "<u2")  # the bytes %, 0x80 and a line feed
    (tmp_path / "a.raw").write_bytes(b"% evt 3.0\n" + words.tobytes())
    assert_events(open_recording(tmp_path / "a.raw"), make_events([0x2500A], [3], [7], [True]))


def decode(kernel, words, kind="<u2"):
    chunks = evt.Decoder(kernel).decode(np.array(words, kind))
    return [event for chunk in chunks for event in zip(*(column.tolist() for column in chunk))]


def test_vectors():
    words = [0x8001, 0x6002, 0x0005, 0x3800 | 100, 0x4801, 0x5081]
    assert decode(evt.evt3, words) == [(4098, x, 5, True) for x in (100, 111, 112, 119)]
    words = [8 << 60 | 1 << 32, 1 << 60 | 2 << 54 | 64 << 43 | 5 << 32 | 0x80000003]
    assert decode(evt.evt2, np.array(words, "<u8").view("<i8"), "<i8") == [(66, x, 5, True) for x in (64, 65, 95)]


@pytest.mark.parametrize(
    ("highs", "expected"),
    [
        ([4095, 0, 1], [4095, 4096, 4097]),  # starts on the last step
        ([4000, 90], [4000, 4186]),  # 0.76 s were lost across the wrap
        ([100, 99, 101], [100, 99, 101]),  # a step back is no wrap
        ([4095, 0, 4095, 0], [4095, 4096, 4095, 4096]),
    ],
)
def test_evt3_clock(highs, expected):
    words = [word for high in highs for word in (0x8000 | high, 0x2000)]
    assert [event[0] >> 12 for event in decode(evt.evt3, words)] == expected


def test_dat_with_a_wrapping_clock(tmp_path, clip):
    clip = clip.shifted(2**32 - 5_100_000)
    writers.write_dat(tmp_path / "a.dat", clip.events, SIZE)
    assert_clip(with_frames(tmp_path, clip, tmp_path / "a.dat"), clip)


@pytest.mark.parametrize("packing", [None, 0, 1, 2])
def test_metavision_hdf5(tmp_path, clip, packing):
    path = clips.write_metavision(tmp_path / "a.hdf5", clip.events, clip.triggers(inverted=True), packing)
    recording = open_recording(clips.write_images(tmp_path / "pictures", clip, stamps=None), path)
    assert_clip(recording, clip)
    assert list(recording.triggers()) == clip.triggers(inverted=True)


def test_ecf_with_long_runs(tmp_path):
    events = make_events(
        np.repeat([7, 8, 70_000], 300), np.arange(900) % 64, np.repeat([3, 4], 450), np.arange(900) < 500
    )
    assert_events(open_recording(clips.write_metavision(tmp_path / "a.hdf5", events, packing=0)), events)


def test_hqf(tmp_path, clip):
    assert_clip(open_recording(clips.write_hqf(tmp_path / "a.h5", clip)), clip)


def test_dsecs_events(tmp_path, clip):
    clip = clip.shifted(50_000_000_000)
    writers.write_hdf5(tmp_path / "events.h5", clip.events, blosc=True)
    assert_clip(with_frames(tmp_path, clip, tmp_path / "events.h5"), clip)


def test_a_missing_plug_in_gives_the_install_line(tmp_path, clip, monkeypatch):
    writers.write_hdf5(tmp_path / "a.h5", clip.events, blosc=True)
    monkeypatch.setattr(h5py.h5z, "filter_avail", lambda code: False)
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    with pytest.raises(InputError, match=r"pip install 'a2of-stream\[hdf5\]'"):
        open_recording(tmp_path / "a.h5")


@pytest.mark.parametrize("head", ["", "64 48\n"])
def test_event_camera_dataset(tmp_path, clip, head):
    clips.write_ecd(tmp_path, clip, head)
    assert_clip(open_recording(tmp_path), clip)
    assert_clip(open_recording(tmp_path / "images", tmp_path / "events.txt"), clip)


@pytest.mark.parametrize(
    "save",
    [
        lambda path, t, x, y, p: np.savez_compressed(path / "a.npz", ts=t / 1e6, xs=x, ys=y, ps=p > 0),
        lambda path, t, x, y, p: np.savez(
            path / "a.npz", t=t[:, None] * 1000, x=x[:, None], y=y[:, None], p=(2 * p - 1)[:, None]
        ),
        lambda path, t, x, y, p: np.savez_compressed(path / "a.npz", events=np.stack([t, x, y, p]), size=SIZE),
        lambda path, t, x, y, p: np.save(path / "a.npy", np.stack([x, y, t / 1e3, p * 2.0 - 1], 1)),
        lambda path, t, x, y, p: np.save(path / "a.npy", np.stack([t, x, y, p]).T),
        lambda path, t, x, y, p: np.save(
            path / "a.npy", np.rec.fromarrays([p, y, x, t.astype(">u8")], names="on,y,x,t")
        ),
    ],
)
def test_numpy(tmp_path, clip, save):
    save(tmp_path, *columns(clip.events))
    assert_clip(with_frames(tmp_path, clip, next(tmp_path.iterdir())), clip)


def test_pickles_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array({"t": [1]}))
    with pytest.raises(InputError, match="never loaded"):
        open_recording(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("storage", "events", "image", "compression"),
    [
        ("ros1", "dvs", "mono8", None),
        ("ros1", "evt3", "png", "LZ4"),
        ("ros1", "mono", "8UC1", "BZ2"),
        ("sqlite3", "dvs", "png", None),
        ("sqlite3", "libcaer", "mono8", "FILE"),
        ("sqlite3", "libcaer_cmp", "mono8", "MESSAGE"),
        ("mcap", "evt3", "mono8", "STORAGE"),
    ],
)
def test_bags(tmp_path, clip, storage, events, image, compression):
    clip = clip if events == "evt3" else clip.shifted(UNIX_US)
    path = clips.write_bag(tmp_path / "a.bag", clip, storage, events, image, compression=compression)
    before = sorted(tmp_path.rglob("*"))
    recording = open_recording(path)
    assert_clip(recording, clip)
    assert recording.notes == []
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("encoding", "convert"),
    [
        ("rgb8", lambda rgb: rgb),
        ("bgr8", lambda rgb: rgb[..., ::-1]),
        ("png", lambda rgb: rgb[..., ::-1]),
        ("bgra8", lambda rgb: cv2.cvtColor(rgb, cv2.COLOR_RGB2BGRA)),
        ("rgb16", lambda rgb: rgb * np.uint16(257)),
    ],
)
def test_colour_in_bags(tmp_path, clip, encoding, convert):
    stored = dataclasses.replace(clip, images=[convert(image) for image in clip.coloured().images])
    assert_clip(open_recording(clips.write_bag(tmp_path / "a.bag", stored, "ros1", "mono", encoding)), clip.coloured())


@pytest.mark.parametrize(
    ("encoding", "cell"),
    [("bayer_rggb8", [[255, 0], [0, 0]]), ("bayer_gbrg8", [[0, 0], [255, 0]]), ("yuv422", [[[90, 81], [240, 81]]] * 2)],
)
def test_red_stays_red_in_bags(tmp_path, clip, encoding, cell):
    image = np.tile(np.array(cell, np.uint8), (24, 32, 1)[: np.ndim(cell)])
    path = clips.write_bag(tmp_path / "a.bag", dataclasses.replace(clip, images=[image]), "ros1", "mono", encoding)
    assert next(open_recording(path).frames()).image[20, 20].tolist() == pytest.approx([255, 0, 0], abs=2)


def test_frames_stamped_by_the_host_are_put_on_the_sensors_clock(tmp_path, clip):
    recording = open_recording(clips.write_bag(tmp_path / "a", clip, "mcap", "evt3", host_us=UNIX_US, triggers=[]))
    assert_clip(recording, clip)
    assert "no trigger pulses" in recording.notes[0]


@pytest.mark.parametrize("options", [{}, {"frame_times": "triggers"}])
def test_trigger_pulses_remove_the_latency_of_the_hosts_stamps(tmp_path, clip, options):
    latencies_us = [23_000, 25_000, 24_000, 22_500, 24_500, 23_500]
    late = dataclasses.replace(clip, times_us=np.add(clip.times_us, latencies_us).tolist())
    path = clips.write_bag(tmp_path / "a", late, "mcap", "evt3", host_us=UNIX_US, triggers=clip.triggers())
    recording = open_recording(path, **options)
    assert_clip(recording, clip)
    assert recording.notes == []


def test_only_pulses_that_keep_step_with_the_frames_time_them():
    pulses_us = 10_000 * np.arange(-3, 20)
    assert np.array_equal(matched_times(pulses_us[3:] + 6000, np.delete(pulses_us, 9)), pulses_us[3:])
    assert matched_times(pulses_us[3::2] + 6000, pulses_us) is None


def test_a_bags_folder_without_its_metadata(tmp_path, clip):
    folder = clips.write_bag(tmp_path / "drive", clip, "sqlite3")
    (folder / "metadata.yaml").unlink()
    next(folder.iterdir()).rename(folder / "drive_0.db3")
    assert_clip(open_recording(folder), clip)


def test_a_bag_with_two_cameras_asks_which(tmp_path, clip):
    path = clips.write_bag(tmp_path / "a.bag", clip, events="mono", cameras=("left", "right"))
    with pytest.raises(InputError, match=r"/left/events, /right/events.*--event-topic"):
        open_recording(path)
    assert_clip(open_recording(path, camera="right"), clip)
    assert_clip(open_recording(path, event_topic="left/events", image_topic="/right/image_raw"), clip)
    assert_clip(with_frames(tmp_path, clip, path, event_topic="/left/events"), clip)


def test_reading_imports_nothing_heavy(tmp_path, clip):
    path = clips.write_aedat4(tmp_path / "a.aedat4", clip)
    code = f"""import sys; from a2of_stream.recordings import open_recording
list(open_recording({str(path)!r})); sys.exit(bool({{"torch", "numba", "av", "h5py", "scipy"}} & sys.modules.keys()))"""
    subprocess.run([sys.executable, "-c", code], check=True)
