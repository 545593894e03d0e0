"""Tells a late frame from the one after a lost frame, by the events since the last frame whose time is known.

In slow motion a longer span of events gives the same pattern, only stronger. So a reference, which is a pair of frames
with known times, must set the scale.
"""

import math

import numpy as np
from numpy.typing import NDArray

from a2of_stream.timesync.matching import TINY, Matcher, Part, Sums, TimedView, View

MIN_CORRELATION, MIN_CORRELATION_FOR_PATTERN = 0.5, 0.6  # of the reference
MIN_RESIDUAL_RATIO = 1.2  # of the second best span to the best

# Relative to the reference.
MIN_RELATIVE_CORRELATION, MIN_GAIN = 0.75, 0.7
SCALE_WITH_PATTERN, SCALE_OF_ONE_PERIOD, SCALE_OF_TWO_PERIODS = (0.7, 1.3), (0.8, 1.3), (0.9, 1.2)
TOO_FEW_EVENTS = 0.7

MAX_SPAN_RATIO = 0.55  # of the first two candidates, for scale alone to tell them apart
MAX_SPAN_ERROR = 0.25  # of a reference that stands for two periods, in periods


def best_exposure(events: list[Part], known: list[TimedView], view: View, candidates_us: list[int]) -> int | None:
    """Which of some rising times is that of `view`, given two or more frames before it. None unless that is plain."""
    matcher, last = Matcher(events, view), known[-1]

    def reference_from(start: TimedView) -> Sums | None:
        sums = matcher.compare(start.view, last.view, np.array([start.t_us]), np.array([last.t_us]))
        return sums if sums and sums.correlations()[0] >= MIN_CORRELATION else None

    sums = matcher.compare(last.view, view, np.full(len(candidates_us), last.t_us), np.array(candidates_us))
    if sums is None or (reference := reference_from(known[-2])) is None:
        return None
    best = _best_by_pattern(reference, sums)
    if best is not None and best in _at_scale(reference, sums, SCALE_WITH_PATTERN):
        return candidates_us[best]

    one_us, two_us = (t_us - last.t_us for t_us in candidates_us[:2])
    if one_us > MAX_SPAN_RATIO * two_us:
        return None
    if _at_scale(reference, sums, SCALE_OF_ONE_PERIOD) == [0]:
        return candidates_us[0]
    # A sensor misses more of a smaller change, so only a reference as long separates two periods from three.
    most_us = MAX_SPAN_ERROR * one_us
    start = next((frame for frame in known[:-1] if abs(last.t_us - frame.t_us - two_us) < most_us), None)
    if start is None or _explained(reference, sums)[0] >= TOO_FEW_EVENTS:
        return None
    reference = reference_from(start)
    return candidates_us[1] if reference and _at_scale(reference, sums, SCALE_OF_TWO_PERIODS) == [1] else None


def _best_by_pattern(reference: Sums, sums: Sums) -> int | None:
    """The span with clearly the least residual, under both a low and a high estimate of the gain."""
    if reference.correlations()[0] < MIN_CORRELATION_FOR_PATTERN:
        return None
    change_energy = reference.change_energy.sum()
    gains = math.sqrt(change_energy / reference.event_energy.sum()), change_energy / reference.cross.sum()
    residuals = np.array([sums.residuals(gain) for gain in gains])
    best = int(residuals[0].argmin())
    others = np.delete(residuals, best, axis=1).min(1)
    return best if (others >= MIN_RESIDUAL_RATIO * residuals[:, best]).all() else None


def _explained(reference: Sums, sums: Sums) -> NDArray[np.float64]:
    """How much of the change each span has the events for, where that of the reference is 1."""
    events_per_change = sums.cross.sum(1) / (sums.change_energy.sum() + TINY)
    return events_per_change * reference.change_energy.sum() / reference.cross.sum()


def _at_scale(reference: Sums, sums: Sums, limits: tuple[float, float]) -> list[int]:
    """The indices of such spans. Noisy frames mislead `_explained`, and noisy events the gain, so both must fit."""
    least, most = limits
    explained, gains = _explained(reference, sums), sums.gains() / reference.gains()
    alike = sums.correlations() > MIN_RELATIVE_CORRELATION * reference.correlations()
    return np.flatnonzero(
        alike & (least < explained) & (explained < most) & (gains > MIN_GAIN) & (gains < most)
    ).tolist()
