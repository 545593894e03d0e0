"""A Kalman filter of a clock offset and its drift, under a state machine that needs two measurements for a jump."""

from dataclasses import replace
from enum import Enum, auto

import numpy as np

from a2of_stream.timesync.offset import Offset

GATE = 3  # standard deviations of the innovation, within which a measurement agrees with the estimate
REPEAT_GATE = 2  # errors of a measurement, within which it repeats the one before
DRIFT_STD = 3e-4  # before any has been seen
OFFSET_NOISE, DRIFT_NOISE = 7e-4, 1e-7  # the process noise over one frame period; the offset's is in frame periods


class State(Enum):
    SEARCHING = auto()  # there is no estimate
    TENTATIVE = auto()  # it rests on one measurement
    TRACKING = auto()  # the latest measurement has confirmed it
    SUSPECT = auto()  # the latest was an outlier, or else the offset has jumped


class Verdict(Enum):
    AGREES = auto()  # with the estimate
    REPEATS = auto()  # not with the estimate, but with the measurement before
    DIFFERS = auto()  # from both


class Action(Enum):
    UPDATE = auto()
    RESTART = auto()  # from this measurement; the drift stays
    IGNORE = auto()


TRANSITIONS = {
    (State.SEARCHING, Verdict.DIFFERS): (Action.RESTART, State.TENTATIVE),
    (State.TENTATIVE, Verdict.AGREES): (Action.UPDATE, State.TRACKING),
    (State.TENTATIVE, Verdict.DIFFERS): (Action.RESTART, State.TENTATIVE),
    (State.TRACKING, Verdict.AGREES): (Action.UPDATE, State.TRACKING),
    (State.TRACKING, Verdict.DIFFERS): (Action.IGNORE, State.SUSPECT),
    (State.SUSPECT, Verdict.AGREES): (Action.UPDATE, State.TRACKING),
    (State.SUSPECT, Verdict.REPEATS): (Action.RESTART, State.TRACKING),
    (State.SUSPECT, Verdict.DIFFERS): (Action.IGNORE, State.SUSPECT),
}


class OffsetFilter:
    """x = (offset, drift), with x' = [[1, Δt], [0, 1]] x. The longer nothing moves, the more the next match counts."""

    def __init__(self, drifts: bool) -> None:
        self.state = State.SEARCHING
        self.estimate: Offset | None = None  # as of the latest measurement that was taken in
        self._drifts = drifts
        self._t_us = 0
        self._mean = np.zeros(2)
        self._covariance = np.diag([0, DRIFT_STD**2 if drifts else 0.0])
        self._previous_us = 0

    @property
    def drift_ppm(self) -> float:
        return float(self._mean[1] * 1e6)

    def offset_us(self, t_us: int) -> int:
        """The prediction for that time, or 0 without an estimate."""
        return round(self._mean[0] + self._mean[1] * (t_us - self._t_us))

    def start_from(self, t_us: int, known: Offset) -> None:
        """For an offset that needs no confirmation."""
        self.state, self._t_us = State.TRACKING, t_us
        self._restart(known)

    def see(self, t_us: int, measured: Offset) -> None:
        if self.state is not State.SEARCHING:
            self._predict(t_us - self._t_us, measured.interval_us)
        action, self.state = TRANSITIONS[self.state, self._verdict(measured)]
        self._t_us, self._previous_us = t_us, measured.offset_us
        if action is Action.UPDATE:
            self._update(measured)
        elif action is Action.RESTART:
            self._restart(measured)

    def _predict(self, elapsed_us: int, period_us: float) -> None:
        transition = np.array([[1, elapsed_us], [0, 1]])
        noise = np.diag([OFFSET_NOISE * period_us, DRIFT_NOISE if self._drifts else 0]) ** 2
        self._mean = transition @ self._mean
        self._covariance = transition @ self._covariance @ transition.T + noise * abs(elapsed_us) / period_us

    def _innovation(self, measured: Offset) -> tuple[float, float]:
        """In µs, with its variance."""
        return measured.offset_us - self._mean[0], self._covariance[0, 0] + measured.error_us**2

    def _verdict(self, measured: Offset) -> Verdict:
        innovation_us, variance = self._innovation(measured)
        if self.state is not State.SEARCHING and innovation_us**2 <= GATE**2 * variance:
            return Verdict.AGREES
        if (
            self.state is State.SUSPECT
            and abs(measured.offset_us - self._previous_us) < REPEAT_GATE * measured.error_us
        ):
            return Verdict.REPEATS
        return Verdict.DIFFERS

    def _update(self, measured: Offset) -> None:
        assert self.estimate
        innovation_us, variance = self._innovation(measured)
        gain = self._covariance[0] / variance
        self._mean += gain * innovation_us
        self._covariance -= np.outer(gain, self._covariance[0])
        # Measurements share most of their error, which is the sensor's, so averaging them does not shrink it.
        error_us = (1 - gain[0]) * self.estimate.error_us + gain[0] * measured.error_us
        self.estimate = replace(measured, offset_us=round(self._mean[0]), error_us=float(error_us))

    def _restart(self, measured: Offset) -> None:
        self._mean[0] = measured.offset_us
        self._covariance = np.diag([measured.error_us**2, self._covariance[1, 1]])
        self.estimate = measured
