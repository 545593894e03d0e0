"""Gauss-Newton on the map and the clock offset: quick and rough on plain sums of events, and then exact."""

from typing import NamedTuple

import numpy as np

from a2of_stream.geometry.calibrate.cells import CELL_PX, Cells, compare
from a2of_stream.geometry.calibrate.parameters import (
    COUNT,
    Array,
    deformation,
    jacobian,
    prior_std,
    shared_points,
    stepped,
)
from a2of_stream.geometry.calibrate.posterior import OffsetPrior, Posterior, posterior
from a2of_stream.geometry.calibrate.response import matched_frames
from a2of_stream.geometry.calibrate.samples import Plane
from a2of_stream.geometry.calibrate.views import SHARP_PX, Views, event_detail
from a2of_stream.geometry.calibration import Calibration, Points

ROUGH_STEPS = 8
ROUGH_CELL_NOISE = 0.0016  # of the view's width: what no number of samples averages away, as neighbours share it
ROUGH_STD = np.append(prior_std(stretch=0.2, tilt=0.05, k1=0.06), 0.5)  # the last is of an offset's step, in periods
ROUGH_CONVERGED_PX = 0.05  # on the grid
EXACT_ROUNDS, EXACT_STEPS = 3, 4  # a round reads the events anew
STEP_CONVERGED_PX, ROUND_CONVERGED_PX = 0.02, 0.5
LINEAR_PERIODS = 0.15  # over which the events' change is taken to be linear in the offset
MOVED_INFORMATION = 1.0  # per px²: such a cell tells its place to about a pixel


class Fit(NamedTuple):
    calibration: Calibration
    offset_us: float  # to add to the frames' times
    match: float = 0.0  # negative if the events' polarity is inverted


class Accuracy(NamedTuple):
    """The expected root mean square error, in frame pixels."""

    error_px: float  # over the shared view
    weak_prior_error_px: float  # the same, if the cameras are tilted and their lenses distort much
    moved_error_px: float  # over the part of it that changed in both cameras
    moved_share: float


def rough_fit(views: Views, start: Fit, fit_offset: bool = False) -> Fit:
    calibration, offset_us, _ = start
    reach_us = LINEAR_PERIODS * views.period_us
    events = [] if fit_offset else views.events(offset_us)
    rates: list[Plane] = []
    for _ in range(ROUGH_STEPS):
        if fit_offset:
            earlier, events, later = map(views.events, (offset_us - reach_us, offset_us, offset_us + reach_us))
            rates = list(map(_rate, earlier, later))
        cells = compare(views, calibration, events, rates)
        matrix, vector = cells.marginalised(ROUGH_CELL_NOISE * max(views.size)).normal_equations()
        current = np.append(deformation(calibration), 0)
        step = np.linalg.solve(matrix + np.diag(ROUGH_STD**-2), vector - current / ROUGH_STD**2)
        if np.abs(cells.jacobian @ step).max(initial=0) < ROUGH_CONVERGED_PX:
            break
        calibration = stepped(calibration, step[:COUNT])
        offset_us += step[COUNT] * views.period_us
    return Fit(calibration, offset_us, cells.match)


def exact_fit(views: Views, start: Fit, prior: OffsetPrior) -> tuple[Fit, Accuracy]:
    """It counts the sensor's silent steps, and gives the frames the sensor's tone curve."""
    calibration, periods = start.calibration, 0.0  # since `start`
    for _ in range(EXACT_ROUNDS):
        levels, rates = _levels_and_rates(views, start.offset_us + periods * views.period_us)
        views.frame_details = matched_frames(views, calibration, levels)
        moved = np.zeros(COUNT + 1)
        for _ in range(EXACT_STEPS):
            events = [level + np.float32(moved[COUNT]) * rate for level, rate in zip(levels, rates)]
            cells = compare(views, calibration, events, rates)
            found = posterior(cells, max(views.size), np.append(deformation(calibration), periods), prior)
            calibration = stepped(calibration, found.step[:COUNT])
            periods += found.step[COUNT]
            moved += found.step
            if _shift_px(cells, found.step) < STEP_CONVERGED_PX:
                break
        if _shift_px(cells, moved) < ROUND_CONVERGED_PX and abs(moved[COUNT]) < LINEAR_PERIODS / 2:
            break
    fit = Fit(calibration, start.offset_us + periods * views.period_us, cells.match)
    return fit, _accuracy(views, cells, calibration, found)


def _levels_and_rates(views: Views, offset_us: float) -> tuple[list[Plane], list[Plane]]:
    reach_us = LINEAR_PERIODS * views.period_us
    levels, rates = [], []
    for sample in views.samples:
        earlier, level, later = sample.level_changes([offset_us - reach_us, offset_us, offset_us + reach_us])
        levels.append(event_detail(level, views.size, SHARP_PX))
        rates.append(event_detail(_rate(earlier, later), views.size, SHARP_PX))
    return levels, rates


def _rate(earlier: Plane, later: Plane) -> Plane:
    return (later - earlier) / (2 * LINEAR_PERIODS)


def _shift_px(cells: Cells, step: Array) -> float:
    """The root mean square of how far a step moves the cells."""
    return float(np.sqrt(np.square(cells.jacobian[:, :2] @ step).sum() / max(len(cells.centres), 1)))


def _accuracy(views: Views, cells: Cells, calibration: Calibration, found: Posterior) -> Accuracy:
    def error_px(points: Points, covariance: Array) -> float:
        """√(mean of trace(J Σ Jᵀ))"""
        derivatives = jacobian(calibration, points)
        variance_sum = np.vdot(derivatives @ covariance[:COUNT, :COUNT], derivatives)
        return float(np.sqrt(variance_sum / len(points))) if len(points) else np.inf

    shared = shared_points(calibration)
    shift_information = cells.information[:, 0, 0] + cells.information[:, 1, 1]
    moved = views.to_sensor(cells.centres[shift_information > MOVED_INFORMATION])
    _, shared_mask = views.warp([], calibration)
    return Accuracy(
        error_px=error_px(shared, found.covariance),
        weak_prior_error_px=error_px(shared, found.weak_prior_covariance),
        moved_error_px=error_px(moved, found.covariance),
        moved_share=min(len(moved) * CELL_PX**2 / max(int(shared_mask.sum()), 1), 1.0),
    )
