"""Events and frames among named arrays: HDF5 groups, MATLAB files and NumPy folders."""

import dataclasses
import struct
import zlib

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from a2of_stream.errors import InputError
from a2of_stream.recordings import open_recording
from a2of_stream.recordings.formats import hdf5_file, matlab
from tests.recordings.clips import all_events, assert_clip, assert_events, columns, with_frames


def write_hdf5(path, arrays, **options):
    with h5py.File(path, "w", **options) as file:
        file.update(arrays)
    return path


def named(events, prefix=""):
    return {prefix + name: column for name, column in zip("txyp", columns(events))}


@pytest.mark.parametrize(
    "arrays",
    [
        lambda events: named(events, "raw_events/"),
        lambda events: named(events, "rig/dvs/0/") | {"rig/calibration/K": np.eye(4), "rig/imu/t": np.arange(9)},
        lambda events: named(events, "event_") | {"start_time": 0, "timestamps": [1, 2]},
        lambda events: {"sensor/records": events},
        lambda events: {"recording/events": np.stack(columns(events))},
        lambda events: {"data": np.stack(columns(events), 1)},
    ],
)
def test_any_hdf5_group(tmp_path, clip, arrays):
    assert_clip(with_frames(tmp_path, clip, write_hdf5(tmp_path / "a.h5", arrays(clip.events))), clip)


def test_several_hdf5_groups_ask_which(tmp_path, clip):
    path = write_hdf5(tmp_path / "a.h5", named(clip.events, "rig/a/events/") | named(clip.events[:9], "rig/b/events/"))
    with pytest.raises(InputError, match=r"\(a, b\).*--camera"):
        open_recording(path)
    assert_events(open_recording(path, camera="b"), clip.events[:9])


def test_the_search_of_hdf5_groups_is_bounded(tmp_path, clip, monkeypatch):
    with pytest.raises(InputError, match="limit of 16 levels"):
        open_recording(write_hdf5(tmp_path / "deep.h5", named(clip.events, "a/" * 20)))
    links = {"a/b": 1, "a/loop": h5py.SoftLink("/a"), "a/lost": h5py.SoftLink("/c")}
    links["events"] = h5py.ExternalLink(write_hdf5(tmp_path / "other.h5", named(clip.events)), "/")
    with pytest.raises(InputError, match="holds no events"):
        open_recording(write_hdf5(tmp_path / "links.h5", links))
    monkeypatch.setattr(hdf5_file, "MAX_OBJECTS", 10)
    with pytest.raises(InputError, match="limit of 10 "):
        open_recording(write_hdf5(tmp_path / "wide.h5", {f"{index}/a": 0 for index in range(11)}))


@pytest.mark.parametrize("slower", [1, 80])  # its frames may be 500 µs apart, which looks like milliseconds
def test_v2e(tmp_path, clip, slower):
    events = clip.events.copy()
    events["t_us"] //= slower
    clip = dataclasses.replace(clip, events=events, times_us=[t_us // slower for t_us in clip.times_us])
    arrays = {"events": np.stack(columns(events), 1).astype("u4"), "frame": clip.images}
    arrays |= {"frame_ts": np.array(clip.times_us, "u4"), "frame_idx": np.zeros(6, "u8")}
    assert_clip(open_recording(write_hdf5(tmp_path / "a.h5", arrays)), clip)


@pytest.mark.parametrize(
    "names",
    [("events_ts", "events_xy", "events_p", "images", "images_ts"), ("t", "xy", "p", "images", "timestamps")],
)
def test_memory_mapped_folders(tmp_path, clip, names):
    t_us, x, y, p = columns(clip.events)
    arrays = t_us[:, None] / 1e6, np.stack([x, y], 1), p, np.array(clip.images)[..., None], np.c_[clip.times_us] / 1e6
    for name, array in zip(names, arrays):
        np.save(tmp_path / name, array)
    np.save(tmp_path / "image_event_indices", np.zeros((6, 1), int))
    assert_clip(open_recording(tmp_path), clip)
    assert_clip(with_frames(tmp_path, clip, tmp_path), clip)
    np.save(tmp_path / names[4], arrays[4][:5])
    with pytest.raises(InputError, match="6 images but 5 times"):
        open_recording(tmp_path)


@pytest.mark.parametrize(
    "variables",
    [
        named,
        lambda events: {name: column[:, None].astype(float) for name, column in named(events).items()},
        lambda events: {"events": np.stack(columns(events), 1), "note": "a ball", "K": np.eye(3)},
        lambda events: {"aedat": {"info": {"file": "a"}, "data": {"polarity": named(events, "event_")}}},
    ],
)
@pytest.mark.parametrize("compressed", [False, True])
def test_matlab(tmp_path, clip, variables, compressed):
    savemat(tmp_path / "a.mat", variables(clip.events), do_compression=compressed)
    assert_clip(with_frames(tmp_path, clip, tmp_path / "a.mat"), clip)


def test_matlab_7_3(tmp_path, clip):
    arrays = {name: column[None].astype(float) for name, column in named(clip.events, "TD/").items()}
    with write_hdf5(tmp_path / "a.mat", arrays, userblock_size=512).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    assert_clip(with_frames(tmp_path, clip, tmp_path / "a.mat"), clip)


def test_coordinates_that_count_from_one(tmp_path, clip):
    t, x, y, p = columns(clip.events)
    savemat(tmp_path / "a.mat", {"t": t, "x": x + 1, "y": y + 1, "p": p})
    assert_clip(with_frames(tmp_path, clip, tmp_path / "a.mat"), clip)


def test_the_advice_for_swapped_coordinates_works(tmp_path, clip):
    t, x, y, p = columns(clip.events)
    savemat(tmp_path / "a.mat", {"t": t, "x": y, "y": x, "p": p})
    with pytest.raises(InputError, match="--columns t,y,x,p"):
        all_events(with_frames(tmp_path, clip, tmp_path / "a.mat"))
    assert_clip(with_frames(tmp_path, clip, tmp_path / "a.mat", columns="t,y,x,p"), clip)


def test_the_limits_of_matlab_files(tmp_path, clip, monkeypatch):
    path, nested = tmp_path / "a.mat", named(clip.events)
    for _ in range(16):
        nested = {"a": nested}
    savemat(path, nested)
    with pytest.raises(InputError, match="deeper than the limit of 16"):
        open_recording(path)
    claim = zlib.compress(struct.pack("<II", matlab.MI_MATRIX, 1 << 31))
    path.write_bytes(path.read_bytes()[:128] + struct.pack("<II", matlab.MI_COMPRESSED, len(claim)) + claim)
    with pytest.raises(InputError, match=r"limit of 1024 MiB.*-v7\.3"):
        open_recording(path)
    monkeypatch.setattr(matlab, "MAX_ARRAYS", 10)
    savemat(path, {"cells": np.zeros(11).astype(object)})
    with pytest.raises(InputError, match="limit of 10 arrays"):
        open_recording(path)


@pytest.mark.parametrize(("offset", "value"), [(144, 99), (156, 0), (176, 99)])  # class, dimensions, type of the data
def test_matlab_arrays_that_would_crash_scipy(tmp_path, offset, value):
    savemat(tmp_path / "a.mat", {"s": "abc"})
    data = bytearray((tmp_path / "a.mat").read_bytes())
    data[offset] = value
    (tmp_path / "a.mat").write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        open_recording(tmp_path / "a.mat")
