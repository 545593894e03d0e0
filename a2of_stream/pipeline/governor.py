"""How many new frames a live pair can have without making the stream late."""

PAIR_COST = 0.6  # the work that a pair's frames share, in new frames
BUSY_SHARE = 0.92  # of an interval
_SMOOTHING = 0.25
_FIRST_TRIAL_S, _RAREST_TRIAL_S = 0.25, 64.0
_HALF_LIFE_S = 2.0  # of an estimate that is too high for anything to be made and timed


class Governor:
    """An engine works in batches, so one more frame may cost next to nothing. Now and then it tries that."""

    def __init__(self, max_delay_s: float) -> None:
        self._max_delay_s = max_delay_s
        self._frame_s: float | None = None
        self._between_trials_s = self._until_trial_s = _FIRST_TRIAL_S
        self._trial_budget_s: float | None = None

    def allowed(self, wanted: int, interval_s: float, late_s: float) -> int:
        """`late_s` is how long ago the pair's second frame arrived."""
        self._trial_budget_s = None
        if late_s >= interval_s:
            return 0
        if self._frame_s is None:
            return min(wanted, 1)
        budget_s = min(BUSY_SHARE * interval_s - late_s / 2, self._max_delay_s)
        if (fitting := int(budget_s / self._frame_s - PAIR_COST)) >= wanted:
            return wanted
        if fitting >= 1:
            self._until_trial_s -= interval_s
            if self._until_trial_s > 0 or not self._is_in_time(fitting + 1, self._frame_s, late_s):
                return fitting
            self._trial_budget_s = budget_s
            return fitting + 1
        # An engine too slow for every pair still serves some, and catches up in the others.
        if self._is_in_time(1, self._frame_s, late_s):
            return min(wanted, 1)
        self._frame_s *= 0.5 ** (interval_s / _HALF_LIFE_S)
        return 0

    def observe(self, made: int, seconds: float) -> None:
        frame_s = max(seconds, 1e-6) / (made + PAIR_COST)
        if self._trial_budget_s is not None:
            fitted = seconds <= self._trial_budget_s
            self._between_trials_s = _FIRST_TRIAL_S if fitted else min(2 * self._between_trials_s, _RAREST_TRIAL_S)
            self._until_trial_s, self._frame_s = self._between_trials_s, frame_s if fitted else self._frame_s
        elif self._frame_s is None or seconds > self._max_delay_s:
            self._frame_s = frame_s
        else:
            self._frame_s += _SMOOTHING * (frame_s - self._frame_s)

    def _is_in_time(self, count: int, frame_s: float, late_s: float) -> bool:
        return late_s + (count + PAIR_COST) * frame_s <= self._max_delay_s
