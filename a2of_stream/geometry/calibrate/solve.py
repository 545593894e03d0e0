"""From samples to a map, with the clock offset and the polarity that go with it.

A clock offset shifts moving things along their way, just as a wrong map would, so the two are found together.
"""

from dataclasses import dataclass

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.geometry.calibrate.cells import compare
from a2of_stream.geometry.calibrate.evenness import is_even
from a2of_stream.geometry.calibrate.first_guess import FirstGuess
from a2of_stream.geometry.calibrate.parameters import shared_points
from a2of_stream.geometry.calibrate.posterior import OffsetPrior
from a2of_stream.geometry.calibrate.refine import Accuracy, Fit, exact_fit, rough_fit
from a2of_stream.geometry.calibrate.samples import MARGIN_INTERVALS, Sample, median_period_us
from a2of_stream.geometry.calibrate.views import Views, frame_px_per_sensor_px
from a2of_stream.geometry.calibration import Calibration

COARSE_PX, MEDIUM_PX, FINE_PX = 120, 260, 700
MIN_MATCH = 0.3
MOST_STARTS = 3
MAX_EARLIER_OFFSETS = 25  # that are tried for a start
MIN_PEAK_VOTES = 0.25  # as a share of the most
FLAT = 0.004  # a loss of match, one frame period away, below which the data do not tell the offset

FITTED = OffsetPrior(fitted=0.3)  # how far the silent steps mislead the rough fit
LOCKED = OffsetPrior(fitted=1e-6, unfitted=0.1)
UNLOCKED = OffsetPrior(fitted=1e-6, unfitted=MARGIN_INTERVALS)


class NoMatch(InputError):
    pass


@dataclass(frozen=True)
class Solution:
    calibration: Calibration
    match: float  # from 0 to 1
    inverted: bool  # ON events come with darkening
    offset_us: int | None  # to add to the frames' times; None if the motion is too even to tell, and 0 was assumed
    accuracy: Accuracy
    samples: list[Sample]

    @property
    def pixel_px(self) -> float:
        """The size of the coarser camera's pixels, in frame pixels."""
        return max(1.0, frame_px_per_sensor_px(self.calibration))


def solve(samples: list[Sample], start: Calibration | None = None) -> Solution:
    """`start` is tried beside what features suggest. Raises `NoMatch` if the cameras show nothing in common."""
    if not samples:
        raise NoMatch("nothing moves or blinks in the frames while there are events")
    even = is_even(samples)
    settle = _at_zero_offset if even else _at_best_offset
    fit = _check(max((settle(samples, rough) for rough in _starts(samples, start)), key=_quality, default=None))
    if not even and _is_flat(samples, fit):
        even, fit = True, _at_zero_offset(samples, fit)
    samples = _covering(samples, fit.offset_us)
    prior = FITTED
    if even:
        prior = UNLOCKED if any(sample.after.degraded for sample in samples) else LOCKED
    fit, accuracy = exact_fit(Views(samples, fit.calibration, FINE_PX), fit, prior)
    _check(fit)
    offset_us = None if even else round(fit.offset_us)
    return Solution(fit.calibration, abs(fit.match), fit.match < 0, offset_us, accuracy, samples)


def _starts(samples: list[Sample], given: Calibration | None) -> list[Fit]:
    """Rough maps with their offsets. There can be several: a wheel looks the same a spoke later, or a spoke turned."""
    period_us = median_period_us(samples)
    margin_us = max(MARGIN_INTERVALS * period_us, *(sample.margin_us for sample in samples))
    step_us = max(period_us, margin_us / MAX_EARLIER_OFFSETS)
    # No frame arrives long before it is taken.
    offsets_us = [step * step_us for step in range(-round(margin_us / step_us), MARGIN_INTERVALS + 1)]
    starts = _from_features(samples, offsets_us, step_us)
    if given:
        views = Views(samples, given, COARSE_PX)
        fits = [Fit(given, t_us, compare(views, given, views.events(t_us)).match) for t_us in offsets_us]
        starts.append(_refined(samples, max(fits, key=_quality), COARSE_PX))
    return starts


def _from_features(samples: list[Sample], offsets_us: list[float], step_us: float) -> list[Fit]:
    """A start for each of the offsets at which the number of matching features peaks."""
    first_guess = FirstGuess(samples)
    votes = [guess.votes if guess else 0 for guess in map(first_guess.at, offsets_us)]
    least = max(MIN_PEAK_VOTES * max(votes), 1)
    peaks = [at for at, count in enumerate(votes) if count >= max(least, *votes[max(0, at - 1) : at + 2])]
    starts = []
    for at in sorted(peaks, key=lambda at: -votes[at])[:MOST_STARTS]:
        # Fast things are found only close to their true offset, which may lie between two steps.
        near_us = [offsets_us[at] + quarters * step_us / 4 for quarters in (-2, -1, 0, 1, 2)]
        near = [Fit(guess.calibration, t_us) for t_us in near_us if (guess := first_guess.at(t_us))]
        starts.append(max((_refined(samples, fit, COARSE_PX) for fit in near), key=_quality))
    return starts


def _at_best_offset(samples: list[Sample], fit: Fit) -> Fit:
    for side_px in (COARSE_PX, MEDIUM_PX):
        fit = rough_fit(Views(_covering(samples, fit.offset_us), fit.calibration, side_px), fit, fit_offset=True)
    return fit


def _at_zero_offset(samples: list[Sample], fit: Fit) -> Fit:
    """Carries the map there in steps of half a frame period, which are short enough to follow."""
    steps = round(2 * abs(fit.offset_us) / median_period_us(samples))
    for offset_us in np.linspace(fit.offset_us, 0, steps + 1)[1:-1]:
        fit = _refined(samples, fit._replace(offset_us=offset_us), COARSE_PX)
    return _refined(_covering(samples, 0), fit._replace(offset_us=0), COARSE_PX, MEDIUM_PX)


def _is_flat(samples: list[Sample], fit: Fit) -> bool:
    """Whether other maps match as well a frame period earlier and later. Unlike `is_even`, it needs no corners."""
    offsets_us = fit.offset_us + np.array([-1, 0, 1]) * median_period_us(samples)
    samples = _covering(samples, *offsets_us)
    fits = [_refined(samples, fit._replace(offset_us=offset_us), COARSE_PX) for offset_us in offsets_us]
    return bool(np.ptp([_quality(fit) for fit in fits]) < FLAT)


def _refined(samples: list[Sample], fit: Fit, *sides_px: int) -> Fit:
    for side_px in sides_px:
        fit = rough_fit(Views(samples, fit.calibration, side_px), fit)
    return fit


def _covering(samples: list[Sample], *offsets_us: float) -> list[Sample]:
    return [sample for sample in samples if all(map(sample.covers, offsets_us))] or samples


def _quality(fit: Fit) -> float:
    return abs(fit.match) if len(shared_points(fit.calibration)) else 0


def _check(fit: Fit | None) -> Fit:
    if fit is None or _quality(fit) < MIN_MATCH:
        raise NoMatch(
            "the frames and the events show nothing in common: check that both cameras are in focus and see the "
            f"same things, and that their clocks are within {MARGIN_INTERVALS} frame intervals"
        )
    return fit
