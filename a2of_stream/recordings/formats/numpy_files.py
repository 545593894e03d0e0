"""Events in .npy and .npz files, and folders with an .npy file for each array. Nothing is unpickled or loaded whole."""

import tokenize
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from a2of_stream.errors import InputError
from a2of_stream.recordings.contents import Array, Contents, EventTrack, FrameTrack, Reading, damage
from a2of_stream.recordings.formats import archives
from a2of_stream.recordings.formats.array_events import find_events
from a2of_stream.recordings.formats.array_frames import find_frames, frame_track
from a2of_stream.recordings.formats.images import numbered_files
from a2of_stream.recordings.formats.tables import Rows
from a2of_stream.recordings.inference import named_column, named_unit, words
from a2of_stream.recordings.options import RecordingOptions

MAX_ARRAYS = 256
MAX_ITEM_BYTES = 256
_ERRORS = (*archives.ERRORS, SyntaxError, TypeError, OverflowError, tokenize.TokenError)


class _NpyArray:
    """An array of one or two axes that is read in slices, even from a zip file."""

    def __init__(self, open_file: Callable[[], IO[bytes]], path: Path) -> None:
        self._open_file, self._path = open_file, path
        file = open_file()
        self._files = {0: file}  # one for each column, since a compressed member cannot seek back
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        self.shape, self._fortran_order, self.dtype = read_header(file)
        self._data_start = file.tell()
        if min(self.shape, default=0) < 0:
            raise ValueError("an array has a negative length")

    def __getitem__(self, key: slice | tuple[slice, slice]) -> Array:
        """`[start:stop]` or `[:, start:stop]`."""
        if self.dtype.hasobject or self.dtype.itemsize > MAX_ITEM_BYTES:
            raise InputError(f"{self._path} holds {self.dtype}, not numbers; pickled objects are never loaded")
        axis, part = (1, key[1]) if isinstance(key, tuple) else (0, key)
        length = self.shape[axis]
        start, stop, _ = part.indices(length)
        if len(self.shape) == 1:
            return self._items(0, start, stop - start)
        width = self.shape[1 - axis]
        if axis == int(self._fortran_order):  # the slice is contiguous in the file
            rows = self._items(0, start * width, (stop - start) * width).reshape(-1, width)
        else:
            rows = np.stack([self._items(index, index * length + start, stop - start) for index in range(width)]).T
        return rows.T if axis else rows

    def _items(self, column: int, start: int, count: int) -> Array:
        with damage(self._path, *_ERRORS):
            if column not in self._files:
                self._files[column] = self._open_file()
            file = self._files[column]
            offset = self._data_start + start * self.dtype.itemsize
            if file.tell() != offset:
                file.seek(offset)
            return np.frombuffer(file.read(count * self.dtype.itemsize), self.dtype, count)


def array_files(folder: Path) -> dict[str, Path]:
    """The .npy files whose names say that they hold events, images or times."""
    telling = {"event", "events", "image", "images", "frame", "frames"}
    files = numbered_files(folder, (".npy",))
    named = [file for file in files if named_column(file.stem) or telling & set(words(file.stem))]
    return {file.stem.lower(): file for file in named if not file.stem[-1].isdigit()}


@contextmanager
def _open_arrays(path: Path) -> Iterator[dict[str, _NpyArray]]:
    with ExitStack() as stack:
        openers: dict[str, Callable[[], IO[bytes]]]
        with damage(path, *_ERRORS):
            if path.is_dir():
                openers = {name: partial(_open_plain, file) for name, file in array_files(path).items()}
            elif _is_zip(path):
                archive = stack.enter_context(archives.open_zip(path))
                names = [name for name in archives.members(archive) if name.lower().endswith(".npy")]
                openers = {Path(name).stem: partial(archives.open_member, archive, name, path) for name in names}
            else:
                openers = {"": partial(_open_plain, path)}
            if len(openers) > MAX_ARRAYS:
                raise InputError(f"{path} holds more than the limit of {MAX_ARRAYS} arrays")

            def open_until_exit(name: str) -> IO[bytes]:
                return stack.enter_context(openers[name]())

            arrays = {name: _NpyArray(partial(open_until_exit, name), path) for name in openers}
        if arrays and all(array.dtype.hasobject for array in arrays.values()):
            raise InputError(f"{path} holds pickled objects, which are never loaded: save plain arrays")
        yield arrays


def _open_plain(path: Path) -> IO[bytes]:
    return path.open("rb")


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX and path.suffix.lower() != ".npy"


@contextmanager
def open_track(path: Path, options: RecordingOptions) -> Iterator[EventTrack]:
    """A track that reads from files which stay open until the context ends."""
    with _open_arrays(path) as arrays:
        yield find_events(arrays, options.columns, path).track(options)


def read(path: Path, reading: Reading) -> Contents:
    with _open_arrays(path) as arrays:
        found = find_events(arrays, reading.options.columns, path)
        events = found.track(reading.options, partial(_open_rows, path, found.columns))
        if not path.is_dir():
            if _is_zip(path):
                events.seek = None
            return Contents(events=events)
        frames = _frames(path, arrays, found.array_name, reading) if reading.wants_frames else None
    return Contents(frames, events)


@contextmanager
def _open_rows(path: Path, columns: str | None) -> Iterator[Rows]:
    with _open_arrays(path) as arrays:
        yield find_events(arrays, columns, path).rows


def _frames(folder: Path, arrays: dict[str, _NpyArray], event_times: str, reading: Reading) -> FrameTrack | None:
    found = find_frames(arrays, folder, event_times)
    if found is None:
        return None
    files = array_files(folder)
    with damage(files[found.stamps], *_ERRORS):
        stamps = np.array(np.load(files[found.stamps], mmap_mode="r"), np.float64)

    def load(index: int) -> Array:
        with damage(files[found.images], *_ERRORS):  # mapped anew, so that the frames that were read leave memory
            return np.array(np.load(files[found.images], mmap_mode="r")[index])

    return frame_track(load, stamps, reading.options.stamp_unit or named_unit(found.stamps), folder)
