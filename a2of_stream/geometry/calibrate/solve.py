"""From samples to a map, with the clock offset and the polarity that go with it.

A clock offset shifts moving things along their way, just as a wrong map would, so the two are found together.
"""

import math
from dataclasses import dataclass

from a2of_stream.errors import InputError
from a2of_stream.geometry.calibrate.evenness import is_even
from a2of_stream.geometry.calibrate.first_guess import FirstGuess
from a2of_stream.geometry.calibrate.parameters import distance_px, shared_points
from a2of_stream.geometry.calibrate.polish import Accuracy, OffsetPrior, polish
from a2of_stream.geometry.calibrate.refine import Fit, refine
from a2of_stream.geometry.calibrate.samples import MARGIN_INTERVALS, Sample
from a2of_stream.geometry.calibrate.views import Views, frame_px_per_sensor_px
from a2of_stream.geometry.calibration import Calibration

COARSE_PX, MEDIUM_PX, FINE_PX = 120, 260, 700
LEAST_MATCH = 0.3
MOST_STARTS, MOST_CLIMBS = 3, 24
MOST_GUESSES = 25  # of offsets below 0
FLAT = 0.004  # a loss of match, one interval away, below which the data does not tell the offset
LAG_INTERVALS = 0.3  # how far the lag of summed events misleads the search for the offset
LOCKED_INTERVALS = 0.1  # how far off the times of frames that are not degraded may be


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
    interval_us = sorted(sample.interval_us for sample in samples)[len(samples) // 2]
    even = is_even(samples)
    climbs = [_climb(samples, *rough, interval_us, even) for rough in _starts(samples, interval_us, start)]
    fit, found_us, used = max(climbs, key=lambda climb: abs(climb[0].match), default=(None, None, samples))
    calibration = _check(fit).calibration
    if found_us is not None:
        offset = OffsetPrior(found_us, LAG_INTERVALS, 0)
    else:
        offset = OffsetPrior(
            0, 0, MARGIN_INTERVALS if any(sample.after.degraded for sample in used) else LOCKED_INTERVALS
        )
    best = polish(Views(used, calibration, FINE_PX), calibration, offset, interval_us)
    _check(Fit(best.calibration, best.match))
    offset_us = None if found_us is None else round(best.offset_us)
    return Solution(best.calibration, abs(best.match), best.match < 0, offset_us, best.accuracy, used)


def _starts(samples: list[Sample], interval_us: float, start: Calibration | None) -> list[tuple[Calibration, float]]:
    """Rough maps with their offsets. There can be several: a wheel looks the same a spoke later, or a spoke turned."""
    margin_us = max(MARGIN_INTERVALS * interval_us, *(sample.margin_us for sample in samples))
    step_us = max(interval_us, margin_us / MOST_GUESSES)
    # No frame arrives long before it is taken.
    offsets_us = [step * step_us for step in range(-round(margin_us / step_us), MARGIN_INTERVALS + 1)]
    first_guess = FirstGuess(samples)
    votes = [guess[0] if guess else 0 for guess in map(first_guess.at, offsets_us)]
    peaks = [at for at, count in enumerate(votes) if count >= max(*votes[max(0, at - 1) : at + 2], max(votes) / 4)]
    peaks = sorted(peaks, key=lambda at: -votes[at])[:MOST_STARTS]
    starts = []
    for at in filter(votes.__getitem__, peaks):
        # Fast things are found only close to their true offset, which may lie between two steps.
        near_us = [offsets_us[at] + quarters * step_us / 4 for quarters in (-2, -1, 0, 1, 2)]
        near = [(guess[1], offset_us) for offset_us in near_us if (guess := first_guess.at(offset_us))]
        starts.append(max(near, key=lambda rough: abs(_settle(samples, *rough, COARSE_PX).match)))
    if start:
        views = Views(samples, start, COARSE_PX)
        matches = [abs(refine(views, start, offset_us, most_steps=0).match) for offset_us in offsets_us]
        starts.append((start, offsets_us[matches.index(max(matches))]))
    fits = [(_settle(samples, rough, offset_us, COARSE_PX, MEDIUM_PX), offset_us) for rough, offset_us in starts]
    distinct: list[tuple[Calibration, float]] = []
    for fit, offset_us in sorted(fits, key=lambda found: -abs(found[0].match)):
        if _matches(fit) and all(
            distance_px(fit.calibration, other) > other.frame.width / 100 for other, _ in distinct
        ):
            distinct.append((fit.calibration, offset_us))
    return distinct


def _climb(
    samples: list[Sample], calibration: Calibration, offset_us: float, interval_us: float, even: bool
) -> tuple[Fit, float | None, list[Sample]]:
    if even:  # the match would peak wherever chance has it
        calibration, found_us = _walk(samples, calibration, offset_us, interval_us), None
    else:
        calibration, found_us = _find_offset(samples, calibration, offset_us, interval_us)
    used = [sample for sample in samples if sample.covers(found_us or 0)] or samples
    return _settle(used, calibration, found_us or 0, COARSE_PX, MEDIUM_PX), found_us, used


def _find_offset(
    samples: list[Sample], calibration: Calibration, offset_us: float, interval_us: float
) -> tuple[Calibration, float | None]:
    """Climbs in halving steps, fitting the map anew at each offset."""
    step_us, between_us, start, heading = interval_us, 0.0, calibration, 0
    for _ in range(MOST_CLIMBS):
        offsets_us = offset_us - step_us, offset_us, offset_us + step_us
        if used := [sample for sample in samples if all(map(sample.covers, offsets_us))]:
            sides_px = (COARSE_PX, MEDIUM_PX) if step_us == interval_us else (MEDIUM_PX,)
            fits = [_settle(used, calibration, tried_us, *sides_px) for tried_us in offsets_us]
            earlier, now, later = matches = [abs(fit.match) for fit in fits]
            if step_us == interval_us and max(matches) - min(matches) < FLAT:
                return _walk(samples, start, offset_us, interval_us), None
            way = matches.index(max(matches)) - 1
            calibration = fits[way + 1].calibration
            if way == 0:
                between_us = step_us * (earlier - later) / (2 * (earlier + later - 2 * now) - 1e-12)
            elif way == -heading:  # each of two offsets prefers the other, on its own samples
                offset_us, between_us = offset_us + way * step_us / 2, 0.0
            else:
                offset_us, between_us, heading = offset_us + way * step_us, 0.0, way
                continue
        step_us, heading = step_us / 2, 0
        if step_us < interval_us / 8:
            break
    return calibration, offset_us + between_us


def _walk(samples: list[Sample], calibration: Calibration, offset_us: float, interval_us: float) -> Calibration:
    """Carries a map to the offset 0, in steps that are short enough to follow."""
    for left in reversed(range(round(2 * abs(offset_us) / interval_us))):
        calibration = _settle(
            samples, calibration, math.copysign(left * interval_us / 2, offset_us), COARSE_PX
        ).calibration
    return calibration


def _settle(samples: list[Sample], calibration: Calibration, offset_us: float, *sides_px: int) -> Fit:
    for side_px in sides_px:
        fit = refine(Views(samples, calibration, side_px), calibration, offset_us)
        calibration = fit.calibration
    return fit


def _matches(fit: Fit) -> bool:
    return abs(fit.match) >= LEAST_MATCH and len(shared_points(fit.calibration)) > 0


def _check(fit: Fit | None) -> Fit:
    if fit is None or not _matches(fit):
        raise NoMatch(
            "the frames and the events show nothing in common: check that both cameras are in focus and see the "
            f"same things, and that their clocks are within {MARGIN_INTERVALS} frame intervals"
        )
    return fit
