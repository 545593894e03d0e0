"""Compares the change in log brightness between two frames with the events of a span of time.

The events of the right span add up to that change. Both are averaged over small cells of pixels, and each of a few
tiles gives sums of its own, so that their scatter tells how far to trust the whole.
"""

import math
from collections import deque
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.common.jit import kernel
from a2of_stream.packets import EventBatch, Image, event_words
from a2of_stream.timesync.silent_steps import silent_steps

MAX_CELLS = 24_000
TILES_A_SIDE = 4
TILES = TILES_A_SIDE**2
EVENTS_PER_INTERVAL = 80_000  # above this, only some pixels are listened to: the rest would add only work
MAX_KEPT_EVENTS = 4_000_000
MIN_EVENTS = 50  # between two frames; fewer tell nothing
_LOG_BRIGHTNESS = np.log1p(np.arange(256, dtype=np.float32) / 10)  # the 10 keeps dark noise small
_ALL_RANKS = 64
_TIME_SHIFT = 17  # a step is one integer, so that sorting is fast: its time, then its cell, then a bit for ON

Times = NDArray[np.int64]
OnSensor = Callable[[Image], Image]


class View:
    """A frame as the event sensor would see it. The work waits until it is needed."""

    def __init__(self, image: Image, on_sensor: OnSensor | None = None) -> None:
        self.image, self._on_sensor = image, on_sensor

    @cached_property
    def cells(self) -> tuple[NDArray[np.float32], int]:
        """The mean log brightness of each cell, and a cell's side in pixels."""
        grey = (
            self.image if self.image.ndim == 2 else np.asarray(cv2.cvtColor(self.image, cv2.COLOR_RGB2GRAY), np.uint8)
        )
        grey = self._on_sensor(grey) if self._on_sensor else grey
        side = min(math.ceil(math.sqrt(grey.size / MAX_CELLS)), *grey.shape)
        rows, columns = grey.shape[0] // side, grey.shape[1] // side
        brightness = cv2.LUT(grey[: rows * side, : columns * side], _LOG_BRIGHTNESS)
        return np.asarray(cv2.resize(brightness, (columns, rows), interpolation=cv2.INTER_AREA)), side


class Part(NamedTuple):
    until_us: int
    words: NDArray[np.int64]
    ranks: int  # it holds the pixels whose rank is below this


class EventHistory:
    """The recent events, thinned to a rate that is cheap to keep."""

    def __init__(self) -> None:
        self.interval_us = 10_000.0  # between frames
        self._parts: deque[Part] = deque()
        self._count = self._until_us = 0
        self._per_interval = 0.0

    def add(self, batch: EventBatch) -> None:
        if not len(batch.events):
            return
        words = event_words(batch.events)
        fading = math.exp(-abs(batch.until_us - self._until_us) / self.interval_us)
        intervals = max((batch.until_us - int(words[0, 0])) / self.interval_us, 1)
        self._per_interval = self._per_interval * fading + len(words) / intervals
        ranks = max(_ALL_RANKS >> int(self._per_interval / EVENTS_PER_INTERVAL).bit_length(), 1)
        words = words if ranks == _ALL_RANKS else _thin(words, ranks)
        self._parts.append(Part(batch.until_us, words, ranks))
        self._count, self._until_us = self._count + len(words), batch.until_us

    def forget(self, before_us: float) -> None:
        parts = self._parts
        while parts and (parts[0].until_us < before_us or (self._count > MAX_KEPT_EVENTS and len(parts) > 1)):
            self._count -= len(parts.popleft().words)

    def between(self, start_us: float, end_us: float) -> list[Part]:
        """At least those events. The list stays as it is, so another thread may have it."""
        parts = []
        for part in self._parts:
            if part.until_us >= start_us:
                parts.append(part)
                if part.until_us > end_us:
                    break
        return parts


class Sums(NamedTuple):
    """Of products over each tile's cells, about the tile's mean, which flicker and automatic exposure shift."""

    both: NDArray[np.float64]  # (spans, tiles): change × events
    events: NDArray[np.float64]  # (spans, tiles): events²
    change: NDArray[np.float64]  # (tiles,): change²

    def correlations(self) -> NDArray[np.float64]:
        return self.both.sum(1) / np.sqrt(self.events.sum(1) * self.change.sum() + 1e-9)

    def gains(self) -> NDArray[np.float64]:
        """The change that an event stands for."""
        return self.both.sum(1) / (self.events.sum(1) + 1e-9)

    def misfits(self, gain: float) -> NDArray[np.float64]:
        """What each span leaves unexplained, if an event stands for a change of `gain`."""
        return self.change.sum() - 2 * gain * self.both.sum(1) + gain**2 * self.events.sum(1)


class Matcher:
    """Some events, ready to be compared with frames on the grid of `view`. For `without_lag`, see `silent_steps`."""

    def __init__(self, parts: list[Part], view: View, without_lag: bool = False) -> None:
        brightness, side = view.cells
        rows, columns = brightness.shape
        ranks = min((part.ranks for part in parts), default=_ALL_RANKS)
        thinned = [part.words if part.ranks == ranks else _thin(part.words, ranks) for part in parts]
        words = np.concatenate([np.empty((0, 2), np.int64), *thinned])
        if without_lag:
            words = np.concatenate([words, silent_steps(words, rows * side, columns * side)])
        self._origin_us = parts[0].until_us if parts else 0
        steps, activity = np.empty(len(words), np.int64), np.zeros((rows, columns), np.int32)
        self._steps = steps[: _locate(words, self._origin_us, side, steps, activity)]
        self._steps.sort()
        busy = activity[activity > 0]
        hot = activity > (5 * np.partition(busy, rank := len(busy) * 99 // 100)[rank] if len(busy) else 0)
        tile_rows, tile_columns = (np.arange(count) * TILES_A_SIDE // count for count in (rows, columns))
        self._tiles = np.where(hot, TILES, np.add.outer(tile_rows * TILES_A_SIDE, tile_columns)).reshape(-1)
        self._weight = _ALL_RANKS / ranks

    def compare(self, first: View, second: View, starts_us: Times, ends_us: Times) -> Sums | None:
        """For the spans (start, end], which must not move back. None if there are too few events."""
        bounds = self._steps.searchsorted((np.array([starts_us, ends_us]) - self._origin_us + 1) << _TIME_SHIFT)
        if (bounds[1] - bounds[0]).max() < MIN_EVENTS:
            return None
        before, after = first.cells[0].reshape(-1), second.cells[0].reshape(-1)
        # One more tile takes the hot pixels and what the camera does not see, and is thrown away.
        tiles, change = np.where(before + after > 0, self._tiles, TILES), after - before
        growth = np.zeros((len(starts_us), TILES + 1, 3))
        _slide(change, tiles, self._steps, bounds, np.zeros_like(change), growth)
        products, squares, total = growth[:, :TILES].cumsum(0).transpose(2, 0, 1)
        size, change_total, change_squares = (np.bincount(tiles, x, TILES)[:TILES] for x in (None, change, change**2))
        size = size.clip(min=1)
        return Sums(
            (products - total * change_total / size) * self._weight,
            (squares - total**2 / size).clip(min=0) * self._weight**2,
            (change_squares - change_total**2 / size).clip(min=0),
        )


def best_end(events: list[Part], sure: list[tuple[int, View]], view: View, candidates_us: list[int]) -> int | None:
    """Which of some rising times is that of `view`, given two or more frames before it. None unless that is plain.

    In slow motion a longer span gives the same pattern, only stronger, so the sure frames must set the scale.
    """
    matcher, (last_us, last) = Matcher(events, view), sure[-1]
    sums = matcher.compare(last, view, np.full(len(candidates_us), last_us), np.array(candidates_us))

    def known_over(span_us: float) -> Sums | None:
        start_us, start = min(sure[:-1], key=lambda frame: abs(last_us - frame[0] - span_us))
        known = matcher.compare(start, last, np.array([start_us]), np.array([last_us]))
        return known if known and known.correlations()[0] >= 0.5 else None

    if sums is None or (known := known_over(0)) is None:
        return None
    best = _plainly_best(known, sums) if known.correlations()[0] >= 0.6 else None
    if best is not None and _at_scale(known, sums, 0.7, 1.3)[best]:
        return candidates_us[best]
    # Scale alone can tell one interval from two, and two from three. A sensor misses more of a smaller change, so
    # the latter takes a known span of the same length.
    one_us, two_us = (t_us - last_us for t_us in candidates_us[:2])
    if one_us > 0.55 * two_us:
        return None
    if _at_scale(known, sums, 0.8, 1.3).nonzero()[0].tolist() == [0]:
        return candidates_us[0]
    has_two = any(abs(last_us - t_us - two_us) < one_us / 4 for t_us, _ in sure)
    if has_two and _explained(known, sums)[0] < 0.7 and (known := known_over(two_us)):
        return candidates_us[1] if _at_scale(known, sums, 0.9, 1.2).nonzero()[0].tolist() == [1] else None
    return None


def _explained(known: Sums, sums: Sums) -> NDArray[np.float64]:
    """How much of the change each span has the events for, where that of the known pair is 1."""
    return sums.both.sum(1) / (sums.change.sum() + 1e-9) * known.change.sum() / known.both.sum()


def _at_scale(known: Sums, sums: Sums, least: float, most: float) -> NDArray[np.bool_]:
    """Noise in the frames misleads `_explained`, and noise in the events the gain, so both must be near 1."""
    explained, gains = _explained(known, sums), sums.gains() / known.gains()
    alike = sums.correlations() > 0.75 * known.correlations()
    return alike & (explained > least) & (explained < most) & (gains > 0.7) & (gains < most)


def _plainly_best(known: Sums, sums: Sums) -> int | None:
    """The span that fits best at both ends of the doubt about what an event stands for."""
    gains = math.sqrt(known.change.sum() / known.events.sum()), known.change.sum() / known.both.sum()
    best = int(sums.misfits(gains[0]).argmin())
    plain = all(np.delete(misfits, best).min() >= 1.2 * misfits[best] for misfits in map(sums.misfits, gains))
    return best if plain else None


def warm_up() -> None:
    """Load or compile the kernels now, and not in the middle of a stream."""
    view, words = View(np.ones((8, 8), np.uint8)), np.zeros((MIN_EVENTS, 2), np.int64)
    matcher = Matcher([Part(0, words, 1), Part(0, words, 2)], view, without_lag=True)
    matcher.compare(view, view, np.array([-1]), np.array([1]))


def _thin(words: NDArray[np.int64], ranks: int) -> NDArray[np.int64]:
    kept = np.empty((len(words) + 1, 2), np.int64)
    return kept[: _keep_listened_to(words, ranks, kept)].copy()


# The kernels fill arrays that they are given, which keeps them quick to compile.


@kernel
def _keep_listened_to(words: NDArray[np.int64], ranks: int, kept: NDArray[np.int64]) -> int:
    """Ranks follow a low-discrepancy pattern. A regular one would favour one side of each cell, and so one time."""
    count = 0
    for index in range(len(words)):
        address = words[index, 1]
        kept[count, 0], kept[count, 1] = words[index, 0], address
        count += (((address & 0xFFFF) * 49471 + ((address >> 16) & 0xFFFF) * 37345) >> 10) % _ALL_RANKS < ranks
    return count


@kernel
def _locate(
    words: NDArray[np.int64], origin_us: int, side: int, steps: NDArray[np.int64], activity: NDArray[np.int32]
) -> int:
    """Writes the events as steps, counts them in their cells, and returns how many lie on the grid."""
    (rows, columns), count = activity.shape, 0
    for index in range(len(words)):
        address = words[index, 1]
        column, row = (address & 0xFFFF) // side, ((address >> 16) & 0xFFFF) // side
        if column < columns and row < rows:
            cell = row * columns + column
            steps[count] = ((words[index, 0] - origin_us) << _TIME_SHIFT) | (cell << 1) | ((address >> 32) & 1)
            activity[row, column] += 1
            count += 1
    return count


@kernel
def _slide(
    change: NDArray[np.float32],
    tiles: NDArray[np.int64],
    steps: NDArray[np.int64],
    bounds: NDArray[np.int64],
    level: NDArray[np.float32],
    growth: NDArray[np.float64],
) -> None:
    """How each tile's sums of events × change, events² and events grow as events leave and enter from span to span."""
    for span in range(bounds.shape[1]):
        for entering in (1, 0):
            for index in range(bounds[entering, span - 1] if span else bounds[0, 0], bounds[entering, span]):
                cell = (steps[index] & ((1 << _TIME_SHIFT) - 1)) >> 1
                step, tile = 1.0 if steps[index] & 1 == entering else -1.0, tiles[cell]
                growth[span, tile, 0] += step * change[cell]
                growth[span, tile, 1] += step * (2 * level[cell] + step)
                growth[span, tile, 2] += step
                level[cell] += step
