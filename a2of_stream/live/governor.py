"""How many new frames a live pair can have without making the stream late."""

PAIR_COST = 0.6  # the work that a pair's frames share, in new frames
BUSY_SHARE = 0.92  # of an interval
_SMOOTHING = 0.25
_HALF_LIFE_S = 2.0  # of an estimate that is too high for anything to be made and timed


class Governor:
    def __init__(self, max_delay_s: float) -> None:
        self._max_delay_s = max_delay_s
        self._frame_s: float | None = None

    def allowed(self, wanted: int, interval_s: float, late_s: float) -> int:
        """`late_s` is how long ago the pair's second frame arrived."""
        if late_s >= interval_s:
            return 0
        if self._frame_s is None:
            return min(wanted, 1)
        fitting = int(min(BUSY_SHARE * interval_s - late_s / 2, self._max_delay_s) / self._frame_s - PAIR_COST)
        if fitting >= 1:
            return min(wanted, fitting)
        # An engine too slow for every pair still serves some, and catches up in the others.
        if late_s + (1 + PAIR_COST) * self._frame_s <= self._max_delay_s:
            return min(wanted, 1)
        self._frame_s *= 0.5 ** (interval_s / _HALF_LIFE_S)
        return 0

    def observe(self, made: int, seconds: float) -> None:
        frame_s = max(seconds, 1e-6) / (made + PAIR_COST)
        if self._frame_s is None or seconds > self._max_delay_s:
            self._frame_s = frame_s
        else:
            self._frame_s += _SMOOTHING * (frame_s - self._frame_s)
