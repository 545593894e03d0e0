"""What arrival times tell: how the sensor's clock stands to the host's, and the frame camera's delays and beat."""

import heapq
import math
from collections import deque
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

WINDOW_US = 3_000_000  # long enough to hold a prompt batch, and too short for drift to matter
MIN_FRAMES, MAX_FRAMES, FRAMES_PER_FIT = 24, 256, 8
PUNCTUAL_SHARE = 0.85
MIN_DELAYS, MAX_DELAYS = 50, 512
MAX_LATE_SHARE = 0.1  # with more, a frame that seems to be on the beat proves little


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


class KnownDelays:
    """From exposure to arrival, of the frames whose times are sure."""

    def __init__(self) -> None:
        self._delays_us: deque[int] = deque(maxlen=MAX_DELAYS)  # the latest first

    def see(self, delay_us: int) -> None:
        self._delays_us.appendleft(delay_us)

    def least_us(self, interval_us: float) -> float:
        """A safe bound: as far below the least that was seen as the tenth least lies above, and a little more."""
        least_us = 0
        if len(self._delays_us) >= MIN_DELAYS:
            first_us, *_, tenth_us = heapq.nsmallest(10, self._delays_us)
            least_us = max(2 * first_us - tenth_us, 0)
        return least_us - interval_us / 10

    def is_prompt(self, delay_us: float, interval_us: float) -> bool:
        """Whether none of the latest frames came much sooner."""
        return all(known_us > delay_us - interval_us / 2 for known_us in islice(self._delays_us, 32))

    def are_often_late(self, interval_us: float) -> bool:
        return self._late_share(interval_us) > MAX_LATE_SHARE

    def doubts(self, interval_us: float) -> int:
        """How many frames must follow one in step before it is unlikely that they are all late by an interval."""
        share = self._late_share(interval_us) if len(self._delays_us) >= MIN_DELAYS else MAX_LATE_SHARE
        return round(math.log(1e-4) / math.log(min(max(share, 0.01), MAX_LATE_SHARE)))

    def _late_share(self, interval_us: float) -> float:
        latest_us = np.array([*islice(self._delays_us, 128)])
        return float(np.mean(latest_us > latest_us.min() + 0.7 * interval_us)) if len(latest_us) else 0


class Beat(NamedTuple):
    """The host times at which frames are due."""

    origin_us: float
    period_us: float
    slack_us: float  # a frame this near to a beat is on time
    stalls: bool  # whether some recent frame was not

    def place(self, host_us: int) -> tuple[float, bool]:
        """The latest beat that a frame can belong to, and whether it is on time for that."""
        beats = (host_us - self.origin_us) / self.period_us
        on_time = abs(beats - round(beats)) * self.period_us <= self.slack_us
        index = round(beats) if on_time else math.floor(beats + 0.25 + self.slack_us / self.period_us)
        return self.origin_us + index * self.period_us, on_time


class Cadence:
    """Finds the camera's beat under the jitter of transport, with no need to know which frames were lost."""

    def __init__(self) -> None:
        self._host_us: deque[int] = deque(maxlen=MAX_FRAMES)
        self._count = 0
        self.beat: Beat | None = None  # None while frames come too unevenly to show one
        self.interval_us: float | None = None  # rough, if there is no beat

    def see(self, host_us: int) -> None:
        self._host_us.append(host_us)
        self._count += 1
        if self._count < 2 or (self._count > FRAMES_PER_FIT and self._count % FRAMES_PER_FIT):
            return
        times_us = np.array(self._host_us, float) - host_us
        gaps_us = np.diff(times_us[-MIN_FRAMES:])
        # Frames that come in bunches make the median too short, and a long pause makes the mean too long.
        self.interval_us = max(float(np.median(gaps_us)), 0.75 * (gaps_us.sum() - gaps_us.max()) / len(gaps_us), 100)
        if self.beat and not self._still_holds(self.beat, float(np.median(gaps_us))):
            self._host_us = deque(list(self._host_us)[-FRAMES_PER_FIT:], MAX_FRAMES)
            self.beat = None
        elif len(times_us) >= MIN_FRAMES:
            period_us = self.beat.period_us if self.beat else _strongest_period(times_us, self.interval_us)
            beat = _fit(times_us, period_us)
            self.beat = beat and beat._replace(origin_us=beat.origin_us + host_us)
        if self.beat:
            self.interval_us = self.beat.period_us

    def _still_holds(self, beat: Beat, median_gap_us: float) -> bool:
        on_time = sum(beat.place(self._host_us[-back])[1] for back in range(1, MIN_FRAMES + 1))
        return on_time >= MIN_FRAMES / 2 and 0.6 < median_gap_us / beat.period_us < 1.6


def _strongest_period(times_us: NDArray[np.float64], about_us: float) -> float:
    rates = np.linspace(0.75, 1.33, 3 * len(times_us)) / about_us
    phases = (np.outer(rates, times_us) * 2 * np.pi).astype(np.float32)
    return float(1 / rates[np.hypot(np.cos(phases).sum(1), np.sin(phases).sum(1)).argmax()])


def _fit(times_us: NDArray[np.float64], period_us: float) -> Beat | None:
    """A line through the frames whose phases lie in the narrowest arc that holds most of them."""
    count = len(times_us)
    inside = math.ceil(count * PUNCTUAL_SHARE)
    for _ in range(2):
        phases = np.sort(times_us / period_us % 1)
        arcs = np.concatenate([phases, phases + 1])[inside - 1 : inside - 1 + count] - phases
        arc = float(arcs.min())
        beats = times_us / period_us - (phases[arcs.argmin()] + arc / 2)
        indices = beats.round()
        slack = min(max(arc / 2 + 0.1, 0.2), 0.45)
        punctual = np.abs(beats - indices) <= min(arc, slack) + 1e-6
        x, y = indices[punctual], times_us[punctual]
        if len(set(x)) < 0.8 * inside:  # they came in bunches
            return None
        period_us = float((x - x.mean()) @ (y - y.mean()) / ((x - x.mean()) ** 2).sum())
    if arc > PUNCTUAL_SHARE - 3.2 / math.sqrt(count):  # chance alone would give such an arc
        return None
    return Beat(
        float(y.mean() - x.mean() * period_us),
        period_us,
        slack * period_us,
        bool(np.abs(beats - indices).max() > slack),
    )
