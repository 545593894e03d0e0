"""What a user needs to judge a map by: overlap, leftover parallax and a picture."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.geometry.calibrate.samples import Plane
from a2of_stream.geometry.calibrate.solve import FINE_PX, Solution
from a2of_stream.geometry.calibrate.views import Views, event_detail
from a2of_stream.geometry.calibration import Calibration, pixel_centres
from a2of_stream.packets import Image, within

PATCH_PX = 21
PATCHES_PER_SAMPLE = 60
SEARCH_SHARE = 0.05  # of the view's width, each way
MIN_CORRELATION = 0.7
MIN_LEAD, PEAK_RADIUS_PX = 0.1, 3  # of a peak over all scores beyond that radius
MIN_CORNERS = 20
FALSE_MATCHES = 4  # that smooth curves may give
WORST_QUANTILE = 0.95
MIN_CORNER_QUALITY, CORNER_BLOCK_PX = 0.1, 7
SEEN_BRIGHTNESS, UNSEEN_BRIGHTNESS = 0.4, 0.15  # of the frame under the overlay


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
    """Looks for corners of the frames' changes in the events, by template matching. None if too few are found."""
    views = Views(solution.samples, solution.calibration, FINE_PX)
    frames, shared = views.frames(solution.calibration)
    inner = cv2.erode(shared.astype(np.uint8), np.ones((PATCH_PX, PATCH_PX), np.uint8))
    distances: list[float] = []
    for frame, sample in zip(frames, solution.samples):
        (level,) = sample.level_changes([solution.offset_us or 0])
        distances += _corner_distances(frame, event_detail(-level if solution.inverted else level, views.size), inner)
    if len(distances) < MIN_CORNERS:
        return None
    share = min(WORST_QUANTILE, 1 - FALSE_MATCHES / len(distances))
    median_px, worst_px = (np.quantile(distances, [0.5, share], method="lower") * views.frame_px).tolist()
    return Parallax(median_px, worst_px, share)


def overlay(solution: Solution) -> Image:
    """RGB, on the frame's grid: change is magenta in the frames, green in the events, and white where they agree."""
    calibration, sample = solution.calibration, max(solution.samples, key=lambda sample: sample.changed_share)
    where = np.nan_to_num(calibration.to_sensor(pixel_centres(calibration.frame.size)), nan=-9).astype(np.float32)
    events = cv2.remap(sample.event_change(solution.offset_us or 0), where, None, cv2.INTER_LINEAR)
    changes = (np.abs(cv2.GaussianBlur(c - np.median(c), (0, 0), 1)) for c in (sample.frame_change(), events))
    magenta, green = ((change / (np.percentile(change, 99) + 1e-3)).clip(0, 1) for change in changes)
    ground = sample.after.image * np.where(_seen_by_sensor(calibration), SEEN_BRIGHTNESS, UNSEEN_BRIGHTNESS)
    return np.dstack([ground + (255 - ground) * share for share in (magenta, green, magenta)]).astype(np.uint8)


def _seen_by_sensor(calibration: Calibration) -> NDArray[np.bool_]:
    return within(calibration.to_sensor(pixel_centres(calibration.frame.size)), calibration.sensor.size)


def _corner_distances(frame: Plane, events: Plane, mask: cv2.typing.MatLike) -> Iterator[float]:
    radius, reach = PATCH_PX // 2, int(SEARCH_SHARE * max(frame.shape))
    corners = cv2.goodFeaturesToTrack(
        frame, PATCHES_PER_SAMPLE, MIN_CORNER_QUALITY, radius, mask=mask, blockSize=CORNER_BLOCK_PX
    )
    if corners is None:
        return
    frame, events = np.pad(frame, radius), np.pad(events, radius + reach)
    for x, y in corners.reshape(-1, 2).astype(int):
        patch = frame[y : y + PATCH_PX, x : x + PATCH_PX]
        around = events[y : y + PATCH_PX + 2 * reach, x : x + PATCH_PX + 2 * reach]
        if peak := _clear_peak(np.asarray(cv2.matchTemplate(around, patch, cv2.TM_CCOEFF_NORMED))):
            yield math.dist(peak, (reach, reach))


def _clear_peak(scores: NDArray[np.float32]) -> tuple[float, float] | None:
    """To a fraction of a pixel. A patch on an edge or on a repeating pattern fits in many places, and has none."""
    y, x = divmod(int(scores.argmax()), scores.shape[1])
    rivals = scores.copy()
    rivals[
        max(0, y - PEAK_RADIUS_PX) : y + PEAK_RADIUS_PX + 1, max(0, x - PEAK_RADIUS_PX) : x + PEAK_RADIUS_PX + 1
    ] = -1
    on_border = min(x, y) == 0 or max(x, y) == len(scores) - 1
    if on_border or scores[y, x] < max(MIN_CORRELATION, rivals.max() + MIN_LEAD):
        return None
    return x + _parabola_vertex(*scores[y, x - 1 : x + 2]), y + _parabola_vertex(*scores[y - 1 : y + 2, x])


def _parabola_vertex(left: float, middle: float, right: float) -> float:
    return (left - right) / (2 * (left + right - 2 * middle) - 1e-9)
