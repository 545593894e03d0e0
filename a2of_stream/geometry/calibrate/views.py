"""What each camera saw change, as two pictures that can be compared."""

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.geometry.calibrate.samples import Plane, Sample, median_period_us
from a2of_stream.geometry.calibration import Calibration, Points, pixel_centres
from a2of_stream.packets import within

WIDE_PX, SHARP_PX = 17, 9  # the largest detail that is kept: for the rough fit, and for the exact one
HOT_PIXEL_EVENTS = 2  # a pixel's count is clipped to this many more than its neighbours'

Size = tuple[int, int]


def shrunk(size: Size, factor: float) -> Size:
    return max(8, round(size[0] / max(1, factor))), max(8, round(size[1] / max(1, factor)))


def rescale(points: Points, source: Size, target: Size) -> Points:
    return (points + 0.5) * [target[1] / source[1], target[0] / source[0]] - 0.5


def detail(change: Plane, size: Size, largest_px: int = WIDE_PX) -> Plane:
    """A band-pass filter: it removes the finest noise, and broad changes such as those of the exposure or light."""
    small = cv2.resize(change, size[::-1], interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.GaussianBlur(small, (0, 0), 1.0) - cv2.blur(small, (largest_px, largest_px)), np.float32)


def event_detail(change: Plane, size: Size, largest_px: int = WIDE_PX) -> Plane:
    ring = np.ones((3, 3), np.uint8)
    ring[1, 1] = 0
    most = cv2.dilate(np.abs(change), ring) + HOT_PIXEL_EVENTS
    return detail(np.clip(change, -most, most), size, largest_px)


def frame_px_per_sensor_px(calibration: Calibration) -> float:
    middle, right, down = calibration.to_frame(calibration.sensor.middle + np.array([[0, 0], [1, 0], [0, 1]]))
    return float(np.nan_to_num(np.sqrt(abs(np.linalg.det([right - middle, down - middle]))), nan=1.0))


class Views:
    """The samples on a grid that covers the sensor, is at most `side_px` wide, and is no finer than the frames."""

    def __init__(self, samples: list[Sample], calibration: Calibration, side_px: int) -> None:
        self.samples, self.sensor_size = samples, calibration.sensor.size
        self.period_us = median_period_us(samples)
        zoom = frame_px_per_sensor_px(calibration)
        factor = max(1, max(self.sensor_size) / side_px, 1 / zoom)
        self.size = shrunk(self.sensor_size, factor)
        self.frame_px = factor * zoom  # the size of a pixel of the grid
        self.frame_size = shrunk(calibration.frame.size, self.frame_px)
        self.frame_details = [detail(sample.frame_change(), self.frame_size) for sample in samples]
        self._centres = self.to_sensor(pixel_centres(self.size))

    def to_sensor(self, points: Points) -> Points:
        return rescale(points, self.size, self.sensor_size)

    def from_sensor(self, points: Points) -> Points:
        return rescale(points, self.sensor_size, self.size)

    def events(self, offset_us: float) -> list[Plane]:
        return [event_detail(sample.event_change(offset_us), self.size) for sample in self.samples]

    def frames(self, calibration: Calibration) -> tuple[list[Plane], NDArray[np.bool_]]:
        return self.warp(self.frame_details, calibration)

    def warp(self, planes: list[Plane], calibration: Calibration) -> tuple[list[Plane], NDArray[np.bool_]]:
        """Planes of `frame_size` on the grid, and where on it both cameras see, leaving out the borders."""
        where = rescale(calibration.to_frame(self._centres), calibration.frame.size, self.frame_size)
        seen = within(where, self.frame_size).astype(np.uint8)
        shared = cv2.erode(seen, np.ones((5, 5), np.uint8), borderType=cv2.BORDER_CONSTANT, borderValue=[0])
        where32 = np.nan_to_num(where).clip(-1, 1e4).astype(np.float32)
        changes = [
            np.asarray(cv2.remap(change, where32, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), np.float32)
            for change in planes
        ]
        return changes, shared > 0
