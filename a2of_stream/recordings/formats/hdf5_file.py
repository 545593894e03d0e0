"""Opens HDF5 files, even truncated ones, and guards what is read from them."""

import io
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.recordings.contents import Array, Damaged, Reading

MAX_CHUNK_BYTES = 1 << 28
MAX_ROWS_PER_BYTE = 1000  # an array that was declared and never written takes no room, and could be endless
MAX_OBJECTS = 10_000  # that are searched for events
MAX_DEPTH = 16
ECF_FILTER = 0x8ECF
ERRORS = (OSError, KeyError, ValueError, RuntimeError, TypeError, IndexError, AttributeError, OverflowError)
_PAST_THE_END = "its data go on past its end"
_NOT_SEARCHED = ("images", "flow", "#refs#")  # groups with an array for each frame, and MATLAB's cells


class _TruncatedFile(io.FileIO):
    """HDF5 refuses a file that is shorter than it should be. This one seems endless, and fails only past its end."""

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return super().seek(1 << 40) if whence == io.SEEK_END else super().seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        if super().readinto(buffer) != len(buffer):
            raise OSError(_PAST_THE_END)
        return len(buffer)


def open_file(path: Path, reading: Reading) -> h5py.File:
    try:
        return h5py.File(path, locking=False)
    except OSError as error:
        if "truncated file" not in str(error):
            raise
    file = h5py.File(_TruncatedFile(path))
    reading.note_cut(Damaged(f"{path} is cut short or damaged ({_PAST_THE_END})"))
    return file


def levels(file: h5py.File, path: Path) -> Iterator[dict[str, dict[str, Any]]]:
    """For each depth, the arrays of each group, by their names. Links to other files are not followed."""
    groups, seen, count = [file], {file.id}, 0
    for _ in range(MAX_DEPTH):
        count += sum(map(len, groups))
        if count > MAX_OBJECTS:
            raise InputError(f"{path} has no events within the limit of {MAX_OBJECTS} groups and arrays")
        level: dict[str, dict[str, Any]] = {group.name: {} for group in groups}
        below = []
        for group in groups:
            for name, member in _members(group):
                if isinstance(member, h5py.Dataset) and member.shape is not None:
                    is_empty = "MATLAB_empty" in member.attrs  # its dimensions are stored in place of its data
                    level[group.name][name] = np.empty(0) if is_empty else member
                elif isinstance(member, h5py.Group) and name not in _NOT_SEARCHED and member.id not in seen:
                    seen.add(member.id)
                    below.append(member)
        yield level
        if not (groups := below):
            return
    raise InputError(f"{path} has no events in its groups down to the limit of {MAX_DEPTH} levels")


def _members(group: h5py.Group) -> Iterator[tuple[str, Any]]:
    for name in group:
        with suppress(OSError, KeyError):  # a broken link, or what lay past the end of a truncated file
            if not isinstance(group.get(name, getlink=True), h5py.ExternalLink):
                yield name, group[name]


def checked(array: h5py.Dataset, path: Path) -> h5py.Dataset:
    if max(array.shape, default=0) > MAX_ROWS_PER_BYTE * path.stat().st_size:
        raise InputError(f"{path}: {array.name} claims {max(array.shape)} rows, far more than the file can hold")
    if math.prod(array.chunks or ()) * array.dtype.itemsize > MAX_CHUNK_BYTES:
        raise InputError(f"{path}: {array.name} has chunks larger than the limit of {MAX_CHUNK_BYTES >> 20} MiB")
    if not all(code == ECF_FILTER or h5py.h5z.filter_avail(code) for code in filters(array)):
        try:
            import hdf5plugin  # noqa: F401 (registers Blosc, Zstandard and others)
        except ImportError as error:
            raise InputError(f"{path} is compressed with a plug-in: pip install 'a2of-stream[hdf5]'") from error
    return array


def filters(array: h5py.Dataset) -> list[int]:
    properties = array.id.get_create_plist()
    return [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]


def read_whole(array: h5py.Dataset, path: Path) -> Array:
    """All of an array that is not one of events or frames."""
    if array.nbytes > MAX_CHUNK_BYTES:
        raise InputError(f"{path}: {array.name} is larger than the limit of {MAX_CHUNK_BYTES >> 20} MiB")
    return np.asarray(checked(array, path)[()])
