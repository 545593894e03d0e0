"""Compares the change in log brightness between two frames with the events of a span of time.

The events of the right span add up to that change. Both are averaged over small cells of pixels, and each of a few
tiles gives sums of its own, so that their scatter tells how far to trust the whole.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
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
HOT_RATIO = 5  # a cell with this many times the 99th percentile of events has a hot pixel
TINY = 1e-9
_LOG_BRIGHTNESS = np.log1p(np.arange(256, dtype=np.float32) / 10)  # the 10 keeps dark noise small
_ALL_RANKS = 64
_RANK_PER_X, _RANK_PER_Y = 49471, 37345  # the R2 sequence, in 65,536ths
_NO_TILE = TILES  # one more, whose sums are thrown away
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
        grey = self.image
        if grey.ndim == 3:
            grey = np.asarray(cv2.cvtColor(grey, cv2.COLOR_RGB2GRAY), np.uint8)
        if self._on_sensor:
            grey = self._on_sensor(grey)
        side = min(math.ceil(math.sqrt(grey.size / MAX_CELLS)), *grey.shape)
        rows, columns = grey.shape[0] // side, grey.shape[1] // side
        brightness = cv2.LUT(grey[: rows * side, : columns * side], _LOG_BRIGHTNESS)
        return np.asarray(cv2.resize(brightness, (columns, rows), interpolation=cv2.INTER_AREA)), side


class TimedView(NamedTuple):
    t_us: int
    view: View


class Part(NamedTuple):
    until_us: int
    words: NDArray[np.int64]
    ranks: int  # it holds the pixels whose rank is below this

    @property
    def stride(self) -> int:
        return _ALL_RANKS // self.ranks


def thinned_part(until_us: int, words: NDArray[np.int64], excess: float) -> Part:
    """With few enough pixels for events that are `excess` times too many."""
    ranks = max(_ALL_RANKS >> int(excess).bit_length(), 1)
    return Part(until_us, words if ranks == _ALL_RANKS else _thin(words, ranks), ranks)


def thinned_parts(batches: Sequence[NDArray[np.int64]], most_events: int) -> list[Part]:
    """All with the same pixels. No batch is empty."""
    excess = sum(map(len, batches)) / most_events
    return [thinned_part(int(words[-1, 0]), words, excess) for words in batches]


class EventHistory:
    """The recent events, thinned to a rate that is cheap to keep."""

    def __init__(self) -> None:
        self.interval_us = 10_000.0  # between frames; its owner keeps it up to date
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
        self._parts.append(part := thinned_part(batch.until_us, words, self._per_interval / EVENTS_PER_INTERVAL))
        self._count, self._until_us = self._count + len(part.words), batch.until_us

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

    cross: NDArray[np.float64]  # (spans, tiles): change × events
    event_energy: NDArray[np.float64]  # (spans, tiles): events²
    change_energy: NDArray[np.float64]  # (tiles,): change²

    def correlations(self) -> NDArray[np.float64]:
        return self.cross.sum(1) / np.sqrt(self.event_energy.sum(1) * self.change_energy.sum() + TINY)

    def gains(self) -> NDArray[np.float64]:
        """The change that an event stands for, by least squares."""
        return self.cross.sum(1) / (self.event_energy.sum(1) + TINY)

    def residuals(self, gain: float) -> NDArray[np.float64]:
        """Σ (change − gain × events)²"""
        return self.change_energy.sum() - 2 * gain * self.cross.sum(1) + gain**2 * self.event_energy.sum(1)


class Matcher:
    """Some events, ready to be compared with frames on the grid of `view`."""

    def __init__(self, parts: list[Part], view: View, with_silent_steps: bool = False) -> None:
        brightness, side = view.cells
        rows, columns = brightness.shape
        ranks = min((part.ranks for part in parts), default=_ALL_RANKS)
        thinned = [part.words if part.ranks == ranks else _thin(part.words, ranks) for part in parts]
        words = np.concatenate([np.empty((0, 2), np.int64), *thinned])
        if with_silent_steps:
            words = np.concatenate([words, silent_steps(words, rows * side, columns * side)])
        self._weight = _ALL_RANKS / ranks
        self._origin_us = parts[0].until_us if parts else 0
        steps, activity = np.empty(len(words), np.int64), np.zeros((rows, columns), np.int32)
        self._steps = steps[: _locate(words, self._origin_us, side, steps, activity)]
        self._steps.sort()
        tile_rows, tile_columns = (np.arange(count) * TILES_A_SIDE // count for count in (rows, columns))
        tiles = np.add.outer(tile_rows * TILES_A_SIDE, tile_columns)
        self._tiles = np.where(_is_hot(activity), _NO_TILE, tiles).reshape(-1)

    def compare(self, first: View, second: View, starts_us: Times, ends_us: Times) -> Sums | None:
        """For the spans (start, end], which must not move back. None if there are too few events."""
        bounds = self._steps.searchsorted((np.array([starts_us, ends_us]) - self._origin_us + 1) << _TIME_SHIFT)
        if (bounds[1] - bounds[0]).max() < MIN_EVENTS:
            return None
        before, after = first.cells[0].reshape(-1), second.cells[0].reshape(-1)
        change = after - before
        tiles = np.where(before + after > 0, self._tiles, _NO_TILE)  # black is what the camera does not see
        growth = np.zeros((len(starts_us), TILES + 1, 3))
        _slide(change, tiles, self._steps, bounds, np.zeros_like(change), growth)
        cross, event_energy, event_sum = growth[:, :TILES].cumsum(0).transpose(2, 0, 1)
        cells, change_sum, change_energy = (np.bincount(tiles, x, TILES)[:TILES] for x in (None, change, change**2))
        cells = cells.clip(min=1)
        return Sums(
            (cross - event_sum * change_sum / cells) * self._weight,
            (event_energy - event_sum**2 / cells).clip(min=0) * self._weight**2,
            (change_energy - change_sum**2 / cells).clip(min=0),
        )


def warm_up() -> None:
    """Load or compile the kernels now, and not in the middle of a stream."""
    view, words = View(np.ones((8, 8), np.uint8)), np.zeros((MIN_EVENTS, 2), np.int64)
    matcher = Matcher([Part(0, words, 1), Part(0, words, 2)], view, with_silent_steps=True)
    matcher.compare(view, view, np.array([-1]), np.array([1]))


def _is_hot(activity: NDArray[np.int32]) -> NDArray[np.bool_]:
    counts = activity[activity > 0]
    if not len(counts):
        return activity > 0
    rank = len(counts) * 99 // 100
    return activity > HOT_RATIO * np.partition(counts, rank)[rank]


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
        x, y = address & 0xFFFF, (address >> 16) & 0xFFFF
        rank = ((x * _RANK_PER_X + y * _RANK_PER_Y) >> 10) % _ALL_RANKS
        count += rank < ranks  # without a branch, which could not be predicted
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
            first = bounds[entering, span - 1] if span else bounds[0, 0]
            for index in range(first, bounds[entering, span]):
                cell = (steps[index] & ((1 << _TIME_SHIFT) - 1)) >> 1
                step = 1.0 if steps[index] & 1 == entering else -1.0
                tile = tiles[cell]
                growth[span, tile, 0] += step * change[cell]
                growth[span, tile, 1] += step * (2 * level[cell] + step)
                growth[span, tile, 2] += step
                level[cell] += step
