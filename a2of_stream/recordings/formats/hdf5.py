"""HDF5: Metavision, DSEC, HQF, MVSEC, v2e, MATLAB 7.3, and any group with arrays or fields named t, x, y and p."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.recordings.contents import (
    BATCH_EVENTS,
    Array,
    Chunk,
    Columns,
    Contents,
    Edges,
    EventTrack,
    FrameTrack,
    Reading,
    checked_size,
    damage,
    listed,
)
from a2of_stream.recordings.formats.array_events import NEEDED, EventArrays, choose_group, find_events, holds_events
from a2of_stream.recordings.formats.array_frames import check_image_shape, find_frames, frame_track
from a2of_stream.recordings.formats.hdf5_file import ECF_FILTER, ERRORS, checked, filters, levels, open_file, read_whole
from a2of_stream.recordings.formats.prophesee_header import header_size, with_format_fields
from a2of_stream.recordings.inference import named_unit
from a2of_stream.recordings.normalise import to_us

Datasets = dict[str, Any]  # the arrays of one group, by name


def read(path: Path, reading: Reading) -> Contents:
    with damage(path, *ERRORS):
        file = open_file(path, reading)
        groups, place = _search(file, path, reading)
        # The frames and the time offset lie with the events, or in a group above them.
        nearest = [Path(place or "/"), *Path(place or "/").parents]
        around = {name: array for group in reversed(nearest) for name, array in groups[str(group)].items()}
        contents = Contents()
        if place and reading.wants_events:
            contents.events = _events(file, groups[place], around, path, reading)
        if reading.wants_frames and isinstance(file.get("images"), h5py.Group):
            contents.frames = _hqf_frames(file["images"], path, reading)
            contents.one_clock = True
        elif reading.wants_frames:
            contents.frames = _array_frames(around, path, reading)
            contents.one_clock = "image_raw" in around and "davis" in file  # MVSEC
        if contents.frames is None and place is None:
            raise InputError(f"{path} holds no events ({NEEDED}); it has {listed(file)}")
    return contents


def _search(file: h5py.File, path: Path, reading: Reading) -> tuple[dict[str, Datasets], str | None]:
    """The groups down to the first level that holds events, and the name of the one that is to be read."""
    groups: dict[str, Datasets] = {}
    for level in levels(file, path):
        groups |= level
        if places := {name: name for name, arrays in level.items() if holds_events(arrays)}:
            return groups, choose_group(places, reading.options.camera, path)
    lone_table = len(file) == 1 and any(array.ndim == 2 for array in groups["/"].values())
    return groups, "/" if lone_table else None


def _is_v2e(arrays: Datasets) -> bool:
    return {"events", "frame_ts", "frame_idx"} <= arrays.keys() and arrays["frame_ts"].dtype == np.uint32


def _events(file: h5py.File, arrays: Datasets, around: Datasets, path: Path, reading: Reading) -> EventTrack:
    for array in arrays.values():
        if isinstance(array, h5py.Dataset) and array.ndim <= 2:
            checked(array, path)
    table = arrays.get("events")
    if isinstance(table, h5py.Dataset) and ECF_FILTER in filters(table):
        found = EventArrays(partial(_ecf_rows, table), len(table), "events", "t", None)
    else:
        found = find_events(arrays, reading.options.columns or ("txyp" if _is_v2e(arrays) else None), path)
    offset_us = int(np.ravel(read_whole(around["t_offset"], path))[0]) if "t_offset" in around else None

    def rows(start: int, stop: int) -> Columns:
        with damage(path, *ERRORS):
            columns = found.rows(start, stop)
            if any(len(column) != stop - start for column in columns):
                raise ValueError("its events are not lists of one length")
        return columns._replace(t=to_us(columns.t, "us", path) + offset_us) if offset_us else columns

    chunk = max(getattr(arrays[found.array_name], "chunks", None) or (1,))
    step = chunk * max(1, BATCH_EVENTS // chunk)  # whole chunks, so that none is unpacked twice
    track = found._replace(rows=rows).track(reading.options, step=step)
    if offset_us is not None or "CD" in file or _is_v2e(arrays):
        track.unit = "us"
    track.size = _sensor_size(file.attrs, path)
    if "EXT_TRIGGER/events" in file:
        _add_triggers(track, file["EXT_TRIGGER/events"], path)
    return track


def _sensor_size(attributes: h5py.AttributeManager, path: Path) -> tuple[int, int] | None:
    if "sensor_resolution" in attributes:
        height, width = (int(side) for side in attributes["sensor_resolution"][:2])
        return checked_size(height, width, path)
    keys = ("format", "geometry", "width", "height", "plugin_name")
    fields = {key: np.asarray(attributes[key]).astype(str).item().lower() for key in keys if key in attributes}
    return header_size(with_format_fields(fields), path)


def _ecf_rows(table: h5py.Dataset, start: int, stop: int) -> Columns:
    from a2of_stream.recordings.formats import ecf

    length = table.chunks[0]
    starts = range(start - start % length, stop, length)
    chunks = [ecf.decode(table.id.read_direct_chunk((at,))[1]) for at in starts]
    return Columns(*(np.concatenate(parts)[start - starts[0] : stop - starts[0]] for parts in zip(*chunks)))


def _add_triggers(track: EventTrack, table: h5py.Dataset, path: Path) -> None:
    stored = np.sort(read_whole(table, path), order="t")
    edges = Edges(stored["t"], stored["p"], stored["id"])

    def merged(source: Callable[..., Iterator[Any]], *start: float) -> Iterator[Chunk]:
        taken = 0
        for columns in source(*start):
            due = max(taken, int(np.searchsorted(edges.t_us, columns.t[-1], "right")))
            yield Edges(*(column[taken:due] for column in edges))
            yield columns
            taken = due
        yield Edges(*(column[taken:] for column in edges))

    assert track.seek
    track.chunks, track.seek = partial(merged, track.chunks), partial(merged, track.seek)
    track.has_triggers = bool(len(stored))


def _array_frames(arrays: Datasets, path: Path, reading: Reading) -> FrameTrack | None:
    # MATLAB reverses the axes, so which are an image's is not known.
    arrays = {name: array for name, array in arrays.items() if "MATLAB_class" not in getattr(array, "attrs", ())}
    if (found := find_frames(arrays, path)) is None:
        return None
    images = checked(arrays[found.images], path)
    stamps = read_whole(arrays[found.stamps], path)
    unit = reading.options.stamp_unit or ("us" if _is_v2e(arrays) else named_unit(found.stamps))

    def load(index: int) -> Array:
        with damage(path, *ERRORS):
            return images[index]

    return frame_track(load, stamps, unit, path)


def _hqf_frames(group: h5py.Group, path: Path, reading: Reading) -> FrameTrack | None:
    """An array for each image, with its time as an attribute."""
    timed = []
    is_truncated = group.file.driver == "fileobj"
    with suppress(OSError, KeyError) if is_truncated else nullcontext():
        for name in group:
            timed.append((float(group[name].attrs["timestamp"]), name))
    timed.sort()

    def load(index: int) -> Array:
        with damage(path, *ERRORS):
            array = checked(group[timed[index][1]], path)
            check_image_shape(array.shape, array.name, path)
            image = array[()]
        is_bgr = image.ndim == 3 and image.shape[2] > 2 and "bgr" in str(array.attrs.get("type", ""))
        return image[..., 2::-1] if is_bgr else image

    stamps = np.array([stamp for stamp, _ in timed])
    return frame_track(load, stamps, reading.options.stamp_unit, path)
