"""Finds a pair's parallax, without taking the lag of the sensor's hysteresis for a shift along the motion."""

from collections import deque

import numpy as np

from a2of_stream.events.correction import Shifts
from a2of_stream.events.maps import CellGrid, Map
from a2of_stream.events.recent import RecentEvents, Sample
from a2of_stream.events.registration import register
from a2of_stream.timesync.matching import thinned_parts
from a2of_stream.timesync.silent_steps import silent_steps

MOST_HISTORY_US = 40_000  # before the pair, which tells which way each pixel was going
ALIGNED_PAIRS, MOST_SKIPPED_PAIRS, MOST_CORRELATION_LOSS = 3, 7, 0.02


class ParallaxSearch:
    """With `may_skip`, as for one sensor's frames and events, it searches seldom once they have proved aligned."""

    def __init__(self, grid: CellGrid, most_events: int, may_skip: bool) -> None:
        self._grid, self._most_events, self._may_skip = grid, most_events, may_skip
        self._aligned = deque[float](maxlen=ALIGNED_PAIRS)  # the correlations of the latest pairs, while all were so
        self._skipped = 0

    def restart(self) -> None:
        self._aligned.clear()

    def find(
        self, change: Map, signed: Map, correlation: float | None, events: RecentEvents, span_us: tuple[int, int]
    ) -> Shifts | None:
        """`correlation` is that of the two maps, if the frames changed enough to tell."""
        if self._is_still_aligned(correlation):
            self._skipped += 1
            return None
        shifts, self._skipped = find_parallax(change, signed, self._grid, events, span_us, self._most_events), 0
        if shifts is not None:
            self._aligned.clear()
        elif correlation is not None:
            self._aligned.append(correlation)
        return shifts

    def _is_still_aligned(self, correlation: float | None) -> bool:
        if not self._may_skip or len(self._aligned) < ALIGNED_PAIRS or self._skipped >= MOST_SKIPPED_PAIRS:
            return False
        return correlation is not None and correlation > min(self._aligned) - MOST_CORRELATION_LOSS


def find_parallax(
    change: Map, signed: Map, grid: CellGrid, events: RecentEvents, span_us: tuple[int, int], most_events: int
) -> Shifts | None:
    """`signed` is the map of the span's events. None if they are aligned, which is told without the silent steps."""
    if register(change, signed, grid.cell_px) is None:
        return None
    start_us, end_us = span_us
    parts = thinned_parts(
        events.between(start_us - min((end_us - start_us) // 2, MOST_HISTORY_US), end_us), most_events
    )
    steps = silent_steps(np.concatenate([part.words for part in parts]), *grid.cells.shape)
    silent, _ = grid.event_maps(Sample(steps[steps[:, 0] > start_us], parts[0].stride), last_twice=False)
    return register(change, signed + silent, grid.cell_px)
