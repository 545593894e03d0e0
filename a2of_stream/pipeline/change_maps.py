"""Coarse maps of what changed in a pair, as its frames show it and as its events do. They should be alike."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.common.jit import kernel
from a2of_stream.geometry.calibration import pixel_centres
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.packets import EventBatch, Image, event_words, no_events, within

MOST_CELLS = 4800
SAMPLES_A_SIDE = 4  # pixels of a cell that are looked at
MOST_EVENTS = 50_000  # of a pair that are looked at
CLEAR_CHANGE = 0.15  # in log intensity, over a whole cell
LEAST_CHANGED_CELLS = 4
_LOG_INTENSITY = np.log1p(np.arange(256, dtype=np.float32) / 10)  # the 10 keeps dark noise small

Map = NDArray[np.float32]


class ChangeMaps:
    """Cells lie on the output's grid."""

    def __init__(self, geometry: Geometry) -> None:
        height, width, _ = geometry.output_format
        side = max(math.sqrt(height * width / MOST_CELLS), 1)
        self.size = rows, columns = max(round(height / side), 1), max(round(width / side), 1)
        self._samples = min(SAMPLES_A_SIDE * columns, width), min(SAMPLES_A_SIDE * rows, height)
        event_map = geometry.event_map
        points = pixel_centres((height, width)) if event_map is None else event_map.to_output
        x, y = np.moveaxis((points + 0.5) * [columns / width, rows / height], -1, 0).astype(np.int32)
        self._cells = np.where(within(points, (height, width)), y * columns + x, -1).astype(np.int32)
        self._pixels = np.bincount(self._cells[self._cells >= 0], minlength=rows * columns).reshape(self.size)
        self._sign = -1 if event_map is not None and event_map.inverted else 1
        self.event_change([EventBatch(no_events(), 1)], 0, 1)  # compiles the kernels now, and not in a live pair

    def log_intensity(self, image: Image) -> Map:
        sparse = cv2.resize(image, self._samples, interpolation=cv2.INTER_NEAREST)
        grey = sparse if sparse.ndim == 2 else cv2.cvtColor(sparse, cv2.COLOR_RGB2GRAY)
        return np.asarray(cv2.resize(cv2.LUT(grey, _LOG_INTENSITY), self.size[::-1], interpolation=cv2.INTER_AREA))

    def frame_change(self, before: Map, after: Map) -> Map | None:
        """0 where it is not clear, or the sensor does not see. None if too little is left to compare."""
        change = after - before
        change -= np.median(change[::2, ::2])  # automatic exposure
        change[(np.abs(change) < CLEAR_CHANGE) | (self._pixels == 0)] = 0
        return change if np.count_nonzero(change) >= LEAST_CHANGED_CELLS else None

    def count(self, batches: Sequence[EventBatch], t0_us: int, t1_us: int) -> int:
        return sum(map(len, _between(batches, t0_us, t1_us)))

    def event_change(self, batches: Sequence[EventBatch], t0_us: int, t1_us: int) -> Map:
        """In proportion to ON less OFF events a pixel in (t0, t1]."""
        parts = _between(batches, t0_us, t1_us)
        count, sums, skip = sum(map(len, parts)), np.zeros(self.size, np.float32), 0
        stride = count // MOST_EVENTS + 1
        for words in parts:
            _add_signs(words, skip, stride, self._cells, sums.reshape(-1))
            skip = (skip - len(words)) % stride
        return (sums * self._sign / np.maximum(self._pixels, 1)).astype(np.float32)


def correlation(frame_change: Map, event_change: Map) -> float:
    """Where the frames changed. Both are compressed, so that neither a lamp nor a hot pixel decides it."""
    changed = frame_change != 0
    frames, events = (np.sign(x[changed]) * np.sqrt(np.abs(x[changed])) for x in (frame_change, event_change))
    return float((frames * events).sum() / (math.sqrt((frames * frames).sum() * (events * events).sum()) + 1e-9))


def _between(batches: Sequence[EventBatch], t0_us: int, t1_us: int) -> list[NDArray[np.int64]]:
    parts = (event_words(batch.events) for batch in batches if batch.until_us > t0_us)
    return [words[_first_after(words, t0_us) : _first_after(words, t1_us)] for words in parts]


@kernel
def _first_after(words: NDArray[np.int64], t_us: int) -> int:
    """NumPy's search would first copy the column."""
    low, high = 0, len(words)
    while low < high:
        middle = (low + high) // 2
        if words[middle, 0] <= t_us:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _add_signs(words: NDArray[np.int64], first: int, stride: int, cells: NDArray[np.int32], sums: Map) -> None:
    for index in range(first, len(words), stride):
        address = words[index, 1]
        x, y = address & 0xFFFF, (address >> 16) & 0xFFFF
        if y < cells.shape[0] and x < cells.shape[1] and cells[y, x] >= 0:
            sums[cells[y, x]] += 1 if (address >> 32) & 0xFF else -1
