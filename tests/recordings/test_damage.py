"""Cut, damaged and absurd files."""

import os
import tracemalloc
from contextlib import suppress

import cv2
import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

from a2of_stream.errors import InputError
from a2of_stream.packets import REORDER_US, EventBatch, Frame, join_events
from a2of_stream.recordings import open_recording
from a2of_stream.recordings.formats import ecf
from tests.recordings import clips
from tests.recordings import event_writers as writers
from tests.recordings.clips import SIZE, all_events

EXAMPLES = int(os.environ.get("DAMAGE_EXAMPLES", "30"))


def bag_file(storage, events):
    def write(path, clip):
        folder = clips.write_bag(path.with_suffix(".folder"), clip, storage, events)
        next(folder.glob(f"*{path.suffix}")).rename(path)

    return write


WRITERS = {
    "evt2.raw": lambda path, clip: writers.write_raw(path, clip.events, SIZE, "EVT2", clip.triggers()),
    "evt21.raw": lambda path, clip: writers.write_raw(path, clip.events, SIZE, "EVT21", clip.triggers()),
    "evt3.raw": lambda path, clip: writers.write_raw(path, clip.events, SIZE, "EVT3", clip.triggers()),
    "a.dat": lambda path, clip: writers.write_dat(path, clip.events, SIZE),
    "a.aedat": lambda path, clip: writers.write_aedat2(path, clips.aedat2_records(clip), "unknown"),
    "a.csv": lambda path, clip: writers.write_text(path, clip.events, "{t},{x},{y},{p}\n", head="t,x,y,p\n"),
    "a.npy": lambda path, clip: np.save(path, np.stack(clips.columns(clip.events), 1)),
    "dvs.bag": clips.write_bag,
    "evt3.bag": lambda path, clip: clips.write_bag(path, clip, events="evt3", image="png", compression="LZ4"),
    "dvs.db3": bag_file("sqlite3", "dvs"),
    "cmp.mcap": bag_file("mcap", "libcaer_cmp"),
    "a.npz": lambda path, clip: writers.write_npz(path, clip.events),
    "a.mat": lambda path, clip: savemat(path, {"TD": dict(zip("txyp", clips.columns(clip.events[:20]))), "note": "a"}),
    "a.aedat4": clips.write_aedat4,
    "a.hdf5": lambda path, clip: clips.write_metavision(path, clip.events, packing=2, chunk=200),
}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    for name, write in WRITERS.items():
        write(folder / name, clips.make_clip())
    return folder


def open_sample(path):
    return open_recording(path, sensor_size=SIZE if path.suffix == ".aedat" else None)


# An .npz or a .mat has its columns one after another, and this MCAP file is one chunk: no event precedes their cut.
@pytest.mark.parametrize("name", [name for name in WRITERS if name not in ("a.npz", "a.mat", "cmp.mcap")])
def test_a_cut_file_gives_what_precedes_the_cut_and_says_so(samples, tmp_path, clip, name):
    data = (samples / name).read_bytes()
    length = len(data) * 3 // 4
    length = data.index(b"\n", length) + 4 if name == "a.csv" else length - 1 + (len(data) - length) % 2
    (tmp_path / name).write_bytes(data[:length])
    recording = open_sample(tmp_path / name)
    events, frames = all_events(recording), list(recording.frames())
    assert 0.4 * len(clip.events) < len(events) < len(clip.events)
    assert np.array_equal(events, clip.events[: len(events)])
    assert all(np.array_equal(frame.image, image) for frame, image in zip(frames, clip.images))
    assert len(frames) >= 3 or not list(open_sample(samples / name).frames())
    assert len(recording.notes) == 1 and "cut short" in recording.notes[0]


def test_an_mcap_bag_without_its_end(samples, tmp_path, clip):
    (tmp_path / "a.mcap").write_bytes((samples / "cmp.mcap").read_bytes()[:-300])
    recording = open_recording(tmp_path / "a.mcap")
    clips.assert_clip(recording, clip)
    assert "cut short" in recording.notes[0]


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "ffv1"), ("a.avi", "ffv1"), ("a.mp4", "libx264")])
def test_a_cut_video_keeps_its_first_stamps(tmp_path, name, codec):
    clip = clips.make_clip(12)
    path = clips.write_video(tmp_path / name, clip, codec, **{"movflags": "faststart"} if codec == "libx264" else {})
    path.write_bytes(path.read_bytes()[: -100 if codec == "libx264" else -3000])
    np.savetxt(tmp_path / "stamps.txt", clip.times_us)
    recording = open_recording(path, stamps=tmp_path / "stamps.txt")
    times_us = [frame.t_us for frame in recording.frames()]
    assert 2 <= len(times_us) < 12 and times_us == clip.times_us[: len(times_us)]
    assert "cut short" in recording.notes[0]


@st.composite
def damaged(draw, data):
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, min(len(data), draw(st.sampled_from([200, 5000, len(data)])))))
        patch = draw(
            st.binary(max_size=8) | st.sampled_from([b"\xff\xff\xff\x7f", b"\0" * 8, b"\n", b'"', b"e999", b"-"])
        )
        data[at : at + draw(st.sampled_from([len(patch), len(patch), len(patch), 0, 50, len(data)]))] = patch
    return bytes(data)


def read_or_refuse(open_it):
    """Whatever comes out keeps the promises of `Recording`."""
    with suppress(InputError):
        recording = open_it()
        packets = list(recording)
        times_us = [packet.t_us for packet in packets if isinstance(packet, Frame)]
        assert times_us == sorted(set(times_us))
        batches = [packet for packet in packets if isinstance(packet, EventBatch)]
        assert [batch.until_us for batch in batches] == sorted(batch.until_us for batch in batches)
        if len(events := join_events([batch.events for batch in batches])):
            assert (np.maximum.accumulate(events["t_us"]) - events["t_us"]).max() <= REORDER_US
            assert events["y"].max() < recording.sensor_size[0] and events["x"].max() < recording.sensor_size[1]
        recording.require_frames_and_events()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", [name for name in WRITERS if name != "a.hdf5"])
@settings(max_examples=EXAMPLES)
@given(st.data())
def test_damaged_files(samples, name, data):
    path = samples / f"damaged-{name}"
    path.write_bytes(data.draw(damaged((samples / name).read_bytes())))
    read_or_refuse(lambda: open_sample(path))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=3 * EXAMPLES)
@given(
    damaged(b"frame,time,file\n" + b"".join(b"%d,%d.25,%06d.png\n" % (i, 40 * i, i) for i in range(6)))
    | damaged(b"0,04\n0,08\n")
)
def test_damaged_stamps(samples, stamps):
    folder = samples / "pictures"
    if not folder.exists():
        clips.write_images(folder, clips.make_clip())
    (folder / "timestamp.txt").write_bytes(stamps)
    read_or_refuse(lambda: open_recording(folder))


@settings(max_examples=3 * EXAMPLES)
@given(st.data(), st.integers(0, 2))
def test_damaged_ecf_chunks(data, packing):
    with suppress(ValueError, IndexError):  # which the HDF5 reader reports as damage
        columns = ecf.decode(data.draw(damaged(clips.ecf_chunk(clips.make_clip().events[:100], packing))))
        assert len({len(column) for column in columns}) == 1


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.raw", b"% format EVT3;height=99999999;width=99999999\n% end\n\0\x80", "from 1 to 8192"),
        ("a.raw", b"% evt 3.0\n" * 7000, "limit of 64 KiB"),
        ("a.raw", b"% evt 4.0\n\0\0", "'evt4'"),
        ("a.raw", b"\0" * 64, "no `% evt`"),
        ("a.dat", b"% Version 2\n% Height 0\n% Width 70000\n\x0c\x08", "from 1 to 8192"),
        ("a.txt", b"100000 100000\n1 2 3 0\n90000 1 1 1\n", "from 1 to 8192"),
        ("a.txt", b"1," * 200_000, "limit of 65536 characters"),
        ("a.aedat4", b"#!AER-DAT4.0\r\n\xff\xff\xff\x7f", "limit is 4 MiB"),
        ("a.mat", b"# Created by Octave\n" * 9, "save it with -v7"),
        ("a.aedat", b"#!AER-DAT3.1\r\n", "convert it"),
        ("a.bag", b"#ROSBAG V2.0\n\xff\xff\xff\x7f", "limit is 256 MiB"),
        ("0.png", cv2.imencode(".png", np.zeros((1, 8193), np.uint8))[1].tobytes(), "from 1 to 8192"),
        ("0.pgm", b"P5 30000 30000 255 \0", "from 1 to 8192"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_absurd_headers_are_refused(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            list(open_recording(tmp_path, frame_rate=25) if name[0] == "0" else open_recording(tmp_path / name))
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_arrays_that_are_only_declared(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("events", (10**13, 4), "f8", chunks=(1000, 4))
    with pytest.raises(InputError, match="far more than the file can hold"):
        open_recording(tmp_path / "a.h5")
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<i8", "fortran_order": False, "shape": (10**15, 4)})
    with pytest.raises(InputError, match="cut short"):
        open_recording(tmp_path / "a.npy")


def test_a_video_whose_tags_are_not_utf_8(tmp_path, clip):
    clips.write_video(path := tmp_path / "a.avi", clip)
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"L\xe4v\xff"))
    assert len(list(open_recording(path, frame_rate=25).frames())) == len(clip.images)
