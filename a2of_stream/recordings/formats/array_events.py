"""Finds the events among named arrays, whether those are in an HDF5, a NumPy or a MATLAB file."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.recordings.contents import BATCH_EVENTS, Array, Columns, Damaged, EventTrack, choose, listed
from a2of_stream.recordings.formats.tables import Rows, table_track
from a2of_stream.recordings.inference import (
    ORDER_SAMPLE_ROWS,
    column_order,
    named_column,
    named_unit,
    order_text,
    words,
)
from a2of_stream.recordings.options import RecordingOptions

MAX_COLUMNS = 32
NEEDED = "events are arrays named like t, x, y and p, or a table of those columns"
Group = TypeVar("Group")


class StoredArray(Protocol):
    """It can be sliced along its first axis, and along its second if it has two."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, key: Any) -> Array: ...


Arrays = Mapping[str, StoredArray]


class EventArrays(NamedTuple):
    rows: Rows
    length: int
    array_name: str  # of the array that holds the times
    time_name: str  # the same, or the name of a field in it
    columns: str | None

    def track(
        self,
        options: RecordingOptions,
        open_rows: Callable[[], AbstractContextManager[Rows]] | None = None,
        step: int = BATCH_EVENTS,
    ) -> EventTrack:
        """`open_rows` is for files that each pass opens anew."""
        track = table_track(open_rows or (lambda: nullcontext(self.rows)), self.length, step)
        track.unit = options.time_unit or named_unit(self.time_name)
        track.columns, track.time_name = self.columns, self.time_name
        return track


def holds_events(arrays: Arrays) -> bool:
    return _names_by_column(arrays) is not None or _table_name(arrays) is not None


def find_events(arrays: Arrays, columns: str | None, path: Path) -> EventArrays:
    """A lone array is taken for a table, whatever its name."""
    if names := _names_by_column(arrays):
        return _separate_arrays(arrays, names, columns, path)
    name = _table_name(arrays)
    if name is None and len(arrays) == 1 and _is_table(*arrays.values()):
        (name,) = arrays
    if name is None:
        held = listed(f"{name} {array.shape}".strip() for name, array in arrays.items())
        raise InputError(f"{path} holds no events ({NEEDED}); it has {held}")
    return _table(arrays[name], name, columns, path)


def choose_group(groups: Mapping[str, Group], camera: str | None, path: Path) -> Group | None:
    """`groups` are by their paths in the file. A camera is named by the parts in which those differ."""
    parts = [name.strip("/").split("/") for name in groups]
    if len(parts) == 1:
        sides: list[str] = [side for side in ("left", "right") if side in parts[0]]
        if not sides:
            return next(iter(groups.values()))
        names = sides[:1]
    else:
        names = ["/".join(part for part in own if not all(part in other for other in parts)) for own in parts]
    return choose(dict(zip(names, groups.values())), camera, "camera", "--camera", path) if groups else None


def _names_by_column(arrays: Arrays) -> dict[str, list[str]] | None:
    """The shortest names come first, since `t_offset` and `timestamps` may lie beside `t`."""
    names: dict[str, list[str]] = {}
    for name in sorted(arrays, key=len):
        if column := named_column(name):
            names.setdefault(column, []).append(name)
    for needed in ("t", "x", "y", "p"), ("t", "xy", "p"):
        if all(column in names for column in needed):
            return {column: names[column] for column in needed}
    return None


def _separate_arrays(arrays: Arrays, names: dict[str, list[str]], columns: str | None, path: Path) -> EventArrays:
    length = math.prod(arrays[names["p"][0]].shape)
    readers, chosen = [], []
    for column, candidates in names.items():
        width = len(column)
        shapes = [(length, width), (width, length), (length * width,)]
        fitting = [name for name in candidates if _has_shape(arrays[name], shapes if width == 1 else shapes[:2])]
        if not fitting:
            raise Damaged(f"{path}: {candidates[0]} and {names['p'][0]} are not lists of one length")
        array = _numeric(arrays[fitting[0]], path)
        chosen.append(fitting[0])
        readers.append(partial(_read_columns, array, array.shape[0] != length))
    # The names give the order, so --columns can only exchange x and y.
    swapped = columns is not None and columns.index("y") < columns.index("x")

    def rows(start: int, stop: int) -> Columns:
        t, x, y, p = (column for read in readers for column in read(start, stop))
        return Columns(t, y, x, p) if swapped else Columns(t, x, y, p)

    return EventArrays(rows, length, chosen[0], chosen[0], "tyxp" if swapped else "txyp")


def _has_shape(array: StoredArray, shapes: list[tuple[int, ...]]) -> bool:
    both_empty = 0 in array.shape and 0 in shapes[0]
    return not array.dtype.names and (array.shape in shapes or both_empty)


def _table_name(arrays: Arrays) -> str | None:
    for name in sorted(arrays, key=len):
        named_events = {"event", "events"} & set(words(name)) and named_column(name) is None
        named_fields = set("txyp") <= set(map(named_column, arrays[name].dtype.names or ()))
        if (named_events or named_fields) and _is_table(arrays[name]):
            return name
    return None


def _is_table(array: StoredArray) -> bool:
    if array.dtype.names:
        return array.shape[1:] in ((), (1,)) and bool(array.shape) and 4 <= len(_fields(array)) <= MAX_COLUMNS
    if array.shape in ((0,), (0, 0)):
        return True
    return len(array.shape) == 2 and (_is_transposed(array) or 4 <= array.shape[1] <= MAX_COLUMNS)


def _is_transposed(array: StoredArray) -> bool:
    return len(array.shape) == 2 and array.shape[0] == 4 and array.shape[1] != 4 and not array.dtype.names


def _fields(array: StoredArray) -> list[str]:
    return [name for name in array.dtype.names or () if array.dtype[name].kind in "biuf"]


def _numeric(array: StoredArray, path: Path) -> StoredArray:
    if array.dtype.kind not in "biuf" and not array.dtype.names:
        raise InputError(f"{path} holds {array.dtype} where events should be, not numbers")
    return array


def _read_columns(array: StoredArray, transposed: bool, start: int, stop: int) -> list[Array]:
    if transposed:
        return list(array[:, start:stop])
    rows = array[start:stop]
    if array.dtype.names:
        return [rows[name].ravel() for name in _fields(array)]
    return list(rows.T) if rows.ndim == 2 else [rows]


def _table(array: StoredArray, name: str, columns: str | None, path: Path) -> EventArrays:
    transposed, fields = _is_transposed(array), _fields(array)
    read = partial(_read_columns, _numeric(array, path), transposed)
    length = array.shape[1] if transposed else array.shape[0]
    order = [0, 1, 2, 3]

    def sample(start: int) -> Array:
        return np.stack(read(start, min(start + ORDER_SAMPLE_ROWS, length)), 1)

    if length:
        last_rows = partial(sample, max(ORDER_SAMPLE_ROWS, length - ORDER_SAMPLE_ROWS))
        order = column_order(sample(0), fields, columns, path, last_rows if length > ORDER_SAMPLE_ROWS else None)

    def rows(start: int, stop: int) -> Columns:
        stored = read(start, stop)
        return Columns(*(stored[index] for index in order))

    time_name = fields[order[0]] if fields else ""
    return EventArrays(rows, length, name, time_name, order_text(order) if length else None)
