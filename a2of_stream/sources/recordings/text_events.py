"""Events as text or CSV, one a line."""

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.sources.recordings import text
from a2of_stream.sources.recordings.contents import Array, Columns, Contents, Damaged, EventTrack, Reading, checked_size
from a2of_stream.sources.recordings.inference import column_order, named_column, named_unit

BLOCK_CHARS = 1 << 19
HEAD_CHARS = 1 << 16  # within which the events must begin
_POLARITIES = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0}
_SIZE = re.compile(r"\W*(?:geometry\W+)?([0-9]{1,9})[\s,;x]+([0-9]{1,9})\W*")


def read(path: Path, reading: Reading) -> Contents:
    with text.open_text(path) as file:
        lines = text.read_lines(file, path, HEAD_CHARS).split("\n")
    start = next((index for index, line in enumerate(lines) if _is_event(line)), None)
    if start is None:
        typical = [line for line in lines if not text.is_blank(line)][:20][-1:] or [""]
        raise InputError(
            f"{path} holds no events: lines like {text.quoted(typical[0])} do not have the four plain numbers "
            "t, x, y and p (a list of images or stamps is opened by its folder)"
        )
    table = _Table(path, lines, start, reading.options.columns)
    sizes = [sides for line in lines[:start] if (sides := _SIZE.fullmatch(line[:100]))]
    size = checked_size(int(sizes[0][2]), int(sizes[0][1]), path) if sizes else None
    unit = reading.options.time_unit or (named_unit(table.names[table.order[0]]) if table.names else None)
    return Contents(events=EventTrack(table.chunks, size, unit, table.last_time))


def _values(fields: list[str]) -> list[float | None]:
    return [_POLARITIES.get(field.lower(), text.number(field)) for field in fields]


def _is_event(line: str) -> bool:
    values = [] if text.is_blank(line) else _values(text.split(line, text.delimiter_of(line)))
    return len(values) - values.count(None) >= max(4, len(values) / 2)


class _Table:
    def __init__(self, path: Path, lines: list[str], start: int, columns: str | None) -> None:
        self.path, self.start, self.delimiter = path, start, text.delimiter_of(lines[start])
        first = text.split(lines[start], self.delimiter)
        self.width, self.head = len(first), set(lines[:start])
        headers = [text.column_names(line, self.delimiter, self.width) for line in reversed(lines[:start])]
        self.names = next((names for names in headers if sum(map(bool, map(named_column, names))) >= 2), [])
        for index, line in enumerate(lines[:start]):
            values = [] if text.is_blank(line) else _values(text.split(line, self.delimiter))
            if len(values) >= 4 and values.count(None) <= 1:  # not a title, but a first event with a slip
                raise InputError(f"{path}, line {index + 1}: {text.quoted(line)} is not an event")
        rows = [_values(text.split(line, self.delimiter)) for line in lines[start : start + 2000]]
        sample = np.array([row for row in rows if len(row) == self.width and row.count(None) <= self.width - 4], float)
        self.order = column_order(sample, self.names, columns, path)
        # What NumPy's parser does not know is rewritten for it.
        self.spellings = [(",", ".")] if self.delimiter != "," else []
        if first[self.order[3]].lower() in _POLARITIES:
            for word, value in _POLARITIES.items():
                self.spellings += [(form, f"{value:.0f}") for form in (word, word.title(), word.upper())]

    def chunks(self) -> Iterator[Columns]:
        with text.open_text(self.path) as file:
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
            kinds = [
                "f8" if index == self.order[0] else address if index in self.order else "S1"
                for index in range(self.width)
            ]
            kinds += ["S1"] * (len(lines[0].split(self.delimiter)) - self.width if self.delimiter else 0)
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
        with self.path.open("rb") as file:
            file.seek(max(0, self.path.stat().st_size - 4096))
            lines = file.read().decode(errors="replace").splitlines()
        times = [row[0] for line in lines[1:] if (row := self._row(line))]
        if not times:
            raise Damaged(f"{self.path} does not end in events")
        return max(times)
