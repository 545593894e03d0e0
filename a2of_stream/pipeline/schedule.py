"""Which instants of a pair are shown: a fixed number, or those on an even grid."""

import math
from fractions import Fraction

from a2of_stream.config import Processing

STAND_IN_SHARE = Fraction(1, 100)  # of a step


class ByFactor:
    def __init__(self, factor: int) -> None:
        self._new_frames = factor - 1

    def shows(self, t_us: int) -> bool:
        """Whether the captured frame at `t_us` is sent."""
        return True

    def wanted(self, t0_us: int, t1_us: int) -> int:
        return min(self._new_frames, t1_us - t0_us - 1)

    def times_us(self, t0_us: int, t1_us: int, most: int) -> list[int]:
        """Up to `most` evenly spaced times, strictly inside the pair."""
        steps = min(most, self.wanted(t0_us, t1_us)) + 1
        return [t0_us + (2 * (t1_us - t0_us) * step + steps) // (2 * steps) for step in range(1, steps)]


class ByRate:
    """The grid starts at the first time that it is asked about. Fractions keep it from drifting."""

    def __init__(self, fps: float) -> None:
        self._step_us = 1_000_000 / Fraction(fps).limit_denominator(1_000_000)
        self._reach = max(STAND_IN_SHARE, Fraction(1, 2) / self._step_us)  # times are whole microseconds
        self._origin_us: int | None = None

    def shows(self, t_us: int) -> bool:
        place = self._place(t_us)
        return abs(place - round(place)) <= self._reach

    def wanted(self, t0_us: int, t1_us: int) -> int:
        return len(self._steps(t0_us, t1_us))

    def times_us(self, t0_us: int, t1_us: int, most: int) -> list[int]:
        steps = self._steps(t0_us, t1_us)
        if most < len(steps):
            stride = -(-(len(steps) + 1) // (most + 1))
            steps = steps[stride - 1 :: stride]
        return [(self._origin_us or 0) + round(step * self._step_us) for step in steps]

    def _steps(self, t0_us: int, t1_us: int) -> range:
        return range(math.floor(self._place(t0_us) + self._reach) + 1, math.ceil(self._place(t1_us) - self._reach))

    def _place(self, t_us: int) -> Fraction:
        self._origin_us = t_us if self._origin_us is None else self._origin_us
        return (t_us - self._origin_us) / self._step_us


Schedule = ByFactor | ByRate


def schedule_for(settings: Processing) -> Schedule:
    return ByRate(settings.fps) if settings.fps else ByFactor(settings.frames_per_pair or 1)
