"""Whether the events agree with the frames. Summed over a pair, they should follow its change in log brightness."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from a2of_stream.sources.recordings.contents import Array
from a2of_stream.sources.recordings.recording import Recording

PAIRS = 24  # from the start of the recording
REACH_PAIRS = 4  # how far the search goes, either way
STEPS_PER_PAIR = 12
CELLS = 96  # along the longer side


class Alignment(NamedTuple):
    correlation: float  # as the times stand
    best_correlation: float
    best_offset_us: int  # to add to the frames' times
    inverted_correlation: float  # the best with ON and OFF swapped
    interval_us: int


def measure_alignment(recording: Recording) -> Alignment | None:
    """None unless frames and events have one size, and there is change in both."""
    if recording.frame_format is None or recording.sensor_size != recording.frame_format[:2]:
        return None
    cell = -(-max(recording.frame_format[:2]) // CELLS)
    frames = [(frame.t_us, _log_brightness(frame.image, cell)) for frame in islice(recording.frames(), PAIRS + 1)]
    if len(frames) < 3:
        return None
    times_us, brightness = (np.array(column) for column in zip(*frames))
    interval_us = int(times_us[-1] - times_us[0]) // (len(times_us) - 1)
    step_us, reach = max(1, interval_us // STEPS_PER_PAIR), REACH_PAIRS * STEPS_PER_PAIR
    places = ((times_us - times_us[0] + step_us // 2) // step_us + reach).astype(int)
    sums = _running_sums(recording, times_us[0] - reach * step_us, step_us, places[-1] + reach + 1, cell, brightness[0])
    changes = np.diff(brightness, axis=0)
    scores = np.zeros(2 * reach + 1)
    for shift in range(-reach, reach + 1):
        summed = np.diff(sums.take(places + shift, 0), axis=0)
        if norm := np.linalg.norm(summed) * np.linalg.norm(changes):
            scores[shift + reach] = np.vdot(summed, changes) / norm
    if not scores.any():
        return None
    best_us = (int(scores.argmax()) - reach) * step_us
    return Alignment(float(scores[reach]), float(scores.max()), best_us, float(-scores.min()), interval_us)


def _log_brightness(image: Array, cell: int) -> Array:
    import cv2

    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image
    levels = np.log(np.arange(256, dtype=np.float32) + 8)[grey]  # the offset keeps dark noise down
    return np.add.reduceat(np.add.reduceat(levels, range(0, len(grey), cell), 0), range(0, grey.shape[1], cell), 1)


def _running_sums(recording: Recording, start_us: int, step_us: int, steps: int, cell: int, like: Array) -> Array:
    """For each step of time and each cell, the ON events less the OFF events up to then."""
    sums = np.zeros((steps, *like.shape), np.float32)
    for batch in recording.events():
        step = -((start_us - batch.events["t_us"]) // step_us)
        inside = (step >= 0) & (step < steps)
        x, y, on = (batch.events[name][inside] for name in ("x", "y", "on"))
        cells = (step[inside] * like.shape[0] + y // cell) * like.shape[1] + x // cell
        np.add.at(sums.reshape(-1), cells, on.astype(np.float32) * 2 - 1)
        if batch.until_us > start_us + steps * step_us:
            break
    return sums.cumsum(0)
