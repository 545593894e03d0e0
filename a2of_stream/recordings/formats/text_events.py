"""Events as text or CSV, one a line, plain or compressed."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple, TextIO

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.recordings.contents import (
    Array,
    Columns,
    Contents,
    Damaged,
    EventTrack,
    Reading,
    checked_size,
    damage,
)
from a2of_stream.recordings.formats import archives, text
from a2of_stream.recordings.inference import (
    ORDER_SAMPLE_ROWS,
    column_order,
    named_column,
    named_unit,
    order_text,
)
from a2of_stream.recordings.timestamps import outliers

BLOCK_CHARS = 1 << 19
HEAD_CHARS = 1 << 16  # within which the events must begin
TAIL_BYTES = 1 << 13
_POLARITIES = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0}
_SIZE = re.compile(r"\W*(?:geometry\W+)?([0-9]{1,9})[\s,;x]+([0-9]{1,9})\W*")


class TextSource(NamedTuple):
    path: Path
    open_bytes: Callable[[], AbstractContextManager[IO[bytes]]]
    seekable: bool  # without decompressing what lies between

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        with damage(self.path, *archives.ERRORS), self.open_bytes() as file:
            yield text.as_text(file)

    def last_lines(self) -> list[str]:
        with damage(self.path, *archives.ERRORS), self.open_bytes() as file:
            if self.seekable:
                file.seek(max(0, self.path.stat().st_size - TAIL_BYTES))
            tail = b""
            while block := file.read(BLOCK_CHARS):
                tail = (tail + block)[-TAIL_BYTES:]
        lines = tail.decode(errors="replace").splitlines()
        return lines[1:] if len(tail) == TAIL_BYTES else lines


def read(path: Path, reading: Reading) -> Contents:
    if decompress := archives.DECOMPRESSORS.get(path.suffix.lower()):
        return read_text(TextSource(path, partial(decompress, path), seekable=False), reading)
    return read_text(TextSource(path, lambda: path.open("rb"), seekable=True), reading)


def read_text(source: TextSource, reading: Reading) -> Contents:
    path = source.path
    with source.open() as file:
        lines = text.read_lines(file, path, HEAD_CHARS).split("\n")
    start = next((index for index, line in enumerate(lines) if _is_event(line)), None)
    if start is None:
        filled = [line for line in lines if not text.is_blank(line)]
        if len(filled) <= 1 and sum(map(len, lines)) + len(lines) < HEAD_CHARS:  # a header, and no events
            return Contents()
        typical = filled[:20][-1] if filled else ""
        raise InputError(
            f"{path} holds no events: lines like {text.quoted(typical)} do not have the four plain numbers "
            "t, x, y and p (if it lists the frames' times, give it as --stamps)"
        )
    table = _Table(source, lines, start, reading.options.columns)
    sizes = [sides for line in lines[:start] if (sides := _SIZE.fullmatch(line[:100]))]
    size = checked_size(int(sizes[0][2]), int(sizes[0][1]), path) if sizes else None
    time_name = table.names[table.order[0]] if table.names else ""
    unit = reading.options.time_unit or named_unit(time_name)
    columns = order_text(table.order)
    return Contents(events=EventTrack(table.chunks, size, unit, table.last_time, columns=columns, time_name=time_name))


def _values(fields: list[str]) -> list[float | None]:
    return [_POLARITIES.get(field.lower(), text.number(field)) for field in fields]


def _is_event(line: str) -> bool:
    values = [] if text.is_blank(line) else _values(text.split(line, text.delimiter_of(line)))
    return len(values) - values.count(None) >= max(4, len(values) / 2)


class _Table:
    def __init__(self, source: TextSource, lines: list[str], start: int, columns: str | None) -> None:
        self.source, self.start = source, start
        self.path = path = source.path
        self.delimiter = text.delimiter_of(lines[start])
        first = text.split(lines[start], self.delimiter)
        self.width, self.head = len(first), set(lines[:start])
        headers = [text.column_names(line, self.delimiter, self.width) for line in reversed(lines[:start])]
        self.names = next((names for names in headers if sum(map(bool, map(named_column, names))) >= 2), [])
        for index, line in enumerate(lines[:start]):
            values = [] if text.is_blank(line) else _values(text.split(line, self.delimiter))
            if len(values) >= 4 and values.count(None) <= 1:  # not a title, but a first event with a slip
                raise InputError(f"{path}, line {index + 1}: {text.quoted(line)} is not an event")
        sample = self._sample(lines[start : start + (1 if columns else ORDER_SAMPLE_ROWS)])
        last_rows = (lambda: self._sample(source.last_lines())) if len(lines) > ORDER_SAMPLE_ROWS else None
        self.order = column_order(sample, self.names, columns, path, last_rows)
        # What NumPy's parser does not know is rewritten for it.
        self.spellings = [(",", ".")] if self.delimiter != "," else []
        if first[self.order[3]].lower() in _POLARITIES:
            for word, value in _POLARITIES.items():
                self.spellings += [(form, f"{value:.0f}") for form in (word, word.title(), word.upper())]

    def _sample(self, lines: list[str]) -> Array:
        rows = [_values(text.split(line, self.delimiter)) for line in lines]
        whole = [row for row in rows if len(row) == self.width and row.count(None) <= self.width - 4]
        return np.array(whole, float).reshape(-1, self.width)

    def chunks(self) -> Iterator[Columns]:
        with self.source.open() as file:
            for _ in range(self.start):
                file.readline()
            line_number = self.start + 1
            while block := text.read_lines(file, self.path, BLOCK_CHARS):
                if columns := self._parse(block):
                    # A time in the last column can lose digits to a cut and still be a number.
                    if not block.endswith("\n") and len(columns.t) > 1 and 0 <= columns.t[-1] < columns.t[-2] / 5:
                        yield Columns(*(column[:-1] for column in columns))
                        raise Damaged(f"{self.path} is cut short (in its last line)")
                    yield columns
                else:
                    yield from self._parse_by_line(block, line_number)
                line_number += block.count("\n")

    def _parse(self, block: str) -> Columns | None:
        for spelling in self.spellings:
            block = block.replace(*spelling)
        lines = block.split("\n")
        for address in ("i4", "f8"):  # whole numbers parse faster
            # Every column is listed, so that a row with one too many is found.
            kinds = [address if index in self.order else "S1" for index in range(self.width)]
            kinds[self.order[0]] = "f8"
            if self.delimiter:  # a spreadsheet pads its rows with empty cells
                kinds += ["S1"] * (len(lines[0].split(self.delimiter)) - self.width)
            with suppress(ValueError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                rows = np.loadtxt(
                    lines, ",".join(kinds), comments=None, delimiter=self.delimiter, quotechar='"', ndmin=1
                )
                columns = Columns(*(rows[f"f{index}"] for index in self.order))
                padded = all((rows[f"f{index}"] == b"").all() for index in range(self.width, len(kinds)))
                return columns if padded and all(np.isfinite(column).all() for column in columns) else None
        return None

    def _parse_by_line(self, block: str, line_number: int) -> Iterator[Columns]:
        """For a block with an odd line, which is skipped if it is harmless and named if not."""
        rows, lines, error = [], block.split("\n"), None
        for index, line in enumerate(lines):
            if row := self._row(line):
                rows.append(row)
            elif index == len(lines) - 1 and not text.is_blank(line):
                error = Damaged(f"{self.path} is cut short (in line {line_number + index})")
            elif not text.is_blank(line) and line.lstrip("\ufeff") not in self.head:
                raise InputError(f"{self.path}, line {line_number + index}: {text.quoted(line)} is not an event")
        table: Array = np.array(rows, float).reshape(-1, 4)
        yield Columns(*table.T)
        if error:
            raise error

    def _row(self, line: str) -> list[float] | None:
        values = _values(text.split(line, self.delimiter))
        if not max(self.order) < len(values) <= self.width:
            return None
        row = [value for index in self.order if (value := values[index]) is not None]
        return row if len(row) == 4 else None

    def last_time(self) -> float:
        times = [row[0] for line in self.source.last_lines()[-outliers.TAIL_EVENTS :] if (row := self._row(line))]
        if not times:
            raise Damaged(f"{self.path} does not end in events")
        return outliers.last_time(np.array(times))
