"""What a file does not state is inferred from its numbers. Where they are ambiguous, the error names a flag."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.packets import MAX_SIDE_PX
from a2of_stream.recordings.contents import Array, Columns
from a2of_stream.recordings.normalise import US_PER, to_pixels
from a2of_stream.recordings.options import Unit

UNIT_NAMES: dict[Unit, str] = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
FRAME_INTERVAL_US = (1_900, 550_000)  # 2 to 500 frames/s: a range narrow enough to fit one unit at most
EVENTS_PER_S = (100, 2e9)
MAX_EVENTS_PER_US = EVENTS_PER_S[1] / 1e6
SENSORS = [(128, 128), (180, 240), (260, 346), (240, 304), (320, 320), (480, 640), (720, 1280), (800, 1280)]
ORDER_SAMPLE_ROWS = 2000
_FILLER_WORDS = ("e", "ev", "evs", "event", "events", "dvs", "pixel", "pos", "position")
COORDINATE_SCALES = (1, 32, 128)
_UNIT_WORDS: dict[Unit, str] = {
    "s": "s|sec(ond)?s?",
    "ms": "ms(ecs?)?|millis(ec(ond)?s?)?",
    "us": "[uµμ]s(ecs?)?|micros(ec(ond)?s?)?",
    "ns": "ns(ecs?)?|nanos(ec(ond)?s?)?",
}
_COLUMN_WORDS = {
    "t": "ts?|times?|(time)?stamps?",
    "x": "xs?|col(umn)?",
    "y": "ys?|row",
    "xy": "xys?",
    "p": "ps?|pols?|polarit(y|ies)|on|sign",
}


def named_unit(name: str) -> Unit | None:
    """The unit in a column's name, such as `t_us`, `timeMs` or `timestamp [s]`."""
    for word in words(name):
        for unit, pattern in _UNIT_WORDS.items():
            if re.fullmatch(pattern, word):
                return unit
    return None


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


@lru_cache(1024)
def named_column(name: str) -> str | None:
    """Which of t, x, y, xy and p a name means. `section_event_x` is x, but `start_time` is no event's."""
    parts = words(name)
    if "event" in parts[:-1]:
        parts = parts[parts.index("event") :]
    first = next((word for word in parts if word not in _FILLER_WORDS), "")
    return next((column for column, pattern in _COLUMN_WORDS.items() if re.fullmatch(pattern, first)), None)


def column_order(
    rows: Array, names: list[str], given: str | None, path: Path, last_rows: Callable[[], Array] | None = None
) -> list[int]:
    """Where t, x, y and p are in a table, from the columns' names, or else its first rows, or else its last too."""
    count = rows.shape[1]
    if given:
        if len(given) > count:
            raise InputError(f"--columns names {len(given)} columns, and {path} has {count}")
        return [given.index(column) for column in "txyp"]
    meanings = [named_column(name) for name in names]
    named = {column: meanings.index(column) for column in "txyp" if meanings.count(column) == 1}
    found = named
    if count == 4 and len(named) < 4:
        found = _columns_by_value(rows, named)
        if len(found) < 4 and last_rows:
            found = _columns_by_value(np.concatenate([rows, last_rows()]), named)
    if len(found) < 4:
        raise InputError(
            f"{path}: neither names nor values tell which of its {count} columns are the time, x, y and polarity: "
            "give their order with --columns, such as t,x,y,p (_ skips a column)"
        )
    return [found[column] for column in "txyp"]


def _columns_by_value(rows: Array, named: dict[str, int]) -> dict[str, int]:
    rows, found = rows.astype(np.float64), dict(named)
    binary = np.isin(rows, (-1, 0, 1)).all(0)
    rising = (np.diff(rows, axis=0) >= 0).sum(0) >= 0.99 * (len(rows) - 1)
    fractional = (rows != np.floor(rows)).any(0)
    large = rows.max(0) > MAX_SIDE_PX
    for column, test in ("p", binary), ("t", large), ("t", rising), ("t", rising & fractional):
        fitting = [index for index in np.flatnonzero(test).tolist() if index not in found.values()]
        if len(fitting) == 1:
            found.setdefault(column, fitting[0])
    if "t" in found and "p" in found:
        free = [index for index in range(4) if index not in found.values()]
        found |= dict(zip([column for column in "xy" if column not in found], free))
    return found


def order_text(order: list[int]) -> str:
    """As `--columns` gives it, such as _xypt."""
    letters = dict(zip(order, "txyp"))
    return "".join(letters.get(index, "_") for index in range(max(order) + 1))


def _unix_unit(t: float) -> Unit | None:
    """Times too large for a clock that counts from a camera's start."""
    return "ns" if t >= 1e17 else "us" if 9e14 <= t < 5e15 else None


def stamp_unit(stamps: Array, origin: object, usual: Unit | None = None) -> Unit:
    """`usual` is the layout's own unit, which settles a tie."""
    if unit := _unix_unit(float(stamps[0])):
        return unit
    if len(stamps) < 2:
        return usual or ("s" if stamps[0] % 1 else "us")
    step = float(np.median(np.diff(stamps)))
    for unit, us in US_PER.items():
        if FRAME_INTERVAL_US[0] <= step * us <= FRAME_INTERVAL_US[1]:
            return unit
    if usual and 10 <= step * US_PER[usual] <= 1e7:
        return usual
    raise InputError(f"{origin}: ambiguous timestamp unit, as the frames are {step:g} apart: give --stamp-unit")


def event_unit(first: Array, last: float, frames_us: tuple[int, int] | None, burst: int, path: Path) -> Unit:
    """From the first events' times, the last one's, and the frames' span. `burst` events share the first time."""
    first = _without_extremes(first)
    start = float(first[0])
    if unit := _unix_unit(start):
        return unit
    usual: Unit = "s" if np.any(first % 1) else "us"
    plausible = partial(_is_plausible, first, burst)
    if not (frames_us and last > start and frames_us[1] > frames_us[0]):
        if plausible(usual):
            return usual
        raise _ambiguous_unit(path, start, last)
    shares = {unit: _shared((start * us, last * us), frames_us) for unit, us in US_PER.items()}
    ratio = (last - start) / (frames_us[1] - frames_us[0])
    as_long = min(US_PER, key=lambda unit: abs(np.log(ratio * US_PER[unit])))
    if as_long == usual or shares[as_long] >= 0.5 or not any(shares.values()):
        return as_long
    if not shares[as_long] and ratio * US_PER[usual] > 1 and plausible(usual):
        return usual  # the frames are a short part of a long recording
    if shares[as_long] and not plausible(usual) and plausible(as_long):
        return as_long
    raise _ambiguous_unit(path, start, last)


def _without_extremes(t: Array) -> Array:
    """Sorted, and without a few at each end, which may be corrupt."""
    extremes = (len(t) + 900) // 1000
    return np.sort(t)[extremes : len(t) - extremes]


def _is_plausible(t: Array, burst: int, unit: Unit) -> bool:
    """By the event rate. Sensors tick in microseconds, so whole milliseconds hint at a smaller unit."""
    t_ms = (t.astype(np.float64) - float(t[0])) * US_PER[unit] / 1e3
    whole_ms = len(np.unique(t)) > 8 and np.abs(t_ms - np.rint(t_ms)).max() < 4e-4
    if whole_ms and burst <= MAX_EVENTS_PER_US:  # a larger burst shows that the clock is a coarse one
        return False
    span_s = t_ms[-1] / 1e3
    if len(t) < 1000 or span_s == 0:
        return True
    return bool(EVENTS_PER_S[0] <= len(t) / span_s <= EVENTS_PER_S[1])


def _shared(a: tuple[float, float], b: tuple[float, float]) -> float:
    return max(0, min(a[1], b[1]) - max(a[0], b[0])) / (max(a[1], b[1]) - min(a[0], b[0]))


def _ambiguous_unit(path: Path, start: float, last: float) -> InputError:
    return InputError(
        f"{path}: ambiguous timestamp unit, as the events run from {start:.15g} to {last:.15g}: "
        "give --time-unit s, ms, us or ns"
    )


def _share_inside(sample: Columns, size: tuple[int, int], scale: int) -> float:
    return float(np.mean((to_pixels(sample.x, scale) < size[1]) & (to_pixels(sample.y, scale) < size[0])))


def coordinate_scale(sample: Columns, size: tuple[int, int], path: Path) -> int:
    """For events that were warped onto frames of this size."""
    for scale in COORDINATE_SCALES:
        if _share_inside(sample, size, scale) >= 0.7:
            reach = max(np.median(sample.x) / size[1], np.median(sample.y) / size[0]) / scale
            if scale == 1 or reach > 0.08:  # or else they are whole pixels of a larger sensor
                return scale
    raise InputError(
        f"{path}: the events reach x = {sample.x.max():g} and y = {sample.y.max():g}, which does not fit frames of "
        f"{size[1]}×{size[0]}: give --sensor-size, or --coordinate-scale if they are stored as multiples"
    )


def counts_from_one(sample: Columns, size: tuple[int, int]) -> bool:
    """As in MATLAB: no coordinate is 0, and they reach just one past the last pixel."""
    beyond = max(float(sample.y.max()) - size[0], float(sample.x.max()) - size[1])
    return beyond == 0 and sample.x.min() >= 1 and sample.y.min() >= 1


def sensor_size(sample: Columns, frame_size: tuple[int, int], columns: str | None, path: Path) -> tuple[int, int]:
    """For events whose file gives no size."""
    height, width = float(sample.y.max()) + 1, float(sample.x.max()) + 1
    for filled in (0.98, 0.9):
        for size in [frame_size, *SENSORS]:
            if filled * size[0] <= height <= size[0] and filled * size[1] <= width <= size[1]:
                return size
    in_a_corner = len(sample.x) > 50_000 and height < 0.6 * frame_size[0] and width < 0.6 * frame_size[1]
    if _share_inside(sample, frame_size, 1) >= 0.95 and not in_a_corner:
        return frame_size
    advice = "give --sensor-size"
    if columns and _share_inside(sample._replace(x=sample.y, y=sample.x), frame_size, 1) >= 0.95:
        swapped = columns.translate(str.maketrans("xy", "yx"))
        advice += f", or --columns {','.join(swapped)} if x and y are swapped"
    raise InputError(
        f"{path} does not give the sensor's size, and its events reach x = {width - 1:g} and y = {height - 1:g}, "
        f"unlike frames of {frame_size[1]}×{frame_size[0]}: {advice}"
    )
