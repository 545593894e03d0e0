"""Gives the frames the sensor's tone curve and sharpness.

A blurred edge lies further to its dark side in log brightness than a sharp one. So if the cameras differ in either,
bright things seem to differ in size, and a small one passes for a zoom of the whole view.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.geometry.calibrate.samples import DARK, Plane, Sample
from a2of_stream.geometry.calibrate.views import SHARP_PX, Size, Views, detail
from a2of_stream.geometry.calibration import Calibration

MAX_SAMPLES = 5  # that the response is fitted to
RESPONSES = 5
FLATTER_DARK = 40  # grey levels, for a tone curve between the logarithmic and the linear one


def matched_frames(views: Views, calibration: Calibration, levels: Sequence[Plane]) -> list[Plane]:
    """Each sample's change under the least-squares mix of responses to `levels`, whichever their polarity."""
    products = np.zeros((RESPONSES + 1, RESPONSES + 1))
    for sample, level in sorted(zip(views.samples, levels), key=lambda pair: -pair[0].changed_share)[:MAX_SAMPLES]:
        changes = [detail(change, views.frame_size, SHARP_PX) for change in _changes(sample, views.frame_size)]
        warped, shared = views.warp(changes, calibration)
        values = np.array([plane[shared] for plane in (*warped, level)], np.float64)
        products += values @ values.T
    mix = np.linalg.lstsq(products[:-1, :-1], products[:-1, -1], rcond=1e-6)[0]
    mix *= np.copysign(1, products[0, -1])
    mixed = (np.tensordot(mix.astype(np.float32), _changes(sample, views.frame_size), 1) for sample in views.samples)
    return [detail(change, views.frame_size, SHARP_PX) for change in mixed]


def _changes(sample: Sample, size: Size) -> NDArray[np.float32]:
    """Under three tone curves, and under a blur before and after the logarithm."""
    responses = []
    for frame in (sample.before, sample.after):
        grey = cv2.resize(frame.image.astype(np.float32), size[::-1], interpolation=cv2.INTER_AREA) + DARK
        log, soft = np.log(grey), cv2.GaussianBlur(grey, (0, 0), 1)
        responses.append([log, np.log(grey + FLATTER_DARK), grey / 255, np.log(soft), cv2.GaussianBlur(log, (0, 0), 1)])
    return np.subtract(responses[1], responses[0])
