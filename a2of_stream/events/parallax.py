"""Finds a pair's parallax, without taking the lag of the sensor's hysteresis for a shift along the motion."""

import numpy as np

from a2of_stream.events.correction import Shifts
from a2of_stream.events.maps import CellGrid, Map
from a2of_stream.events.recent import RecentEvents, Sample
from a2of_stream.events.registration import register
from a2of_stream.timesync.matching import thinned_part
from a2of_stream.timesync.silent_steps import silent_steps

MOST_HISTORY_US = 40_000  # before the pair, which tells which way each pixel was going


def find_parallax(
    change: Map, signed: Map, grid: CellGrid, events: RecentEvents, span_us: tuple[int, int], most_events: int
) -> Shifts | None:
    """`signed` is the map of the span's events. None if they are aligned, which is told without the silent steps."""
    if register(change, signed, grid.cell_px) is None:
        return None
    start_us, end_us = span_us
    batches = events.between(start_us - min((end_us - start_us) // 2, MOST_HISTORY_US), end_us)
    excess = sum(map(len, batches)) / most_events
    parts = [thinned_part(end_us, words, excess) for words in batches]
    steps = silent_steps(np.concatenate([part.words for part in parts]), *grid.cells.shape)
    silent, _ = grid.event_maps(Sample(steps[steps[:, 0] > start_us], parts[0].stride), last_twice=False)
    return register(change, signed + silent, grid.cell_px)
