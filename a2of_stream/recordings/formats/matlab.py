"""Events in MATLAB files up to version 7, as variables or in a struct. Those of version 7.3 are HDF5 files."""

import io
import math
import struct
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from a2of_stream.errors import InputError
from a2of_stream.recordings.contents import Array, Contents, Reading, damage
from a2of_stream.recordings.formats.array_events import choose_group, find_events, holds_events

MAX_BYTES = 1 << 30  # uncompressed, since the file is loaded whole
MAX_ARRAYS = 100_000
MAX_DEPTH = 16
HEADER_BYTES = 128
TAG_BYTES = 8
MI_MATRIX = 14
MI_COMPRESSED = 15
MI_PLAIN_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
MX_CONTAINERS = (1, 2, 3, 16)  # cell, struct, object and function
MX_CHAR = 4
MX_SPARSE = 5
MX_NUMERIC = range(6, 16)
MX_OPAQUE = 17
FLAGS_BYTES = 8
CLASS_MASK = 0xFF
COMPLEX_FLAG = 0x800
_BYTE_ORDERS = {b"IM": "<", b"MI": ">"}
_ERRORS = (OSError, ValueError, TypeError, LookupError, ArithmeticError, struct.error, zlib.error, MatReadError)
_ADVICE = "save only the events, or save with -v7.3"


def read(path: Path, reading: Reading) -> Contents:
    with damage(path, *_ERRORS), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about variables that do not concern us
        variables = loadmat(_uncompressed(path))
    groups = dict(_groups(variables, ""))
    with_events = {name: arrays for name, arrays in groups.items() if holds_events(arrays)}
    arrays = choose_group(with_events, reading.options.camera, path) or groups[""]
    found = find_events(arrays, reading.options.columns, path)
    return Contents(events=found.track(reading.options))


def _groups(values: dict[str, Any], name: str) -> Iterator[tuple[str, dict[str, Array]]]:
    """The numeric arrays at the top, and those of each struct."""
    arrays = {key: value for key, value in values.items() if isinstance(value, np.ndarray) and key[:2] != "__"}
    yield name, {key: array for key, array in arrays.items() if array.dtype.kind in "biuf"}
    for key, array in arrays.items():
        if array.dtype.names and array.size == 1:
            yield from _groups({field: array[field].item() for field in array.dtype.names}, f"{name}/{key}")


def _uncompressed(path: Path) -> io.BytesIO:
    """The file for SciPy, which sets no limits, and whose compiled reader crashes on a malformed array."""
    too_large = InputError(f"{path} holds more than the limit of {MAX_BYTES >> 20} MiB: {_ADVICE}")
    if path.stat().st_size > MAX_BYTES:
        raise too_large
    stream = io.BytesIO()
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
        byte_order = _BYTE_ORDERS.get(header[-2:])
        if byte_order is None or not header.startswith(b"MATLAB"):
            raise InputError(f"{path} is not a MATLAB file of version 5 or later: save it with -v7")
        stream.write(header)
        while tag := file.read(TAG_BYTES):
            kind, length = struct.unpack(f"{byte_order}II", tag)
            data = file.read(min(length, MAX_BYTES))
            if kind == MI_COMPRESSED:
                _, length = struct.unpack(f"{byte_order}II", zlib.decompressobj().decompress(data, TAG_BYTES))
                if stream.tell() + length > MAX_BYTES:
                    raise too_large
                unpacker = zlib.decompressobj()
                stream.write(unpacker.decompress(data, 2 * TAG_BYTES + length))
                if not unpacker.eof:
                    raise ValueError("a variable is not whole")
            else:
                stream.writelines([tag, data])
    with stream.getbuffer() as buffer:
        _Checker(buffer, byte_order, path).check_variables()
    stream.seek(0)
    return stream


class _Checker:
    """Walks the tags of the file's elements. An array is an element whose parts are elements."""

    def __init__(self, data: memoryview, byte_order: str, path: Path) -> None:
        self.data, self.byte_order, self.path = data, byte_order, path
        self.array_count = 0

    def check_variables(self) -> None:
        for kind, start, end in self._elements(HEADER_BYTES, len(self.data)):
            if kind == MI_MATRIX:
                self._check_array(start, end, depth=1)

    def _numbers(self, start: int, count: int) -> tuple[int, ...]:
        return struct.unpack_from(f"{self.byte_order}{count}I", self.data, start)

    def _elements(self, offset: int, end: int) -> Iterator[tuple[int, int, int]]:
        """Each one's type, and where its data start and end."""
        while offset < end:
            kind, length = self._numbers(offset, 2)
            start = offset + TAG_BYTES
            following = start + length + -length % TAG_BYTES
            if kind >> 16:  # a small element, whose data lie in its tag
                length, kind = divmod(kind, 1 << 16)
                start, following = offset + 4, offset + TAG_BYTES
            if start + length > min(end, following) or (kind != MI_MATRIX and kind not in MI_PLAIN_TYPES):
                raise ValueError("a variable is not whole")
            yield kind, start, start + length
            offset = following

    def _check_array(self, start: int, end: int, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise InputError(f"{self.path} has arrays nested deeper than the limit of {MAX_DEPTH}: {_ADVICE}")
        self._count(1)
        parts = []
        for kind, part_start, part_end in self._elements(start, end):
            if kind == MI_MATRIX:
                self._check_array(part_start, part_end, depth + 1)
            else:
                parts.append((part_start, part_end))
        if start == end:
            return
        flags_start, flags_end = parts[0]
        (flags,) = self._numbers(flags_start, 1)
        array_class = flags & CLASS_MASK
        if array_class == MX_OPAQUE:  # it has no dimensions
            return
        shape_start, shape_end = parts[1]
        shape = self._numbers(shape_start, (shape_end - shape_start) // 4)
        if flags_end - flags_start != FLAGS_BYTES or len(shape) < 2:
            raise ValueError("an array's header is malformed")
        if array_class in (MX_CHAR, MX_SPARSE, *MX_NUMERIC):
            expected = 6 if array_class == MX_SPARSE else 4  # flags, dimensions, name, and then the data
            if flags & COMPLEX_FLAG:
                expected += 1
            if len(parts) != expected:
                raise ValueError("an array lacks its data")
        elif array_class not in MX_CONTAINERS:
            raise ValueError("an array is of no known class")
        elif math.prod(shape) > MAX_ARRAYS:  # room is made for all of a container's items before any is read
            self._count(math.prod(shape))

    def _count(self, arrays: int) -> None:
        self.array_count += arrays
        if self.array_count > MAX_ARRAYS:
            raise InputError(f"{self.path} holds more than the limit of {MAX_ARRAYS} arrays: {_ADVICE}")
