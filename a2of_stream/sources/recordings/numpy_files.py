"""Events in .npy and .npz files: named arrays, named fields or a table. Nothing is unpickled or loaded whole."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from a2of_stream.errors import InputError
from a2of_stream.sources.recordings.contents import Array, Columns, Contents, Damaged, Reading, damage
from a2of_stream.sources.recordings.inference import column_order, named_column, named_unit
from a2of_stream.sources.recordings.tables import table_track

MAX_ROW_BYTES = 256
_ERRORS = (
    OSError,
    ValueError,
    EOFError,
    RuntimeError,
    SyntaxError,
    TypeError,
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
)


class _Stored:
    """One array in an open file."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self.file, self.path = file, path
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, self.by_column, self.dtype = read_header(file)
        self.start = file.tell()
        kinds = {self.dtype[name].kind for name in self.dtype.names} if self.dtype.names else {self.dtype.kind}
        if not kinds <= set("biuf"):
            raise InputError(f"{path} holds {self.dtype}, not numbers; pickled objects are never loaded")
        if len(shape) == 2 and 0 < shape[0] <= 4 < shape[1]:
            shape, self.by_column = shape[::-1], not self.by_column
        self.count, self.width = shape[0] if shape else 1, math.prod(shape[1:])
        if len(shape) > 2 or min(shape, default=0) < 0 or self.width * self.dtype.itemsize > MAX_ROW_BYTES:
            raise InputError(f"{path} holds an array of shape {shape}, which is not a list of events")

    def rows(self, start: int, stop: int) -> Array:
        return self._items(start * self.width, (stop - start) * self.width).reshape(stop - start, self.width)

    def column(self, index: int, start: int, stop: int) -> Array:
        return self._items(index * self.count + start, stop - start)

    def _items(self, start: int, count: int) -> Array:
        with damage(self.path, OverflowError, *_ERRORS):
            if self.file.tell() != (offset := self.start + start * self.dtype.itemsize):
                self.file.seek(offset)
            return np.frombuffer(self.file.read(count * self.dtype.itemsize), self.dtype, count)


class EventFile:
    """Call it for rows. `names` are those of t, x, y and p, if they have any."""

    def __init__(self, path: Path, columns: str | None, stack: ExitStack) -> None:
        self.path, self.stack = path, stack
        with damage(path, *_ERRORS):
            self.archive = stack.enter_context(zipfile.ZipFile(path)) if path.suffix.lower() == ".npz" else None
            members = self.archive.namelist() if self.archive else [""]
            named = {named_column(name.removesuffix(".npy")): name for name in members}
            if set("txyp") <= named.keys():
                self.names = [named[column].removesuffix(".npy") for column in "txyp"]
                self.arrays = [self._open(named[column]) for column in "txyp"]
                if len({(array.count, array.width) for array in self.arrays}) > 1 or self.arrays[0].width > 1:
                    raise Damaged(f"{path}: its arrays {', '.join(self.names)} are not lists of one length")
                self.order = [0] * 4
            elif len(members) == 1 or "events.npy" in members:
                self._open_table("events.npy" if len(members) > 1 else members[0], columns)
            else:
                held = ", ".join(name.removesuffix(".npy") for name in members[:12]) or "nothing"
                raise InputError(f"{path} holds {held}; arrays named t, x, y and p, or one named events, are needed")
        self.count = self.arrays[0].count

    def _open(self, member: str) -> _Stored:
        file = self.archive.open(member) if self.archive else self.path.open("rb")
        if isinstance(file, zipfile.ZipExtFile):
            file.MAX_SEEK_READ = 1 << 18  # a member seeks by reading, 16 MiB at a time
        return _Stored(self.stack.enter_context(file), self.path)

    def _open_table(self, member: str, columns: str | None) -> None:
        table = self._open(member)
        fields = list(table.dtype.names or ())
        self.arrays, self.order, self.names = [table], [0, 1, 2, 3], [""] * 4
        if table.count:
            if len(fields or range(table.width)) < 4:
                raise InputError(f"{self.path} holds fewer than the four columns t, x, y and p")
            first = np.stack(self._columns(table, 0, min(table.count, 2000)), 1)
            self.order = column_order(first, fields, columns, self.path)
            self.names = [fields[index] for index in self.order] if fields else self.names
        if table.by_column and table.width > 1:  # a handle each, since a compressed member cannot seek back
            self.arrays = [self._open(member) for _ in range(4)]

    @staticmethod
    def _columns(table: _Stored, start: int, stop: int) -> list[Array]:
        if table.by_column and table.width > 1:
            return [table.column(index, start, stop) for index in range(table.width)]
        rows = table.rows(start, stop)
        return [rows[name][:, 0] for name in rows.dtype.names] if rows.dtype.names else list(rows.T)

    def __call__(self, start: int, stop: int) -> Columns:
        if len(self.arrays) > 1:
            return Columns(*(array.column(index, start, stop) for array, index in zip(self.arrays, self.order)))
        columns = self._columns(self.arrays[0], start, stop)
        return Columns(*(columns[index] for index in self.order))


@contextmanager
def open_events(path: Path, columns: str | None) -> Iterator[EventFile]:
    with ExitStack() as stack:
        yield EventFile(path, columns, stack)


def read(path: Path, reading: Reading) -> Contents:
    with open_events(path, reading.options.columns) as file:
        track = table_track(partial(open_events, path, reading.options.columns), file.count)
        track.unit = reading.options.time_unit or named_unit(file.names[0])
        if file.archive:
            track.seek = None
    return Contents(events=track)
