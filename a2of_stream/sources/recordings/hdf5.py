"""HDF5: Metavision, DSEC, HQF, MVSEC, and any file with arrays or fields named t, x, y and p."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.sources.recordings.contents import (
    BATCH_EVENTS,
    Array,
    Chunk,
    Columns,
    Contents,
    Damaged,
    Edges,
    EventTrack,
    FrameTrack,
    Reading,
    StoredFrame,
    checked_size,
    choose,
    damage,
)
from a2of_stream.sources.recordings.inference import column_order, named_column, named_unit, stamp_unit
from a2of_stream.sources.recordings.normalise import to_us
from a2of_stream.sources.recordings.prophesee_header import header_size, with_format_fields
from a2of_stream.sources.recordings.tables import Rows, table_track

MAX_CHUNK_BYTES = 1 << 28
MAX_ROWS_PER_BYTE = 1000  # an array that was declared and never written takes no room, and could be endless
ECF_FILTER = 0x8ECF
_ERRORS = (OSError, KeyError, ValueError, RuntimeError, TypeError, IndexError, AttributeError, OverflowError)
_PAST_THE_END = "its data go on past its end"
_EVENT_PLACES = ("CD/events", "events", "event", ".")


class _CutFile(io.FileIO):
    """HDF5 refuses a file that is shorter than it should be. This one seems endless, and fails only past the cut."""

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return super().seek(1 << 40) if whence == io.SEEK_END else super().seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        if super().readinto(buffer) != len(buffer):
            raise OSError(_PAST_THE_END)
        return len(buffer)


def read(path: Path, reading: Reading) -> Contents:
    with damage(path, *_ERRORS):
        try:
            file = h5py.File(path, locking=False)
        except OSError as error:
            if "truncated file" not in str(error):
                raise
            file = h5py.File(_CutFile(path))
            reading.note_cut(Damaged(f"{path} is cut short or damaged ({_PAST_THE_END})"))
        cameras = {
            side: file[f"{rig}/{side}"]
            for rig in ("davis", "prophesee")
            for side in ("left", "right")
            if rig in file and side in file[rig]
        }
        root = choose(cameras, reading.options.camera, "camera", "--camera", path) if cameras else file
        contents = Contents(_frames(root, path, reading), _events(root, path, reading))
        contents.one_clock = "image_raw" in root or isinstance(root.get("images"), h5py.Group)  # MVSEC and HQF
        if contents.frames is None and contents.events is None:
            raise InputError(f"{path} has no events or images in a known layout; it holds {', '.join(list(file)[:12])}")
    return contents


def _checked(array: h5py.Dataset, path: Path) -> h5py.Dataset:
    if array.shape and array.shape[0] > MAX_ROWS_PER_BYTE * path.stat().st_size:
        raise InputError(f"{path}: {array.name} claims {array.shape[0]} rows, far more than the file can hold")
    if math.prod(array.chunks or ()) * array.dtype.itemsize > MAX_CHUNK_BYTES:
        raise InputError(f"{path}: {array.name} has chunks larger than the limit of {MAX_CHUNK_BYTES >> 20} MiB")
    if not all(code == ECF_FILTER or h5py.h5z.filter_avail(code) for code in _filters(array)):
        try:
            import hdf5plugin  # noqa: F401 (registers Blosc, Zstandard and others)
        except ImportError as error:
            raise InputError(f"{path} is compressed with a plug-in: pip install 'a2of-stream[hdf5]'") from error
    return array


def _filters(array: h5py.Dataset) -> list[int]:
    properties = array.id.get_create_plist()
    return [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]


def _events(root: h5py.Group, path: Path, reading: Reading) -> EventTrack | None:
    found = next(filter(None, (_rows(root[place], path, reading) for place in _EVENT_PLACES if place in root)), None)
    if found is None:
        return None
    rows, times, name = found
    offset_us = int(np.ravel(_small(root["t_offset"], path))[0]) if "t_offset" in root else None

    def guarded(start: int, stop: int) -> Columns:
        with damage(path, *_ERRORS):
            columns = rows(start, stop)
            if any(column.dtype.kind not in "biuf" or column.shape != (stop - start,) for column in columns):
                raise ValueError("its events are not lists of numbers of one length")
        return columns._replace(t=to_us(columns.t, "us", path) + offset_us) if offset_us else columns

    chunk = (times.chunks or (1,))[0]  # whole chunks, so that none is unpacked twice
    track = table_track(lambda: nullcontext(guarded), len(times), chunk * max(1, BATCH_EVENTS // chunk))
    in_us = offset_us is not None or "CD" in root
    track.unit = "us" if in_us else reading.options.time_unit or named_unit(name)
    attributes = root.file.attrs
    if "sensor_resolution" in attributes:
        height, width = (int(side) for side in attributes["sensor_resolution"][:2])
        track.size = checked_size(height, width, path)
    else:
        keys = ("format", "geometry", "width", "height", "plugin_name")
        fields = {key: np.asarray(attributes[key]).astype(str).item().lower() for key in keys if key in attributes}
        track.size = header_size(with_format_fields(fields), path)
    if "EXT_TRIGGER/events" in root:
        _add_triggers(track, _checked(root["EXT_TRIGGER/events"], path), path)
    return track


def _small(array: h5py.Dataset, path: Path) -> Array:
    """All of an array that is not one of events or pixels."""
    if array.nbytes > MAX_CHUNK_BYTES:
        raise InputError(f"{path}: {array.name} is larger than the limit of {MAX_CHUNK_BYTES >> 20} MiB")
    return np.asarray(_checked(array, path)[()])


def _rows(place: h5py.Group | h5py.Dataset, path: Path, reading: Reading) -> tuple[Rows, h5py.Dataset, str] | None:
    """How to read the events that lie there, the array that holds their times, and the name of those."""
    if isinstance(place, h5py.Group):
        names = {named_column(name): name for name in sorted(map(str, place), key=len, reverse=True)}
        if not set("txyp") <= names.keys():
            return None
        arrays = [_checked(place[names[column]], path) for column in "txyp"]
        if any(array.shape not in ((len(arrays[0]),), (len(arrays[0]), 1)) for array in arrays):
            raise Damaged(f"{path}: the arrays of {place.name} are not lists of one length")
        return lambda start, stop: Columns(*(array[start:stop].ravel() for array in arrays)), arrays[0], names["t"]
    table, fields = _checked(place, path), list(place.dtype.names or ())
    if ECF_FILTER in _filters(table):
        return partial(_ecf_rows, table), table, "t"
    if not (table.ndim == 1 and 4 <= len(fields) <= 32) and not (table.ndim == 2 and 4 <= table.shape[1] <= 32):
        raise InputError(f"{path}: {table.name} has the shape {table.shape}, which is not that of a list of events")

    def columns(start: int, stop: int) -> list[Array]:
        rows = table[start:stop]
        return [rows[name] for name in fields] if fields else list(rows.T)

    order = column_order(np.stack(columns(0, 2000), 1), fields, reading.options.columns, path) if len(table) else [0]

    def rows(start: int, stop: int) -> Columns:
        stored = columns(start, stop)
        return Columns(*(stored[index] for index in order))

    return rows, table, fields[order[0]] if fields else ""


def _ecf_rows(table: h5py.Dataset, start: int, stop: int) -> Columns:
    from a2of_stream.sources.recordings import ecf

    length = table.chunks[0]
    starts = range(start - start % length, stop, length)
    chunks = [ecf.decode(table.id.read_direct_chunk((at,))[1]) for at in starts]
    return Columns(*(np.concatenate(parts)[start - starts[0] : stop - starts[0]] for parts in zip(*chunks)))


def _add_triggers(track: EventTrack, table: h5py.Dataset, path: Path) -> None:
    stored = np.sort(_small(table, path), order="t")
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


def _frames(root: h5py.Group, path: Path, reading: Reading) -> FrameTrack | None:
    loaders: list[Callable[[], Array]] = []
    if "image_raw" in root and "image_raw_ts" in root:  # MVSEC
        images, stamps = _checked(root["image_raw"], path), _small(root["image_raw_ts"], path).ravel()
        if len(images) != len(stamps):
            raise InputError(f"{path} has {len(images)} images but {len(stamps)} times")
        loaders = [partial(_image, images, index, path) for index in range(len(images))]
    elif isinstance(group := root.get("images"), h5py.Group):  # HQF
        timed = []
        with suppress(OSError, KeyError) if root.file.driver == "fileobj" else nullcontext():
            for name in group:
                timed.append((float(group[name].attrs["timestamp"]), name))
        stamps = np.array([stamp for stamp, _ in sorted(timed)])
        loaders = [partial(_image, group, name, path) for _, name in sorted(timed)]
    if not loaders:
        return None
    times_us = to_us(stamps, reading.options.stamp_unit or stamp_unit(stamps, path, "s"), path)
    rising = bool((np.diff(times_us) > 0).all())
    return FrameTrack(lambda: map(StoredFrame, times_us.tolist(), loaders), len(loaders), times_us if rising else None)


def _image(images: h5py.Group | h5py.Dataset, key: str | int, path: Path) -> Array:
    with damage(path, *_ERRORS):
        array, index = (_checked(images[key], path), ()) if isinstance(key, str) else (images, (key,))
        height, width, *channels = array.shape[len(index) :]
        checked_size(height, width, path)
        if math.prod(channels) > 4:
            raise InputError(f"{path}: {array.name} has the shape {array.shape}, which is not that of an image")
        image = array[index]
    # The HQF tools write colour as OpenCV holds it.
    return image[..., 2::-1] if channels and channels[0] > 2 and "bgr" in str(array.attrs.get("type", "")) else image
