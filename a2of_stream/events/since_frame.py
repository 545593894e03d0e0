"""The events since the last captured frame: where they show change, and how the pair before says to correct them."""

import cv2
import numpy as np

from a2of_stream.events.activity import BLIND_MARGIN_BLOCKS, MARGIN_BLOCKS, Blocks, busy_blocks, dilated
from a2of_stream.events.analysis import Analyser, Analysis
from a2of_stream.events.correction import MOST_BURSTS, NOWHERE_PX, Correction, Shifts
from a2of_stream.events.false_events import without_false_events

MOST_TICK_EVENTS = 20_000  # that are looked at
SPREAD_BLOCKS = 13  # the side of the square over which a block's parallax is taken to hold, as its thing moves on
BURST_JITTER_US = 100


class SinceFrame:
    """`past` is the analysis of the pair that ends at `frame_us` and lasts `interval_us`, if there is one."""

    def __init__(
        self, analyser: Analyser, past: Analysis | None, frame_us: int, interval_us: int, latency_us: int
    ) -> None:
        self._analyser, self._frame_us, self._interval_us = analyser, frame_us, interval_us
        self._counts = np.zeros(analyser.grid.block_shape, np.float32)
        self._past_changed = past.changed if past else np.zeros(self._counts.shape, np.uint8)
        self._correction = past.correction if past else Correction(latency_us)
        if past and past.correction.shifts is not None:
            self._correction = past.correction._replace(shifts=_spread(past.correction.shifts, past.changed))
        self._counted_us = frame_us + self._correction.latency_us

    def correction(self, t_us: int) -> Correction:
        """The shutter's bursts come again in each interval."""
        false_events = self._correction.false_events
        if not false_events.bursts_us:
            return self._correction
        spans_us = np.add(np.reshape(false_events.bursts_us, (-1, 2)), (-BURST_JITTER_US, BURST_JITTER_US))
        laps = np.arange(min((t_us - self._frame_us) // self._interval_us + 2, MOST_BURSTS))
        edges_us = np.maximum.accumulate((spans_us.ravel() + laps[:, None] * self._interval_us).ravel())
        return self._correction._replace(
            false_events=false_events._replace(bursts_us=edges_us[: 2 * MOST_BURSTS].tolist())
        )

    def changed(self, t_us: int, has_events: bool) -> Blocks:
        """In the past pair or since. The times must not fall."""
        if not (has_events and self._correction.use_events):
            return dilated(self._past_changed, BLIND_MARGIN_BLOCKS)
        words = self._analyser.events.sample(self._counted_us, t_us, MOST_TICK_EVENTS).words
        self._counted_us, false_events = max(t_us, self._counted_us), self.correction(t_us).false_events
        for part in without_false_events([words], false_events) if false_events else [words]:
            self._analyser.grid.count_blocks(part, self._counts)
        busy = busy_blocks(self._counts, max((t_us - self._frame_us) / self._interval_us, 1))
        if (shifts := self._correction.shifts) is not None:
            busy &= shifts[..., 0] != NOWHERE_PX
        return self._past_changed | dilated(busy, MARGIN_BLOCKS + (shifts is not None))


def _spread(shifts: Shifts, changed: Blocks) -> Shifts:
    muted = shifts[..., 0] == NOWHERE_PX
    known = changed.view(bool) & ~muted
    weighted = np.dstack([shifts, np.ones_like(changed)]).astype(np.float32) * known[..., None]
    sums = np.asarray(cv2.blur(weighted, (SPREAD_BLOCKS, SPREAD_BLOCKS)))
    nearby = (sums[..., :2] / (sums[..., 2:] + 1e-6)).round().astype(np.int32)
    return np.where((known | muted)[..., None], shifts, nearby)
