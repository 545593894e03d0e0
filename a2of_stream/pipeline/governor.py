"""How a live pair gets its frames in time: by the network, then some by warps, then all by warps, and last fewer."""

from collections.abc import Mapping
from typing import NamedTuple

FLOW_COST = 0.4  # the share of a frame's time that goes into its flow
# Of an interval, the most that is spent: for quality; for one key frame, or for all that are wanted; and to keep the
# rate. The first two leave room for jitter, so that a pair is out before the next one comes.
USUAL_SHARE, KEY_SHARE, BUSY_SHARE = 0.7, 0.8, 0.92
COPY_COST = 0.15  # of a pixel of any new frame on the host, in warped pixels
WARP_PIXEL_S = 8e-9  # a first guess
_SMOOTHING, _MOST_JUMP = 0.25, 3  # so that one stall does not count for much
_FIRST_TRIAL_S, _RAREST_TRIAL_S = 0.25, 64.0
_LEAST_LOAD = 0.5  # that a trial could find
_UNLIKELY_PACE = 1 / 32  # of trials, if the network would be late even as it ran while warming up


class Choice(NamedTuple):
    frames: int
    keys: int  # of them, from the network
    key_flows: int | None = None  # for how many of those at most it finds the flow
    may_run_pwc: bool = False


class EngineCost(NamedTuple):
    first_s: float = 0  # of a pair with one frame from the network
    further_s: float = 0  # of each further one
    pwc_s: float = 0  # that PWC-Net adds, where a pair can do without it


class Governor:
    """Cost follows each pair's canvas. `costs` holds them by its pixels, and the load scales them."""

    def __init__(self, max_delay_s: float, costs: Mapping[int, EngineCost], frame_pixels: int) -> None:
        self._max_delay_s, self._costs, self._frame_pixels = max_delay_s, costs, frame_pixels
        self._load, self._pixel_s = 1.0, WARP_PIXEL_S
        self._between_trials_s = self._until_trial_s = _FIRST_TRIAL_S
        self._on_trial = False

    def choose(self, wanted: Choice, pixels: int, interval_s: float, late_s: float) -> Choice:
        """`late_s` is how long ago the pair's second frame arrived."""
        left_s, self._on_trial = self._max_delay_s - late_s, False
        usual_s, most_s = (min(share * interval_s - late_s / 2, left_s) for share in (USUAL_SHARE, KEY_SHARE))
        cheaper = (wanted._replace(keys=keys, may_run_pwc=False) for keys in range(wanted.keys, 0, -1))
        for choice in (wanted, *cheaper) if wanted.may_run_pwc else cheaper:
            is_worth_more = choice.keys in (1, wanted.keys) and not choice.may_run_pwc
            if self._cost_s(choice, pixels, self._load) <= (most_s if is_worth_more else usual_s):
                self._between_trials_s = self._until_trial_s = _FIRST_TRIAL_S
                return choice
        if self._is_time_for_trial(Choice(wanted.frames, 1), pixels, interval_s, most_s):
            return Choice(wanted.frames, 1)
        # Frames are shed only for a backlog, and not for the time that a pair's own analysis takes.
        most_s = min(BUSY_SHARE * interval_s - min(max(late_s - interval_s / 2, 0), interval_s) / 2, left_s)
        frames = max(min(int(most_s / self._cost_s(Choice(1, 0), pixels, 0)), wanted.frames), 0)
        if not frames:
            self._pixel_s = max(self._pixel_s * (1 - _SMOOTHING), min(self._pixel_s, WARP_PIXEL_S))
        return Choice(frames, 0)

    def observe(self, choice: Choice, pixels: int, engine_s: float, host_s: float) -> None:
        """`host_s` went into warps, compositing and the sinks."""
        if expected_s := self._engine_s(choice._replace(may_run_pwc=False), pixels):  # it seldom runs
            load = engine_s / expected_s
            self._load = load if self._on_trial else _smoothed(self._load, load)
        spent_s = host_s if choice.keys else host_s + engine_s
        self._pixel_s = _smoothed(self._pixel_s, spent_s / self._host_pixels(choice, pixels))

    def _is_time_for_trial(self, choice: Choice, pixels: int, interval_s: float, budget_s: float) -> bool:
        """While the network is not used, its load is not seen."""
        self._until_trial_s -= interval_s * (1 if self._cost_s(choice, pixels, 1) <= budget_s else _UNLIKELY_PACE)
        self._on_trial = self._until_trial_s <= 0 and self._cost_s(choice, pixels, _LEAST_LOAD) <= budget_s
        if self._on_trial:
            self._between_trials_s = self._until_trial_s = min(2 * self._between_trials_s, _RAREST_TRIAL_S)
        return self._on_trial

    def _cost_s(self, choice: Choice, pixels: int, load: float) -> float:
        return load * self._engine_s(choice, pixels) + self._pixel_s * self._host_pixels(choice, pixels)

    def _engine_s(self, choice: Choice, pixels: int) -> float:
        if not choice.keys:
            return 0
        cost, shared = self._costs.get(pixels, EngineCost()), max(choice.keys - (choice.key_flows or choice.keys), 0)
        return cost.first_s + cost.pwc_s * choice.may_run_pwc + cost.further_s * (choice.keys - 1 - FLOW_COST * shared)

    def _host_pixels(self, choice: Choice, pixels: int) -> float:
        return (choice.frames - choice.keys) * pixels + COPY_COST * choice.frames * self._frame_pixels


def _smoothed(estimate: float, seen: float) -> float:
    return estimate + _SMOOTHING * (min(seen, _MOST_JUMP * estimate) - estimate)
