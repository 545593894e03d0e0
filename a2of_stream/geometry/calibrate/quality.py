"""What a user needs to judge a map by: overlap, leftover parallax and a picture."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.geometry.calibrate.levels import level_changes
from a2of_stream.geometry.calibrate.solve import FINE_PX, Solution
from a2of_stream.geometry.calibrate.views import Views, event_detail
from a2of_stream.geometry.calibration import Calibration, pixel_centres
from a2of_stream.packets import Image, within

PATCH_RADIUS_PX = 10
PATCHES_PER_SAMPLE = 60
LEAST_CORRELATION = 0.7
FALSE_MATCHES = 4  # that smooth curves may give


class Overlap(NamedTuple):
    of_frame: float  # the share that the sensor sees
    of_sensor: float
    crop: tuple[int, int, int, int]  # a large rectangle of the frame that the sensor sees whole


class Parallax(NamedTuple):
    """How far things still lie apart in the two cameras, in frame pixels."""

    median_px: float
    worst_px: float
    share: float  # of the corners that lie closer than that


def overlap(calibration: Calibration) -> Overlap:
    seen = _seen_by_sensor(calibration)
    top, left, (bottom, right) = 0, 0, seen.shape
    while bottom - top > 1 and right - left > 1:
        inner = seen[top:bottom, left:right]
        shares = [inner[0].mean(), inner[-1].mean(), inner[:, 0].mean(), inner[:, -1].mean()]
        if min(shares) == 1:
            break
        side = shares.index(min(shares))
        top, bottom, left, right = top + (side == 0), bottom - (side == 1), left + (side == 2), right - (side == 3)
    of_sensor = within(calibration.to_frame(pixel_centres(calibration.sensor.size)), calibration.frame.size)
    return Overlap(float(seen.mean()), float(of_sensor.mean()), (left, top, right - left, bottom - top))


def parallax(solution: Solution) -> Parallax | None:
    """Looks for corners of the frames' changes in the events. None if too few are found."""
    views = Views(solution.samples, solution.calibration, FINE_PX)
    frames, shared = views.frames(solution.calibration)
    radius, reach = PATCH_RADIUS_PX, max(views.size) // 20
    inner = cv2.erode(shared.astype(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8))
    distances = []
    for frame, sample in zip(frames, solution.samples):
        event = event_detail(level_changes(sample, np.array([solution.offset_us or 0.0]))[0], views.size)
        frame, event = np.pad(frame, radius), np.pad(-event if solution.inverted else event, radius + reach)
        corners = cv2.goodFeaturesToTrack(
            frame[radius:-radius, radius:-radius], PATCHES_PER_SAMPLE, 0.1, radius, mask=inner, blockSize=7
        )
        for x, y in [] if corners is None else corners.reshape(-1, 2).astype(int):
            patch = frame[y : y + 2 * radius + 1, x : x + 2 * radius + 1]
            around = event[y : y + 2 * (radius + reach) + 1, x : x + 2 * (radius + reach) + 1]
            if shift := _clear_peak(np.asarray(cv2.matchTemplate(around, patch, cv2.TM_CCOEFF_NORMED))):
                distances.append(np.hypot(shift[0] - reach, shift[1] - reach))
    if len(distances) < 20:
        return None
    share = min(0.95, 1 - FALSE_MATCHES / len(distances))
    median_px, worst_px = (np.quantile(distances, [0.5, share], method="lower") * views.frame_px).tolist()
    return Parallax(median_px, worst_px, share)


def overlay(solution: Solution) -> Image:
    """RGB, on the frame's grid: change is magenta in the frames, green in the events, and white where they agree."""
    calibration, sample = solution.calibration, max(solution.samples, key=lambda sample: sample.changed_share)
    where = np.nan_to_num(calibration.to_sensor(pixel_centres(calibration.frame.size)), nan=-9).astype(np.float32)
    events = cv2.remap(sample.event_change(solution.offset_us or 0), where, None, cv2.INTER_LINEAR)
    changes = (np.abs(cv2.GaussianBlur(c - np.median(c), (0, 0), 1)) for c in (sample.frame_change(), events))
    magenta, green = ((change / (np.percentile(change, 99) + 1e-3)).clip(0, 1) for change in changes)
    ground = sample.after.image * np.where(_seen_by_sensor(calibration), 0.4, 0.15)
    return np.dstack([ground + (255 - ground) * share for share in (magenta, green, magenta)]).astype(np.uint8)


def _seen_by_sensor(calibration: Calibration) -> NDArray[np.bool_]:
    return within(calibration.to_sensor(pixel_centres(calibration.frame.size)), calibration.sensor.size)


def _clear_peak(scores: NDArray[np.float32]) -> tuple[float, float] | None:
    """To a fraction of a pixel. A patch on an edge or on a repeating pattern fits in many places, and has none."""
    y, x = divmod(int(scores.argmax()), scores.shape[1])
    best, rivals = scores[y, x], scores.copy()
    rivals[max(0, y - 3) : y + 4, max(0, x - 3) : x + 4] = -1
    if best < max(LEAST_CORRELATION, rivals.max() + 0.1) or not (min(x, y) > 0 and max(x, y) < len(scores) - 1):
        return None
    across, down = (
        (a - c) / (2 * (a + c - 2 * b) - 1e-9) for a, b, c in (scores[y, x - 1 : x + 2], scores[y - 1 : y + 2, x])
    )
    return x + across, y + down
