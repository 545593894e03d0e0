"""Files that list the frames' times, alone or beside an index, a file name or the exposure's end."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.recordings.contents import Array, Columns, Damaged, EventTrack, damage
from a2of_stream.recordings.formats import text
from a2of_stream.recordings.formats.images import IMAGE_SUFFIXES
from a2of_stream.recordings.inference import named_column, named_unit, stamp_unit, words
from a2of_stream.recordings.normalise import US_PER, to_us
from a2of_stream.recordings.options import RecordingOptions, Unit

MAX_STAMP_BYTES = 1 << 24
SPAN_RATIOS = (0.5, 10)  # of the events' span to the frames', within which they last about as long


class Stamps(NamedTuple):
    times_us: Array
    unit: Unit
    names: list[str] | None  # of the images, if the file lists them
    exposures_us: Array | None  # if it has each exposure's start and end


def read_stamps(path: Path, options: RecordingOptions, events: EventTrack | None) -> Stamps:
    if not path.is_file():
        raise InputError(f"the stamp file {path} {'is not a file' if path.exists() else 'does not exist'}")
    if path.stat().st_size > MAX_STAMP_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_STAMP_BYTES >> 20} MiB for a stamp file")
    rows: list[list[str]] = []
    exposures = None
    if path.suffix.lower() == ".npy":
        with damage(path, Exception):
            stamps = np.array(np.load(path, mmap_mode="r"), np.float64).reshape(-1)
        line_numbers, heading = list(range(1, len(stamps) + 1)), ""
    else:
        rows, line_numbers, header = _rows(path)
        stamps, heading, exposures = _time_column(rows, header, options.stamp_column, path)
    if not len(stamps) or not np.isfinite(stamps).all():
        raise InputError(f"{path} holds no times, or one that is not a number")
    if len(back := np.flatnonzero(np.diff(stamps) < 0)):
        earlier, later = stamps[back[0] : back[0] + 2]
        raise InputError(
            f"{path}, line {line_numbers[back[0] + 1]}: time goes back from {earlier:.15g} to {later:.15g}"
        )
    unit = options.stamp_unit or named_unit(heading)
    if unit is None:
        unit = stamp_unit(stamps, path, "us" if events and events.aligned else None)
        if unit == "ms" and events and _events_last_about(events, float(np.ptp(stamps))):
            unit = "us"  # of a camera that takes thousands of frames a second
    files = [column for column in zip(*rows) if Path(column[0]).suffix.lower() in IMAGE_SUFFIXES]
    names = [re.split(r"[/\\]", file)[-1] for file in files[0]] if files else None
    return Stamps(to_us(stamps, unit, path), unit, names, None if exposures is None else to_us(exposures, unit, path))


def _events_last_about(events: EventTrack, span_us: float) -> bool:
    """Reads no further than the longest span that would fit."""
    if events.unit is None:
        return False
    first, elapsed_us = None, 0.0
    with suppress(Damaged):
        for chunk in events.chunks():
            if isinstance(chunk, Columns) and len(chunk.t):
                first = float(chunk.t[0]) if first is None else first
                elapsed_us = (float(chunk.t[-1]) - first) * US_PER[events.unit]
                if elapsed_us > SPAN_RATIOS[1] * span_us:
                    return False
    return elapsed_us > SPAN_RATIOS[0] * span_us


def _rows(path: Path) -> tuple[list[list[str]], list[int], list[str]]:
    """The rows of times, their line numbers and the columns' names."""
    with damage(path, OSError), text.as_text(path.open("rb")) as file:
        lines = text.read_lines(file, path, MAX_STAMP_BYTES).split("\n")
    filled = {index: line.strip() for index, line in enumerate(lines) if not text.is_blank(line)}
    if not filled:
        raise InputError(f"{path} holds no times")
    typical = list(filled.values())[len(filled) * 2 // 3]
    delimiter = text.delimiter_of(typical)
    if delimiter == "," and _commas_in_numbers([line for line in filled.values() if line[0].isdigit()]):
        delimiter = None
    rows = {index: text.split(line, delimiter) for index, line in filled.items()}
    kinds = {index: tuple(text.number(field) is not None for field in row) for index, row in rows.items()}
    usual = Counter(kind for kind in reversed(kinds.values()) if any(kind)).most_common(1)
    if not usual:
        raise InputError(f"{path} holds no times: {text.quoted(typical)} has no plain number")
    indices = [index for index, kind in kinds.items() if kind == usual[0][0]]
    for index, kind in kinds.items():
        # A title may hold a number too, but it begins with a word.
        if kind != usual[0][0] and (index > indices[0] or re.match(r"[-+.,\d]*\d[\w.,]*$", rows[index][0][:64])):
            raise InputError(f"{path}, line {index + 1}: {text.quoted(lines[index])} is unlike the other stamps")
    width = len(usual[0][0])
    first = lines[indices[0]]
    cells = width + len(first) - len(first.rstrip(delimiter or "\t"))  # with the empty last ones
    headers = [
        text.column_names(line, delimiter, cells)
        or (text.column_names(line, delimiter, width) if width > 1 else [line])
        for line in lines[: indices[0]]
    ]
    header = next((names for names in reversed(headers) if any(map(_means_time, names))), [""] * width)
    return [rows[index] for index in indices], [index + 1 for index in indices], header


def _commas_in_numbers(lines: list[str]) -> bool:
    """Whether 2,25 is one number: as two columns, both would rise. 6,933,390 is one too, which is then refused."""
    if all(re.fullmatch(r"\d{1,3}(,\d{3}){2,}", line) for line in lines[-3:]) and len(lines) > 2:
        return True
    if not all(re.fullmatch(r"[0-9]+(,[0-9]+([eE][-+]?[0-9]+)?)?", line) for line in lines):
        return False
    pairs = np.array([[float(part) for part in f"{line},0".split(",")[:2]] for line in lines]).reshape(-1, 2)
    return not (np.diff(pairs, axis=0) > 0).all()


def _means_time(name: str) -> bool:
    return any(named_column(word) == "t" for word in words(name[:200]))


def _time_column(
    rows: list[list[str]], header: list[str], wanted: int | None, path: Path
) -> tuple[Array, str, Array | None]:
    """The times, their heading, and the exposures if there are any."""
    numbers = {
        index: np.array([text.number(field) for field in column])
        for index, column in enumerate(zip(*rows))
        if text.number(column[0]) is not None
    }
    if wanted:
        if wanted - 1 not in numbers:
            raise InputError(f"column {wanted} of {path} holds no numbers (--stamp-column)")
        return numbers[wanted - 1], header[wanted - 1], None
    named = [index for index, name in enumerate(header) if _means_time(name)]
    if named and not any(index < len(rows[0]) and rows[0][index] for index in named):
        raise InputError(f"{path} holds no times: its column {text.quoted(header[named[0]])} is empty")
    found = [index for index in named if index in numbers] or list(numbers)
    if len(found) > 1:  # a frame's index counts in small whole steps, and an exposure or a gain does not rise
        steps = {index: np.diff(numbers[index]) for index in found}
        rising = [index for index in found if (steps[index] > 0).sum() >= 0.9 * len(steps[index])]
        found = [index for index in rising if (numbers[index] % 1).any() or (steps[index] == 1).sum() < len(rows) / 2]
    if len(found) == 2:
        start, end = (numbers[index] for index in found)
        if (start <= end).all() and (end[:-1] <= start[1:]).all():  # of each exposure
            return (start + end) / 2, header[found[0]], end - start
    if len(found) != 1:
        raise InputError(f"{path} has {len(header)} columns: give the one that holds the times with --stamp-column")
    return numbers[found[0]], header[found[0]], None
