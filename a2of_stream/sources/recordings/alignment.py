"""Whether the events agree with the frames. Summed over a pair, they should follow its change in log brightness."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from a2of_stream.records import EventBatch, Frame
from a2of_stream.sources.recordings.contents import Array

REACH_PAIRS = 4  # how far the search goes, either way
STEPS_PER_PAIR = 12
CELLS = 96  # along the longer side


class Alignment(NamedTuple):
    correlation: float  # as the times stand
    best_correlation: float
    best_offset_us: int  # to add to the frames' times
    inverted_correlation: float  # the best with ON and OFF swapped
    interval_us: int

    @property
    def is_off(self) -> bool:
        return self.best_correlation > 0.25 and self.correlation < 0.88 * self.best_correlation

    def advice(self, offset_us: int) -> str:
        """`offset_us` is what has been added to the frames' times already."""
        return (
            f"the frames' times seem to be off by {self.best_offset_us / 1e3:+.1f} ms: with --time-offset-us "
            f"{offset_us + self.best_offset_us} the events agree with them at {self.best_correlation:.2f}, "
            f"against {self.correlation:.2f}"
        )


def measure_alignment(
    frames: Iterable[Frame], batches: Iterable[EventBatch], size: tuple[int, int]
) -> Alignment | None:
    """For a few frames, and events on the same grid. None unless there is change in both."""
    cell = -(-max(size) // CELLS)
    small = {frame.t_us: _log_brightness(frame.image, cell) for frame in frames}
    if len(small) < 3:
        return None
    times_us, brightness = list(small), np.array(list(small.values()))
    interval_us = (times_us[-1] - times_us[0]) // (len(times_us) - 1)
    step_us, reach = max(1, interval_us // STEPS_PER_PAIR), REACH_PAIRS * STEPS_PER_PAIR
    places = np.array([round((t_us - times_us[0]) / step_us) + reach for t_us in times_us])
    sums = _running_sums(batches, times_us[0] - reach * step_us, step_us, places[-1] + reach + 1, cell, brightness[0])
    changes = _compressed(np.diff(brightness, axis=0))
    scores = np.zeros(2 * reach + 1)
    for shift in range(-reach, reach + 1):
        summed = _compressed(np.diff(sums.take(places + shift, 0), axis=0))
        if norm := np.linalg.norm(summed) * np.linalg.norm(changes):
            scores[shift + reach] = np.vdot(summed, changes) / norm
    if not scores.any():
        return None
    best_us = (int(scores.argmax()) - reach) * step_us
    return Alignment(float(scores[reach]), float(scores.max()), best_us, float(-scores.min()), interval_us)


def _compressed(values: Array) -> Array:
    """Or else a flickering lamp or a hot pixel would outweigh the scene."""
    return np.sign(values) * np.sqrt(np.abs(values))


def _log_brightness(image: Array, cell: int) -> Array:
    import cv2

    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image
    padded = np.pad(grey, [(0, -side % cell) for side in grey.shape])
    levels = cv2.LUT(padded, np.log(np.arange(256, dtype=np.float32) + 8))  # the offset keeps dark noise down
    return cv2.resize(levels, None, fx=1 / cell, fy=1 / cell, interpolation=cv2.INTER_AREA)


def _running_sums(
    batches: Iterable[EventBatch], start_us: int, step_us: int, steps: int, cell: int, like: Array
) -> Array:
    """For each step of time and each cell, the ON events less the OFF events up to then."""
    sums = np.zeros((steps, *like.shape), np.float32)
    for batch in batches:
        step = -((start_us - batch.events["t_us"]) // step_us)
        inside = (step >= 0) & (step < steps)
        x, y, on = (batch.events[name][inside] for name in ("x", "y", "on"))
        cells = (step[inside] * like.shape[0] + y // cell) * like.shape[1] + x // cell
        np.add.at(sums.reshape(-1), cells, on.astype(np.float32) * 2 - 1)
        if batch.until_us > start_us + steps * step_us:
            break
    return sums.cumsum(0)
