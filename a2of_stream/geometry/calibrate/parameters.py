"""A map as a parameter vector, for least squares. Lengths are in half diagonals.

    0-1 shift    2-3 zoom × (cos, sin) of the turn    4-5 stretch    6-7 tilt    8-11, 12-15 each lens: k1, k2, centre

The first four are a similarity. The rest are the deformation, which is 0 for two ideal cameras that look the same way.
"""

import numpy as np
from numpy.typing import NDArray

from a2of_stream.geometry.calibration import Calibration, Lens, Points, pixel_centres
from a2of_stream.packets import within

COUNT = 16
SIMILARITY, LENSES = slice(0, 4), slice(8, COUNT)
SIMILARITY_STD = 0.3  # of one step, since the similarity itself can be anything
LENS_CENTRE_STD = 0.02
FINITE_DIFFERENCE = 1e-5
GRID_SIDE = 40

Array = NDArray[np.float64]


def to_vector(calibration: Calibration) -> Array:
    from_frame = np.linalg.inv(_to_pixels(calibration.frame, calibration.mirrored))
    matrix = from_frame @ calibration.homography @ _to_pixels(calibration.sensor)
    matrix /= matrix[2, 2]
    shift, tilt = matrix[:2, 2], matrix[2, :2]
    (a, b), (c, d) = matrix[:2, :2] - np.outer(shift, tilt)
    turn = complex(a + d, c - b) / 2
    stretch = complex(a - d, c + b) / 2 / turn
    lenses = [
        [lens.k1, lens.k2, *np.divide(lens.centre_offset_px, lens.half_diagonal_px)]
        for lens in (calibration.sensor, calibration.frame)
    ]
    return np.concatenate([shift, [turn.real, turn.imag, stretch.real, stretch.imag], tilt, *lenses])


def from_vector(vector: Array, like: Calibration) -> Calibration:
    """`like` gives the two sizes and the mirror."""
    x, y, cos, sin, along, across, tilt_x, tilt_y = vector[: LENSES.start]
    similarity = np.array([[cos, -sin, x], [sin, cos, y], [0, 0, 1]])
    stretch_and_tilt = np.array([[1 + along, across, 0], [across, 1 - along, 0], [tilt_x, tilt_y, 1]])
    from_sensor = np.linalg.inv(_to_pixels(like.sensor))
    matrix = _to_pixels(like.frame, like.mirrored) @ similarity @ stretch_and_tilt @ from_sensor
    update: dict[str, object] = {"homography": tuple(map(tuple, matrix.tolist()))}
    for name, (k1, k2, *centre) in zip(("sensor", "frame"), vector[LENSES].reshape(2, 4).tolist()):
        lens = getattr(like, name)
        centre_px = tuple(value * lens.half_diagonal_px for value in centre)
        update[name] = lens.model_copy(update={"k1": k1, "k2": k2, "centre_offset_px": centre_px})
    return like.model_copy(update=update)


def deformation(calibration: Calibration) -> Array:
    vector = to_vector(calibration)
    vector[SIMILARITY] = 0
    return vector


def prior_std(stretch: float, tilt: float, k1: float) -> Array:
    """The standard deviations of a Gaussian prior on the `deformation`."""
    lens = [k1, k1 / 3, LENS_CENTRE_STD, LENS_CENTRE_STD]
    return np.array([*[SIMILARITY_STD] * 4, stretch, stretch, tilt, tilt, *lens, *lens])


def stepped(calibration: Calibration, step: Array) -> Calibration:
    """The step is shortened if a lens model would fold back before the corners of its picture."""
    vector = to_vector(calibration)
    for share in (1, 1 / 2, 1 / 4, 1 / 8):
        moved = from_vector(vector + share * step, calibration)
        if _reaches_corners(moved.sensor) and _reaches_corners(moved.frame):
            return moved
    return calibration


def jacobian(calibration: Calibration, sensor_points: Points) -> Array:
    """∂(point in the frame) / ∂(parameter), of shape (points, 2, COUNT)."""
    vectors = to_vector(calibration) + np.eye(COUNT) * FINITE_DIFFERENCE
    moved = np.stack([from_vector(vector, calibration).to_frame(sensor_points) for vector in vectors], -1)
    return np.nan_to_num(moved - calibration.to_frame(sensor_points)[..., None]) / FINITE_DIFFERENCE


def shared_points(calibration: Calibration) -> Points:
    """An even grid of sensor points that the frame camera sees too."""
    shares = (pixel_centres((GRID_SIDE, GRID_SIDE)).reshape(-1, 2) + 0.5) / GRID_SIDE
    points = shares * calibration.sensor.size[::-1] - 0.5
    return points[within(calibration.to_frame(points), calibration.frame.size)]


def distance_px(one: Calibration, other: Calibration) -> float:
    """Root mean square between two maps over the shared view of the first, in frame pixels."""
    points = shared_points(one)
    squares = np.square(one.to_frame(points) - other.to_frame(points)).sum(-1)
    return float(np.sqrt(np.nanmean(squares))) if np.isfinite(squares).any() else np.inf


def _reaches_corners(lens: Lens) -> bool:
    corners = pixel_centres((2, 2)) * lens.size[::-1] - 0.5
    return bool(np.isfinite(lens.undistort(corners)).all())


def _to_pixels(lens: Lens, mirrored: bool = False) -> Array:
    matrix = np.diag([-lens.half_diagonal_px if mirrored else lens.half_diagonal_px, lens.half_diagonal_px, 1])
    matrix[:2, 2] = lens.middle
    return matrix
