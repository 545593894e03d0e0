"""Whether all that moves keeps one steady motion. A shift in time then looks exactly like a shift in space."""

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.geometry.calibrate.samples import CLEAR_CHANGE, Sample
from a2of_stream.geometry.calibrate.views import shrunk

SIDE_PX = 400
CORNERS_PER_SAMPLE = 100
MIN_CORNERS = 20
EVEN = 0.2  # of the speed; a lens alone varies a pan's by a tenth
EVEN_PERCENTILE = 80  # of the corners must fit so well
MIN_CORNER_QUALITY, CORNER_SPACING_PX, WINDOW_PX = 0.05, 5, 11


def is_even(samples: list[Sample]) -> bool:
    """Whether one shift, turn and zoom per second explains most of the corners that move in the frames."""
    places, velocities = np.concatenate([_tracks(sample) for sample in samples], 1)
    if len(places) < MIN_CORNERS:
        return False
    design = np.column_stack([np.ones_like(places), places])
    residuals = np.abs(velocities - design @ np.linalg.lstsq(design, velocities, rcond=None)[0])
    return bool(np.percentile(residuals, EVEN_PERCENTILE) < EVEN * np.median(np.abs(velocities)))


def _tracks(sample: Sample) -> NDArray[np.complex128]:
    """The corners' places and velocities, as complex numbers."""
    size = shrunk(sample.before.image.shape[:2], max(sample.before.image.shape) / SIDE_PX)
    before, after, change = (
        cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA)
        for image in (sample.before.image, sample.after.image, np.abs(sample.frame_change()))
    )
    changed = (cv2.blur(change, (3, 3)) > CLEAR_CHANGE).astype(np.uint8)
    starts = cv2.goodFeaturesToTrack(before, CORNERS_PER_SAMPLE, MIN_CORNER_QUALITY, CORNER_SPACING_PX, mask=changed)
    if starts is None:
        return np.empty((2, 0), complex)
    ends, found, _ = cv2.calcOpticalFlowPyrLK(before, after, starts, starts.copy(), winSize=(WINDOW_PX, WINDOW_PX))
    starts, ends = (points[found == 1] @ np.array([1, 1j]) for points in (starts, ends))
    return np.array([starts, (ends - starts) / (sample.after.t_us - sample.before.t_us)])
