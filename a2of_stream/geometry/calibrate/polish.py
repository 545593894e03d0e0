"""The last step: fits the map and the clock offset together, on levels that do not lag, and tells the map's error."""

from typing import NamedTuple

import numpy as np

from a2of_stream.geometry.calibrate.cells import CELL_PX, Cells, compare
from a2of_stream.geometry.calibrate.levels import level_changes
from a2of_stream.geometry.calibrate.parameters import (
    COUNT,
    Vector,
    bends,
    shared_points,
    slopes,
    stepped,
    straightened,
    to_vector,
)
from a2of_stream.geometry.calibrate.posterior import Posterior, posterior
from a2of_stream.geometry.calibrate.response import matched_frames
from a2of_stream.geometry.calibrate.samples import Plane, Sample
from a2of_stream.geometry.calibrate.views import SHARP_PX, Views, event_detail
from a2of_stream.geometry.calibration import Calibration, Points

MOST_ROUNDS, MOST_STEPS = 3, 4  # a round reads the events anew
REACH_INTERVALS = 0.15  # over which the levels are taken to change evenly with the offset
LOCKED_JITTER, UNLOCKED_JITTER = 0.02, 0.05  # of the frames' times, in intervals
LAG_DOUBT = 0.2  # the share of the lag by which a sensor may differ from the model in `levels`
SETTLED_PX, NEAR_PX = 0.02, 0.5  # on the grid: a step that ends a round, and a round that ends the fit
MOVED_STIFFNESS = 1.0  # per px²: such a cell tells its place to about a pixel


class OffsetPrior(NamedTuple):
    """What is known of the clock offset beforehand."""

    us: float
    spread_intervals: float  # how far the fit may move it
    doubt_intervals: float  # how wrong it may be all the same


class Accuracy(NamedTuple):
    """The expected root mean square error, in frame pixels."""

    error_px: float  # over the shared view
    bent_error_px: float  # the same, if the cameras are tilted and their lenses distort much
    moved_error_px: float  # over the part of it that changed in both cameras
    moved_share: float


class Polished(NamedTuple):
    calibration: Calibration
    match: float  # negative if the events' polarity is inverted
    offset_us: float
    accuracy: Accuracy


def polish(views: Views, calibration: Calibration, offset: OffsetPrior, interval_us: float) -> Polished:
    # After the map's parameters come the change of the offset, the lag, and each sample's own offset.
    jitters = np.array([UNLOCKED_JITTER if sample.after.degraded else LOCKED_JITTER for sample in views.samples])
    fitted_spreads = np.append([offset.spread_intervals, 0], jitters) + 1e-6
    doubts = np.append([offset.doubt_intervals, LAG_DOUBT], 0 * jitters)
    # The rough map's lenses were bent to fit the lag, and evidence is weighed well only near the map in hand.
    moved = _moved(views, compare(views, calibration, [[plane] for plane in views.events(offset.us)]))
    calibration = straightened(calibration, moved, NEAR_PX / 2 * views.frame_px)
    values = np.append(to_vector(calibration), 0 * doubts)
    for _ in range(MOST_ROUNDS):
        start, offsets_us = values, offset.us + _later_intervals(values) * interval_us
        planes = [_planes(views, *timed, interval_us) for timed in zip(views.samples, offsets_us)]
        views.frame_details = matched_frames(views, calibration, [level for level, _, _ in planes])
        for _ in range(MOST_STEPS):
            laters = _later_intervals(values - start).astype(np.float32)
            events = [(level + later * rate, rate, lag) for later, (level, rate, lag) in zip(laters, planes)]
            cells = compare(views, calibration, events)
            found = posterior(cells, max(views.size), bends(values), fitted_spreads, doubts)
            calibration = stepped(calibration, found.step[:COUNT])
            before, values = values, np.append(to_vector(calibration), (values + found.step)[COUNT:])
            if _is_within(cells, values - before, SETTLED_PX):
                break
        if _is_within(cells, values - start, NEAR_PX) and abs(values - start)[COUNT] < REACH_INTERVALS / 2:
            break
    accuracy = _accuracy(views, cells, calibration, found)
    return Polished(calibration, cells.match, offset.us + values[COUNT] * interval_us, accuracy)


def _later_intervals(values: Vector) -> Vector:
    return values[COUNT] + values[COUNT + 2 :]


def _planes(views: Views, sample: Sample, offset_us: float, interval_us: float) -> tuple[Plane, Plane, Plane]:
    """The change in level; how it grows if the offset is an interval later; and what a plain sum lacks of it."""
    earlier, level, later = level_changes(sample, offset_us + np.array([-1, 0, 1]) * REACH_INTERVALS * interval_us)
    changes = level, (later - earlier) / (2 * REACH_INTERVALS), level - sample.event_change(offset_us)
    level, rate, lag = (event_detail(change, views.size, SHARP_PX) for change in changes)
    return level, rate, lag


def _is_within(cells: Cells, step: Vector, rms_px: float) -> bool:
    return bool(np.square(cells.slopes @ step[:COUNT]).sum() <= len(cells.centres) * rms_px**2)


def _moved(views: Views, cells: Cells) -> Points:
    return views.to_sensor(cells.centres[cells.springs.strength > MOVED_STIFFNESS])


def _accuracy(views: Views, cells: Cells, calibration: Calibration, found: Posterior) -> Accuracy:
    def error_px(points: Points, covariance: Vector = found.covariance) -> float:
        moves = slopes(calibration, points)
        squares = np.vdot(moves @ covariance[:COUNT, :COUNT], moves)
        return float(np.sqrt(squares / len(points))) if len(points) else np.inf

    shared, moved = shared_points(calibration), _moved(views, cells)
    share = len(moved) * CELL_PX**2 / max(1, int(views.warp([], calibration)[1].sum()))
    return Accuracy(error_px(shared), error_px(shared, found.supple_covariance), error_px(moved), min(share, 1.0))
