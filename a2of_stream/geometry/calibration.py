"""The map between the event sensor's pixels and the frame camera's, and its YAML file.

Points are (x, y) along the last axis, and a pixel's centre has whole coordinates. NaN stands for a point that the other
camera cannot see at all: one behind it, or beyond where a lens model folds back.
"""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import yaml
from numpy.typing import NDArray
from pydantic import Field, field_validator
from typing_extensions import Self

from a2of_stream.common.settings import Settings, read_yaml, validate
from a2of_stream.errors import InputError
from a2of_stream.packets import MAX_SIDE_PX

FORMAT_VERSION = 1
ALIGNED: Literal["aligned"] = "aligned"
_RADII = np.linspace(0, 1.5, 1501)  # in half diagonals: somewhat past the corners

Points = NDArray[np.float64]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE_PX)]
Row = tuple[float, float, float]


class Lens(Settings):
    """A camera's size and radial distortion: radius r, in half diagonals, is seen at r·(1 + k1·r² + k2·r⁴)."""

    width: Side
    height: Side
    k1: float = 0.0
    k2: float = 0.0
    centre_offset_px: tuple[float, float] = (0.0, 0.0)  # of the distortion, from the middle of the image

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def middle(self) -> Points:
        return (np.array([self.width, self.height]) - 1) / 2

    @property
    def half_diagonal_px(self) -> float:
        return float(np.hypot(self.width, self.height) / 2)

    def distort(self, points: Points) -> Points:
        return self._move_radially(points, undo=False)

    def undistort(self, points: Points) -> Points:
        return self._move_radially(points, undo=True)

    def _move_radially(self, points: Points, undo: bool) -> Points:
        if self.k1 == self.k2 == 0:
            return points
        gains = 1 + self.k1 * _RADII**2 + self.k2 * _RADII**4
        rising = np.diff(_RADII * gains, prepend=-1) > 0
        monotonic = np.logical_and.accumulate(rising)  # up to where the model folds back
        radii, gains = _RADII[monotonic], gains[monotonic]
        if undo:
            radii, gains = radii * gains, 1 / gains
        centre = self.middle + self.centre_offset_px
        offsets = points - centre
        radius = np.hypot(offsets[..., 0], offsets[..., 1]) / self.half_diagonal_px
        return centre + offsets * np.interp(radius, radii, gains, right=np.nan)[..., None]


class Calibration(Settings):
    version: Annotated[int, Field(ge=1, le=FORMAT_VERSION)]
    sensor: Lens
    frame: Lens
    homography: tuple[Row, Row, Row]  # undistorted sensor pixels → undistorted frame pixels; a mirror is part of it

    @field_validator("homography")
    @classmethod
    def _invertible(cls, rows: tuple[Row, Row, Row]) -> tuple[Row, Row, Row]:
        if np.linalg.matrix_rank(rows) < 3:
            raise ValueError("the matrix has no inverse")
        return rows

    @classmethod
    def aligned(cls, sensor_size: tuple[int, int], frame_size: tuple[int, int]) -> Self:
        """Two grids whose borders lie on each other. Sizes are (H, W)."""
        sensor, frame = (Lens(width=width, height=height) for height, width in (sensor_size, frame_size))
        x, y = frame.width / sensor.width, frame.height / sensor.height
        homography = (x, 0.0, (x - 1) / 2), (0.0, y, (y - 1) / 2), (0.0, 0.0, 1.0)
        return cls(version=FORMAT_VERSION, sensor=sensor, frame=frame, homography=homography)

    @property
    def mirrored(self) -> bool:
        return bool(np.linalg.det(self._matrix()) < 0)

    def to_frame(self, sensor_points: Points) -> Points:
        return self.frame.distort(project(self._matrix(), self.sensor.undistort(sensor_points)))

    def to_sensor(self, frame_points: Points) -> Points:
        return self.sensor.distort(project(np.linalg.inv(self._matrix()), self.frame.undistort(frame_points)))

    def _matrix(self) -> NDArray[np.float64]:
        """The homography with the sign that puts the sensor's middle in front of the camera."""
        matrix = np.array(self.homography)
        return matrix if matrix[2] @ [*self.sensor.middle, 1] > 0 else -matrix


def project(matrix: NDArray[np.floating], points: Points) -> Points:
    x, y, depth = (points[..., 0] * a + points[..., 1] * b + c for a, b, c in matrix)
    return np.stack([x, y], -1) / np.where(depth > 0, depth, np.nan)[..., None]


def pixel_centres(size: tuple[int, int]) -> Points:
    return np.stack(np.meshgrid(np.arange(size[1], dtype=float), np.arange(size[0], dtype=float)), -1)


def load_calibration(path: Path) -> Calibration:
    if not path.exists():
        raise InputError(f"geometry: there is no calibration file {path}; `a2of-stream calibrate` makes one")
    values = read_yaml(path)
    if "version" not in values:
        raise InputError(f"{path} has no `version`, so it is not a file from `a2of-stream calibrate`")
    if values["version"] != str(FORMAT_VERSION):
        raise InputError(f"{path} has format version {values['version']}, and this release reads {FORMAT_VERSION}")
    return validate(Calibration, values, path)


def calibration_yaml(calibration: Calibration, notes: str = "") -> str:
    comments = "".join(f"# {line}\n" for line in ["An a2of-stream calibration.", *notes.splitlines()])
    values = calibration.model_dump(mode="json")
    return comments + yaml.safe_dump(values, sort_keys=False, default_flow_style=None)
