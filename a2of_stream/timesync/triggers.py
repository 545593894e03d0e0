"""The latest exposures on a live trigger wire."""

from bisect import bisect_left
from statistics import median

import numpy as np

from a2of_stream.common.trigger_edges import (
    RINGING_US,
    Flags,
    Times,
    pulse_middles,
    with_lost_pulses,
    without_echoes,
    without_ringing,
)
from a2of_stream.packets import Trigger

KEPT_EDGES = 2048
PERIOD_EDGES, EDGES_PER_FIT = 48, 8  # the period is the median over so many, and is taken anew this often
MAX_LEAD_US = 1_000_000  # of an edge over the events; one beyond it would hold up all that follow
MAX_LOST = 4  # pulses in a row that are filled in; after more, the wire counts as silent
MAX_ECHO_SHARE = 0.25  # of the upper quartile of the gaps between edges: a shorter gap is an echo's

# In frame periods.
MIN_GAP = 0.75  # between edges of one polarity
MAX_GAP_ERROR = 0.15  # of a gap that is filled
MAX_WIDTH_ERROR = 0.1  # of a pulse that spans the exposure
OVERDUE = 0.1


class Exposures:
    """Which edge starts an exposure is left open, since either end of the wire may invert the signal."""

    def __init__(self) -> None:
        self.until_us = 0  # how far the sensor's time has got
        self._times_us: list[int] = []
        self._rising: list[bool] = []
        self._period_us: float | None = None

    @property
    def period_us(self) -> float | None:
        """None unless edges are coming."""
        if self._period_us and self.until_us - self._times_us[-1] < (MAX_LOST + 1) * self._period_us:
            return self._period_us
        return None

    def see(self, edge: Trigger) -> None:
        times_us = self._times_us
        if (times_us and edge.t_us <= times_us[-1]) or edge.t_us >= self.until_us + MAX_LEAD_US:
            return
        times_us.append(edge.t_us)
        self._rising.append(edge.rising)
        if len(times_us) < PERIOD_EDGES or len(times_us) % EDGES_PER_FIT == 0:
            self._period_us = _usual_gap_us(*self._edges(-PERIOD_EDGES))
        if len(times_us) == 2 * KEPT_EDGES:
            del times_us[:KEPT_EDGES], self._rising[:KEPT_EDGES]

    def advance(self, until_us: int) -> None:
        self.until_us = until_us

    def possible_starts(self, exposure_us: int | None) -> list[bool]:
        """The polarities that can start an exposure of this length, if the camera tells it."""
        period_us = self.period_us
        if not (exposure_us and period_us):
            return [True, False]
        t_us, rising = self._clean_edges(self.until_us, period_us)
        widths_us = {start: pulse_middles(t_us, rising == start, period_us)[1] for start in (True, False)}
        if not all(widths_us.values()):
            return [True, False]
        fitting = [start for start in widths_us if abs(widths_us[start] - exposure_us) < MAX_WIDTH_ERROR * period_us]
        return fitting or [widths_us[True] < widths_us[False]]  # a short strobe marks the start

    def middles_us(self, starts_rising: bool, since_us: float, exposure_us: int | None) -> list[int]:
        """From before `since_us` on, with those whose edges were lost or are overdue."""
        if not (period_us := self.period_us):
            return []
        t_us, rising = self._clean_edges(since_us, period_us)
        if not len(t_us):
            return []
        marks_us, width_us = pulse_middles(t_us, rising == starts_rising, period_us)
        if len(marks_us):
            is_strobe = exposure_us and abs(width_us - exposure_us) >= MAX_WIDTH_ERROR * period_us
            to_middle_us = (exposure_us - width_us) // 2 if exposure_us and is_strobe else 0
        elif rising[-1] == starts_rising:
            marks_us, to_middle_us = t_us[rising == starts_rising], (exposure_us or 0) // 2
        else:  # only the ends show, and each exposure follows the last at once
            marks_us, to_middle_us = t_us[rising != starts_rising], -int(exposure_us or period_us) // 2
        marks = _gaps_filled(marks_us, period_us).tolist()
        overdue = int((self.until_us - marks[-1] - width_us / 2) / period_us - OVERDUE)
        marks += [round(marks[-1] + step * period_us) for step in range(1, overdue + 1)]
        return [mark_us + to_middle_us for mark_us in marks]

    def _edges(self, first: int) -> tuple[Times, Flags]:
        return without_ringing(np.array(self._times_us[first:], np.int64), np.array(self._rising[first:], bool))

    def _clean_edges(self, since_us: float, period_us: float) -> tuple[Times, Flags]:
        t_us, rising = self._edges(bisect_left(self._times_us, since_us - (MAX_LOST + 2) * period_us))
        settled = t_us.searchsorted(self.until_us - RINGING_US)
        return without_echoes(t_us[:settled], rising[:settled], MIN_GAP * period_us)


def _usual_gap_us(t_us: Times, rising: Flags) -> float | None:
    """The median between edges of one polarity, leaving out echoes."""
    gaps_us = sorted(gap_us for same in (rising, ~rising) for gap_us in np.diff(t_us[same]).tolist())
    if not gaps_us:
        return None
    upper_quartile_us = gaps_us[len(gaps_us) * 3 // 4]
    return median(gap_us for gap_us in gaps_us if gap_us >= MAX_ECHO_SHARE * upper_quartile_us)


def _gaps_filled(times_us: Times, period_us: float) -> Times:
    periods = (times_us[1:] - times_us[:-1]) / period_us
    steps = periods.round().astype(np.int64)
    if not (steps > 1).any():
        return times_us
    fillable = (steps > 1) & (steps <= MAX_LOST + 1) & (np.abs(periods - steps) < MAX_GAP_ERROR)
    return with_lost_pulses(times_us, np.append(0, np.where(fillable, steps, 1).cumsum()))
