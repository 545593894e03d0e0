"""Turns the edges on a trigger wire into the middles of exposures, though edges get lost or doubled."""

import math
from bisect import bisect_right
from collections import deque
from itertools import islice
from statistics import median

from a2of_stream.packets import Trigger

BOUNCE_US = 100  # edges this close together may be the ringing of one
KEPT_EDGES = 1024
MAX_LEAD_US = 1_000_000  # of an edge over the events; one beyond it would hold up all that follow
MAX_GUESSED = 4  # edges in a row that are filled in


class EdgeTrain:
    """The edges of one polarity, one for each frame."""

    def __init__(self) -> None:
        self._times_us: deque[int] = deque(maxlen=KEPT_EDGES)
        self._gaps_us: deque[int] = deque(maxlen=15)
        self._last_us: int | None = None
        self.period_us: float | None = None

    def see(self, t_us: int) -> None:
        if self._last_us is not None:
            self._gaps_us.append(t_us - self._last_us)
            gaps_us = sorted(self._gaps_us)
            self.period_us = median(gap for gap in gaps_us if gap >= gaps_us[len(gaps_us) * 3 // 4] / 4)
        self._last_us, times_us = t_us, self._times_us
        if self.period_us:
            periods = (t_us - times_us[-1]) / self.period_us
            if periods < 0.75:  # of two edges for one frame, the true one is that nearer to the beat
                due_us = times_us[-2] + self.period_us if len(times_us) > 1 else times_us[-1]
                times_us[-1] = min(times_us[-1], t_us, key=lambda edge_us: abs(edge_us - due_us))
                return
            if (steps := round(periods)) <= MAX_GUESSED + 1 and abs(periods - steps) < 0.15:
                last_us = times_us[-1]
                times_us.extend(last_us + (t_us - last_us) * step // steps for step in range(1, steps))
        times_us.append(t_us)

    def is_live(self, until_us: int) -> bool:
        return bool(self.period_us and until_us - self._times_us[-1] < (MAX_GUESSED + 1) * self.period_us)

    def times_us(self, until_us: int, count: int) -> list[int]:
        """The last `count`, and those that are overdue."""
        assert self.period_us
        overdue = range(1, int((until_us - self._times_us[-1]) / self.period_us - 0.1) + 1)
        latest_us = [*islice(reversed(self._times_us), count)][::-1]
        return [*latest_us, *(round(self._times_us[-1] + step * self.period_us) for step in overdue)]


class Exposures:
    """Which edge starts an exposure is left open, since either end of the wire may invert the signal."""

    def __init__(self) -> None:
        self._trains = {True: EdgeTrain(), False: EdgeTrain()}
        self._burst: list[Trigger] = []
        self._last_us = -math.inf
        self.until_us = 0  # how far the sensor's time has got
        self.exposure_us: int | None = None  # if the camera tells

    def see(self, edge: Trigger) -> None:
        if self._last_us < edge.t_us < self.until_us + MAX_LEAD_US:
            self._end_burst(edge.t_us)
            self._burst.append(edge)
            self._last_us = edge.t_us

    def advance(self, until_us: int) -> None:
        self.until_us = until_us
        self._end_burst(until_us)

    def _end_burst(self, now_us: int) -> None:
        """Ringing ends with the polarity that it began with. A very short pulse does not."""
        if self._burst and now_us - self._burst[0].t_us > BOUNCE_US:
            first, last = self._burst[0], self._burst[-1]
            for edge in [first] if first.rising == last.rising else [first, last]:
                self._trains[edge.rising].see(edge.t_us)
            self._burst = []

    @property
    def period_us(self) -> float | None:
        """None unless edges are coming."""
        return next((train.period_us for train in self._trains.values() if train.is_live(self.until_us)), None)

    def possible_starts(self) -> list[bool]:
        """The polarities that can start an exposure, going by its length."""
        widths_us = {rising: self._width_us(self._pulses(rising, 5)) for rising in (True, False)}
        if not self.exposure_us or not all(widths_us.values()):
            return [True, False]
        fitting = [rising for rising, width_us in widths_us.items() if self._fits_exposure(width_us)]
        return fitting or [min(widths_us, key=widths_us.__getitem__)]  # a short strobe marks the start

    def middles_us(self, starts_rising: bool, count: int) -> list[int]:
        """Of about the last `count` exposures that have ended."""
        starts, ends = self._trains[starts_rising], self._trains[not starts_rising]
        pulses = self._pulses(starts_rising, count)
        if pulses and self._fits_exposure(self._width_us(pulses)):
            return [(start_us + end_us) // 2 for start_us, end_us in pulses]
        if starts.is_live(self.until_us):
            return [t_us + (self.exposure_us or 0) // 2 for t_us in starts.times_us(self.until_us, count)]
        if ends.is_live(self.until_us) and ends.period_us:  # each exposure follows the last at once
            return [t_us - int(self.exposure_us or ends.period_us) // 2 for t_us in ends.times_us(self.until_us, count)]
        return []

    def _pulses(self, starts_rising: bool, count: int) -> list[tuple[int, int]]:
        starts, ends = self._trains[starts_rising], self._trains[not starts_rising]
        if not (starts.is_live(self.until_us) and ends.is_live(self.until_us) and starts.period_us):
            return []
        ends_us, pulses = ends.times_us(self.until_us, count), []
        for start_us in starts.times_us(self.until_us, count):
            index = bisect_right(ends_us, start_us)
            if index < len(ends_us) and ends_us[index] - start_us < starts.period_us:
                pulses.append((start_us, ends_us[index]))
        return pulses

    def _fits_exposure(self, width_us: float) -> bool:
        return not self.exposure_us or abs(width_us - self.exposure_us) < 0.1 * (self.period_us or 0)

    @staticmethod
    def _width_us(pulses: list[tuple[int, int]]) -> float:
        return median(end_us - start_us for start_us, end_us in pulses[-5:]) if pulses else 0
