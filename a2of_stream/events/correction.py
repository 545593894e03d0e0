"""What is put right in a pair's events as they become tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

BLOCK_PX = 8
MOST_BURSTS, MOST_HOT_PIXELS = 16, 256
NOWHERE_PX = -(1 << 16)  # a shift or an origin from which no events come

# (rows, columns, 2): x and y for each block of 8×8 pixels.
Shifts = NDArray[np.int32]
Origins = NDArray[np.int32]


class FalseEvents(NamedTuple):
    bursts_us: Sequence[int] = ()  # the rising edges of the spans (start, end] to leave out
    hot_pixels: Sequence[int] = ()  # rising addresses, x | y << 16, on the sensor

    def __bool__(self) -> bool:
        return bool(self.bursts_us or self.hot_pixels)


class Correction(NamedTuple):
    latency_us: int = 0
    false_events: FalseEvents = FalseEvents()
    shifts: Shifts | None = None  # from each block of the frame to where its events lie
    use_events: bool = True

    def sources(self, origins: Origins) -> Origins:
        """Where the events lie for blocks that show the frame at `origins`."""
        if self.shifts is None:
            return origins
        column, row = np.moveaxis(origins // BLOCK_PX, 2, 0)
        rows, columns, _ = self.shifts.shape
        return origins + self.shifts[row.clip(0, rows - 1), column.clip(0, columns - 1)]


NO_CORRECTION = Correction()


def block_origins(rows: int, columns: int) -> Origins:
    return np.moveaxis(np.indices((rows, columns), np.int32)[::-1], 0, 2) * BLOCK_PX
