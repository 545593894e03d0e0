"""Moves a rough map until the frames' changes lie on the sums of the events, by quick Gauss-Newton steps."""

from typing import NamedTuple

import numpy as np

from a2of_stream.geometry.calibrate.cells import compare
from a2of_stream.geometry.calibrate.parameters import bends, spreads, stepped, to_vector
from a2of_stream.geometry.calibrate.views import Views
from a2of_stream.geometry.calibration import Calibration

CELL_ERROR = 0.0016  # of the view's width: what no number of samples averages away, as neighbours share it
SPREADS = spreads(stretch=0.2, tilt=0.05, k1=0.06)


class Fit(NamedTuple):
    calibration: Calibration
    match: float  # negative if the events' polarity is inverted


def refine(views: Views, calibration: Calibration, offset_us: float, most_steps: int = 8) -> Fit:
    """With `most_steps` 0 it only measures."""
    events = [[plane] for plane in views.events(offset_us)]
    for steps_left in range(most_steps, -1, -1):
        match, centres, slopes, springs = compare(views, calibration, events)
        (stiffness, pull), _ = springs.loosened(np.full(len(centres), (CELL_ERROR * max(views.size)) ** 2))
        normal = (slopes.mT @ stiffness @ slopes).sum(0) + np.diag(SPREADS**-2)
        pull = np.einsum("nip,ni->p", slopes, pull) - bends(to_vector(calibration)) / SPREADS**2
        step = np.linalg.solve(normal, pull)
        if not steps_left or np.abs(slopes @ step).max(initial=0) < 0.05:
            break
        calibration = stepped(calibration, step)
    return Fit(calibration, match)
