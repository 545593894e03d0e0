"""What arrival times tell: how the sensor's clock stands to the host's, and when a camera's frames are due."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

WINDOW_US = 3_000_000  # long enough to hold a prompt batch, and too short for drift to matter
MIN_FRAMES, MAX_FRAMES, FRAMES_PER_FIT = 24, 256, 8
MIN_PERIOD_US = 100
MIN_SHARE_OF_MEAN_GAP = 0.75  # that the rough frame period is
RATES_PER_FRAME = 3  # in the periodogram, whose peak narrows as frames are added
SEARCHED_RATES = 0.75, 1.33  # as multiples of the rough frame rate
KEPT_GAPS = 0.6, 1.6  # in frame periods: a median gap outside these means another frame rate
PUNCTUAL_SHARE = 0.85
MIN_DISTINCT_SHARE = 0.8  # of the punctual frames must have a slot of their own, or else they come in bunches
CHANCE_ARC = 3.2  # random phases fit into an arc of PUNCTUAL_SHARE less this over √frames

# In frame periods.
TOLERANCE_MARGIN, MIN_TOLERANCE, MAX_TOLERANCE = 0.1, 0.2, 0.45
MAX_EARLY = 0.25  # beyond the tolerance: a frame that is earlier yet is a late one of the slot before


class SensorArrival:
    """A batch can be late but never early, so the promptest recent one shows how the two clocks stand."""

    def __init__(self) -> None:
        self._leads: deque[tuple[int, int]] = deque()  # (host time, sensor − host), with falling leads
        self.lead_us: int | None = None  # it outlasts the sensor

    def see(self, until_us: int, host_us: int) -> None:
        leads = self._leads
        while leads and leads[-1][1] <= until_us - host_us:
            leads.pop()
        leads.append((host_us, until_us - host_us))
        while leads[0][0] < host_us - WINDOW_US:
            leads.popleft()
        self.lead_us = leads[0][1]

    def restart(self) -> None:
        self._leads.clear()


class Schedule(NamedTuple):
    """Frames are due in slots, at the host times origin + n × period."""

    origin_us: float
    period_us: float
    tolerance: float  # in periods: a frame this near to a slot is on time
    has_stalls: bool  # whether some recent frame was not

    def slot(self, host_us: int) -> tuple[float, bool]:
        """The latest that a frame can belong to, and whether it is on time for that."""
        periods = (host_us - self.origin_us) / self.period_us
        on_time = abs(periods - round(periods)) <= self.tolerance
        index = round(periods) if on_time else math.floor(periods + self.tolerance + MAX_EARLY)
        return self.origin_us + index * self.period_us, on_time


class ScheduleFit:
    """Finds the frame period and phase under the jitter of transport, with no need to know which frames were lost."""

    def __init__(self) -> None:
        self.schedule: Schedule | None = None  # None while frames come too unevenly to show one
        self.period_us: float | None = None  # rough, if there is no schedule
        self._host_us: deque[int] = deque(maxlen=MAX_FRAMES)
        self._count = 0

    def see(self, host_us: int) -> None:
        self._host_us.append(host_us)
        self._count += 1
        if self._count < 2 or (self._count > FRAMES_PER_FIT and self._count % FRAMES_PER_FIT):
            return
        times_us = np.array(self._host_us, float) - host_us
        gaps_us = np.diff(times_us[-MIN_FRAMES:])
        # Frames that come in bunches make the median too short, and a long pause makes the mean too long.
        median_us, mean_us = float(np.median(gaps_us)), (gaps_us.sum() - gaps_us.max()) / len(gaps_us)
        self.period_us = max(median_us, MIN_SHARE_OF_MEAN_GAP * mean_us, MIN_PERIOD_US)
        if self.schedule and not self._still_holds(self.schedule, median_us):
            self._host_us = deque(list(self._host_us)[-FRAMES_PER_FIT:], MAX_FRAMES)
            self.schedule = None
        elif len(times_us) >= MIN_FRAMES:
            period_us = self.schedule.period_us if self.schedule else _strongest_period(times_us, self.period_us)
            fitted = _fit(times_us, period_us)
            self.schedule = fitted and fitted._replace(origin_us=fitted.origin_us + host_us)
        if self.schedule:
            self.period_us = self.schedule.period_us

    def reject(self) -> None:
        """Until the next fit."""
        self.schedule = None

    def _still_holds(self, schedule: Schedule, median_gap_us: float) -> bool:
        on_time = sum(schedule.slot(self._host_us[-back])[1] for back in range(1, MIN_FRAMES + 1))
        return on_time >= MIN_FRAMES / 2 and KEPT_GAPS[0] < median_gap_us / schedule.period_us < KEPT_GAPS[1]


def _strongest_period(times_us: NDArray[np.float64], rough_us: float) -> float:
    """The peak of the periodogram."""
    rates = np.linspace(*SEARCHED_RATES, RATES_PER_FRAME * len(times_us)) / rough_us
    phases = (np.outer(rates, times_us) * 2 * np.pi).astype(np.float32)
    amplitudes = np.hypot(np.cos(phases).sum(1), np.sin(phases).sum(1))
    return float(1 / rates[amplitudes.argmax()])


def _fit(times_us: NDArray[np.float64], period_us: float) -> Schedule | None:
    """A least-squares line through the frames whose phases lie in the narrowest arc that holds most of them."""
    count = len(times_us)
    inside = math.ceil(count * PUNCTUAL_SHARE)
    for _ in range(2):
        phases = np.sort(times_us / period_us % 1)
        arcs = np.concatenate([phases, phases + 1])[inside - 1 : inside - 1 + count] - phases
        arc = float(arcs.min())
        periods = times_us / period_us - (phases[arcs.argmin()] + arc / 2)
        slots = periods.round()
        residuals = np.abs(periods - slots)
        tolerance = min(max(arc / 2 + TOLERANCE_MARGIN, MIN_TOLERANCE), MAX_TOLERANCE)
        punctual = residuals <= min(arc, tolerance) + 1e-6
        x, y = slots[punctual], times_us[punctual]
        if len(set(x)) < MIN_DISTINCT_SHARE * inside:
            return None
        period_us = float((x - x.mean()) @ (y - y.mean()) / np.square(x - x.mean()).sum())
    if arc > PUNCTUAL_SHARE - CHANCE_ARC / math.sqrt(count):
        return None
    origin_us = float(y.mean() - x.mean() * period_us)
    return Schedule(origin_us, period_us, tolerance, has_stalls=bool(residuals.max() > tolerance))
