"""The one place where stored events become the pipeline's: unit, polarity, bounds and order."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.packets import (
    EVENT_DTYPE,
    MAX_SIDE_PX,
    REORDER_US,
    EventBatch,
    EventLoss,
    Events,
    ImuBatch,
    Trigger,
    event_words,
    join_events,
    no_events,
    select_events,
)
from a2of_stream.recordings import footprints
from a2of_stream.recordings.contents import BATCH_EVENTS, Array, Chunk, Columns, Damaged, Edges, Reading, SensorPacket
from a2of_stream.recordings.options import MAX_TIME_US, Unit
from a2of_stream.recordings.timestamps import outliers

US_PER: dict[Unit, float] = {"s": 1e6, "ms": 1e3, "us": 1, "ns": 1e-3}
MAX_LOST_SHARE = 0.25  # of a batch; where more would be left out, the reading is wrong
MIN_EVENTS_FOR_SHARE = 1000
MAX_HELD_EVENTS = 1 << 21  # the window within which events are sorted
_BEFORE_ALL_US = -2 * MAX_TIME_US


class OutOfOrder(InputError):
    def __init__(self, path: Path, what: str, from_us: int, to_us: int) -> None:
        super().__init__(
            f"{path}: the {what}' times go back from {seconds(from_us)} to {seconds(to_us)}, so the clock was reset "
            "or they are not in order of time; --end reads the part before that"
        )


def seconds(t_us: float) -> str:
    return f"{t_us / 1e6:.6f} s"


def to_us(t: Array, unit: Unit, origin: object) -> Array:
    if len(t) and not max(-float(t.min()), float(t.max())) * US_PER[unit] < MAX_TIME_US:
        raise Damaged(f"{origin} holds a time that is not a number, or is absurdly large")
    if t.dtype.kind == "f":
        return np.rint(t.astype(np.float64, copy=False) * US_PER[unit]).astype(np.int64)
    t = t.astype(np.int64, copy=False)
    return t if unit == "us" else (t + 500) // 1000 if unit == "ns" else t * int(US_PER[unit])


def to_pixels(stored: Array, scale: int) -> Array:
    """The nearest pixel. Halves go up: rounding them to even would stripe coordinates that are stored in 32nds."""
    if stored.dtype.kind == "f":
        return np.floor((stored if scale == 1 else stored / scale) + 0.5)
    if scale == 1:
        return stored
    if stored.dtype == np.uint16:  # small negative values have wrapped, and wrap back here
        return (stored + np.uint16(scale // 2)) // np.uint16(scale)
    return (stored.astype(np.int64) + scale // 2) // scale


def to_fractional_pixels(stored: Array, scale: int) -> Array:
    if stored.dtype == np.uint16 and scale > 1:  # wrapped as in `to_pixels`
        return ((stored + np.uint16(scale // 2)).astype(np.float64) - scale // 2) / scale
    return stored.astype(np.float64) / scale


class Grid(NamedTuple):
    """How stored coordinates become the sensor's pixels."""

    size: tuple[int, int] | None  # (H, W), if anything tells it
    scale: int = 1  # what they are multiplied by
    origin: int = 0  # the first pixel's coordinate
    aligned: bool = False  # they were warped onto the frames, which pushes some off the image
    size_inferred: bool = False  # from the first events


@dataclass
class EventNormaliser:
    path: Path
    reading: Reading
    unit: Unit
    grid: Grid
    pitch_px: Callable[[bool], float]  # of the footprints, given whether the stored type can hold fractions
    dropped: int = 0  # events that lay off the sensor
    _has_footprints: bool = False

    def packets(self, chunks: Iterable[Chunk]) -> Iterator[SensorPacket]:
        """One pass. It ends with a note at a cut, and with `OutOfOrder` where the clock was reset."""
        order = _Order(self.path, self.reading, self._expanded)
        try:
            for chunk in _gathered(chunks):
                if isinstance(chunk, Edges):
                    yield from map(Trigger, chunk.t_us.tolist(), chunk.rising.astype(bool).tolist())
                elif isinstance(chunk, Columns):
                    for start in range(0, len(chunk.t), BATCH_EVENTS):
                        yield from order.add(self._events(*(part[start : start + BATCH_EVENTS] for part in chunk)))
                elif isinstance(chunk, EventBatch):
                    yield from order.add(self._events(*(chunk.events[name] for name in ("t_us", "x", "y", "on"))))
                    yield from order.flush(chunk.until_us)
                else:
                    if isinstance(chunk, EventLoss):
                        yield from order.flush()
                    yield chunk
            yield from order.flush()
        except Damaged as cut:
            yield from order.flush()
            if order.until_us == _BEFORE_ALL_US:
                raise
            self.reading.note_cut(cut)
            yield EventLoss()
        except OutOfOrder:
            yield from order.flush()
            raise

    def _events(self, t: Array, x: Array, y: Array, p: Array) -> Events:
        if not len(t):
            return no_events()
        if p.dtype != bool and not (p.min() >= -1 and p.max() <= 1):
            p = p.view(np.int8) if p.dtype == np.uint8 else p  # −1 is often saved as 255
            if len(odd := p[~np.isin(p, (-1, 0, 1))]):
                raise InputError(
                    f"{self.path} has a polarity of {odd[0]:g}, where 0, 1 or -1 is expected; if it is a table whose "
                    "columns are in another order, give that with --columns"
                )
        height, width = self.grid.size or (MAX_SIDE_PX, MAX_SIDE_PX)
        x, y, *sizes = self._pixels(x, y, height, width)
        if not (x.min() >= 0 and y.min() >= 0 and x.max() < width and y.max() < height):
            inside = (x >= 0) & (y >= 0) & (x < width) & (y < height)
            self._count_off_sensor(len(t) - int(np.count_nonzero(inside)), len(t), f"{width}×{height}")
            t, x, y, p, *sizes = (column[inside] for column in (t, x, y, p, *sizes))
        try:
            t_us = to_us(t, self.unit, self.path)
        except Damaged:
            valid = np.abs(t.astype(np.float64)) < MAX_TIME_US / US_PER[self.unit]
            if np.count_nonzero(~valid) > outliers.max_outliers(len(t)):
                raise
            _note_outliers(self.path, self.reading)
            t, x, y, p, *sizes = (column[valid] for column in (t, x, y, p, *sizes))
            t_us = to_us(t, self.unit, self.path)
        if t.dtype.kind == "f" and t.dtype.itemsize < 8 and len(t):
            step_us = float(np.spacing(abs(t[-1]))) * US_PER[self.unit]
            if step_us >= 10:
                text = f"{self.path} holds times as {t.dtype}, so they come in steps of {step_us:.0f} µs or more"
                self.reading.note(text, "coarse times")
        events = np.zeros(len(t), EVENT_DTYPE)
        events["t_us"], events["x"], events["y"] = t_us, x, y
        events["on"] = p if p.dtype == bool else p > 0
        if sizes:
            footprints.set_sizes(events, *sizes)
            self._has_footprints = True
        return events

    def _pixels(self, x: Array, y: Array, height: int, width: int) -> list[Array]:
        """x and y. Footprints start there, and their columns and rows follow."""
        scale, origin = self.grid.scale, self.grid.origin
        pitch_px = self.pitch_px(scale > 1 or "f" in (x.dtype.kind, y.dtype.kind))
        if pitch_px > 1:
            left, columns = footprints.span(to_fractional_pixels(x, scale) - origin, pitch_px, width)
            top, rows = footprints.span(to_fractional_pixels(y, scale) - origin, pitch_px, height)
            return [left, top, columns, rows]
        x, y = (np.ascontiguousarray(to_pixels(stored, scale)) for stored in (x, y))
        return [x - origin, y - origin] if origin else [x, y]

    def _expanded(self, events: Events) -> Events:
        return footprints.expanded(events) if self._has_footprints else events

    def _count_off_sensor(self, outside: int, total: int, size: str) -> None:
        self.dropped += outside
        if self.grid.size_inferred and total >= MIN_EVENTS_FOR_SHARE and outside > MAX_LOST_SHARE * total:
            raise InputError(f"{self.path}: the first events fit {size}, but later ones do not: give --sensor-size")
        if not self.grid.aligned or 2 * outside > total:
            self.reading.note(f"{self.path}: events outside {size} are left out")


def _note_outliers(path: Path, reading: Reading) -> None:
    reading.note(f"{path}: single events whose times lie far from their neighbours' are left out")


def _gathered(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Cameras hand over small packets, and the cost of a batch hardly depends on its size."""
    small: list[Columns] = []
    count = 0

    def joined() -> Iterator[Columns]:
        nonlocal small, count
        parts, small, count = small, [], 0
        if parts:
            yield Columns(*map(np.concatenate, zip(*parts))) if len(parts) > 1 else parts[0]

    try:
        for chunk in chunks:
            if isinstance(chunk, Columns) and len(chunk.t) < BATCH_EVENTS // 8:
                if small and any(a.dtype != b.dtype for a, b in zip(chunk, small[0])):
                    yield from joined()
                if len(chunk.t):
                    small.append(chunk)
                if (count := count + len(chunk.t)) >= BATCH_EVENTS // 4:
                    yield from joined()
            else:
                if not isinstance(chunk, Edges | ImuBatch):
                    yield from joined()
                yield chunk
    except Damaged:
        yield from joined()
        raise
    yield from joined()


class _Order:
    """Holds the latest events back, so that those of a file that is only roughly in order can be sorted in."""

    def __init__(self, path: Path, reading: Reading, expanded: Callable[[Events], Events]) -> None:
        self.path, self.reading, self.expanded = path, reading, expanded
        self.held: list[Events] = []
        self.held_count = 0
        self.undecided = no_events()  # those after a jump ahead, until more show whether it was a pause
        self.disordered = False  # by any amount
        self.sorting = False  # by more than later stages allow
        self.latest_us = self.until_us = _BEFORE_ALL_US  # of all that came in, and of all that went out

    def add(self, events: Events, final: bool = False) -> Iterator[EventBatch]:
        if len(self.undecided):
            events = join_events([self.undecided, events])
            self.undecided = no_events()
        if not len(events):
            return
        t_us = np.ascontiguousarray(events["t_us"])
        in_order = t_us[0] >= self.latest_us and not (t_us[1:] < t_us[:-1]).any()
        if not in_order and (future := outliers.future_events(t_us, self.latest_us, final)).any():
            _note_outliers(self.path, self.reading)
            events, t_us = select_events(events, ~future), t_us[~future]
        if not final:
            decided = outliers.undecided_from(t_us, self.latest_us)
            self.undecided = events[decided:]
            events, t_us = events[:decided], t_us[:decided]
        if in_order:
            self._hold(events, t_us[-1:])
        else:
            self.disordered = True
            self._hold_disordered(events, t_us)
        yield from self._release()

    def _hold(self, events: Events, t_us: Array) -> None:
        """`t_us` need only include the latest of their times."""
        if len(events):
            self.latest_us = int(t_us.max(initial=self.latest_us))
            self.held.append(events)
            self.held_count += len(events)

    def _hold_disordered(self, events: Events, t_us: Array) -> None:
        latest_us = np.maximum(np.maximum.accumulate(t_us), self.latest_us)
        lag_us = latest_us - t_us
        far_back = lag_us > outliers.MAX_DISORDER_US
        reset = None
        if far_back.any():
            if np.count_nonzero(far_back) > outliers.max_outliers(len(t_us)):
                first = int(far_back.argmax())
                reset = OutOfOrder(self.path, "events", latest_us[first], t_us[first])
                far_back[first:] = True
                self.undecided = no_events()
            else:
                _note_outliers(self.path, self.reading)
            events, t_us, lag_us = select_events(events, ~far_back), t_us[~far_back], lag_us[~far_back]
        if lag_us.max(initial=0) > REORDER_US:
            self.sorting = True
            self.reading.note(f"{self.path}: the events are not in order of time, and were sorted")
        self._hold(events, t_us)
        if reset:
            raise reset

    def _release(self) -> Iterator[EventBatch]:
        if not self.sorting:
            while self.held and self.held_count - len(self.held[0]) >= BATCH_EVENTS:
                self.held_count -= len(self.held[0])
                yield from self._batches(self.held.pop(0))
        elif self.held_count >= MAX_HELD_EVENTS:
            events = self._sorted()
            self.held, self.held_count = [events[-MAX_HELD_EVENTS // 2 :]], MAX_HELD_EVENTS // 2
            yield from self._batches(events[: -MAX_HELD_EVENTS // 2])

    def flush(self, until_us: int | None = None) -> Iterator[EventBatch]:
        yield from self.add(no_events(), final=True)
        held = [self._sorted()] if self.sorting else self.held
        self.held, self.held_count = [], 0
        for events in held:
            yield from self._batches(events)
        if until_us is not None and until_us > self.until_us:
            self.until_us = until_us
            yield EventBatch(no_events(), until_us)

    def _sorted(self) -> Events:
        events = join_events(self.held)
        order = np.argsort(events["t_us"], kind="stable")
        events = event_words(events).take(order, 0).reshape(-1).view(EVENT_DTYPE)
        late = int(np.searchsorted(events["t_us"], self.until_us - REORDER_US))
        if late > max(MIN_EVENTS_FOR_SHARE, outliers.max_outliers(len(events))):
            raise InputError(f"{self.path}: the events are too far out of order to be sorted here: sort them by time")
        if late:
            self.reading.note(f"{self.path}: events that come too late in the file to be sorted in are left out")
        return events[late:]

    def _batches(self, events: Events) -> Iterator[EventBatch]:
        for stored in _in_batches(events):  # first, so that footprints take bounded memory
            for batch in _in_batches(self.expanded(stored)):
                latest_us = batch["t_us"].max() if self.disordered else batch["t_us"][-1]
                self.until_us = max(self.until_us, int(latest_us))
                yield EventBatch(batch, self.until_us)


def _in_batches(events: Events) -> Iterator[Events]:
    return (events[start : start + BATCH_EVENTS] for start in range(0, len(events), BATCH_EVENTS))
