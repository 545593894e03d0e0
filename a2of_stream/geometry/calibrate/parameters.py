"""A map as a vector: two numbers each for shift, turn with zoom, stretch and tilt, and then four for each lens.

All after the first four are 0 for two ideal cameras that look the same way. Lengths are in half diagonals.
"""

import numpy as np
from numpy.typing import NDArray

from a2of_stream.geometry.calibration import Calibration, Lens, Points, pixel_centres
from a2of_stream.packets import within

COUNT, SIMILARITY_COUNT = 16, 4
LENSES = slice(8, COUNT)
MOST_MISS_PX, MOST_MISS_SHARE = 0.05, 0.1  # by which a step may differ from what its slopes promise
_NUDGE = 1e-5

Vector = NDArray[np.float64]


def to_vector(calibration: Calibration) -> Vector:
    matrix = np.linalg.inv(_to_pixels(calibration.frame, calibration.mirrored)) @ calibration.homography
    matrix = matrix @ _to_pixels(calibration.sensor)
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


def from_vector(vector: Vector, like: Calibration) -> Calibration:
    x, y, cos, sin, along, across, tilt_x, tilt_y = vector[:8]
    similarity = np.array([[cos, -sin, x], [sin, cos, y], [0, 0, 1]])
    bend = np.array([[1 + along, across, 0], [across, 1 - along, 0], [tilt_x, tilt_y, 1]])
    matrix = _to_pixels(like.frame, like.mirrored) @ similarity @ bend @ np.linalg.inv(_to_pixels(like.sensor))
    update: dict[str, object] = {"homography": tuple(map(tuple, matrix.tolist()))}
    for name, (k1, k2, *centre) in zip(("sensor", "frame"), vector[LENSES].reshape(2, 4).tolist()):
        lens = getattr(like, name)
        centre_px = tuple(value * lens.half_diagonal_px for value in centre)
        update[name] = lens.model_copy(update={"k1": k1, "k2": k2, "centre_offset_px": centre_px})
    return like.model_copy(update=update)


def bends(vector: Vector) -> Vector:
    """How it departs from two ideal cameras."""
    return np.append(np.zeros(SIMILARITY_COUNT), vector[SIMILARITY_COUNT:])


def spreads(stretch: float, tilt: float, k1: float) -> Vector:
    """How large the `bends` usually are. For the similarity, which can be anything, it is the size of a step."""
    return np.array([0.3] * SIMILARITY_COUNT + [stretch] * 2 + [tilt] * 2 + [k1, k1 / 3, 0.02, 0.02] * 2)


def stepped(calibration: Calibration, step: Vector) -> Calibration:
    """Moves the picture as `step` promises. Two lenses can nearly undo each other, so theirs is held back as needed."""
    points, now = shared_points(calibration, 12), to_vector(calibration)
    still, moves = calibration.to_frame(points), slopes(calibration, points)
    normal = np.tensordot(moves, moves, ((0, 1), (0, 1))) / max(1, len(points))
    for brake in (1e-3, 1, 1e1, 1e2, 1e3, 1e4, 1e9):
        brakes = np.full(COUNT, 1e-6)
        brakes[LENSES] = brake
        braked = np.linalg.solve(normal + np.diag(brakes), normal @ step)
        moved = from_vector(now + braked, calibration)
        promised = moves @ braked
        allowed = len(points) * MOST_MISS_PX**2 + np.square(MOST_MISS_SHARE * promised).sum()
        if np.square(moved.to_frame(points) - still - promised).sum() <= allowed and _unfolded(moved):
            break
    return moved


def straightened(calibration: Calibration, sensor_points: Points, tolerance_px: float) -> Calibration:
    """The least bent map that puts these points nearly where `calibration` does."""
    wanted, prior = calibration.to_frame(sensor_points), spreads(stretch=0.02, tilt=0.01, k1=0.03) ** -2
    vector = to_vector(calibration)
    vector[LENSES] = 0
    for _ in range(4):
        straight = from_vector(vector, calibration)
        moves = slopes(straight, sensor_points).reshape(-1, COUNT)
        weighted = moves.T / (max(1, len(wanted)) * tolerance_px**2)
        misses = np.nan_to_num(wanted - straight.to_frame(sensor_points)).reshape(-1)
        vector += np.linalg.solve(weighted @ moves + np.diag(prior), weighted @ misses - prior * bends(vector))
    straight = from_vector(vector, calibration)
    return straight if _unfolded(straight) else calibration


def slopes(calibration: Calibration, sensor_points: Points) -> Vector:
    """(points, 2, COUNT): how each point moves in the frame with each parameter."""
    nudged = to_vector(calibration) + np.eye(COUNT) * _NUDGE
    moved = np.stack([from_vector(vector, calibration).to_frame(sensor_points) for vector in nudged], -1)
    return np.nan_to_num(moved - calibration.to_frame(sensor_points)[..., None]) / _NUDGE


def shared_points(calibration: Calibration, side: int = 40) -> Points:
    """An even grid of sensor points that the frame camera sees too."""
    points = (pixel_centres((side, side)).reshape(-1, 2) + 0.5) / side * calibration.sensor.size[::-1] - 0.5
    return points[within(calibration.to_frame(points), calibration.frame.size)]


def distance_px(one: Calibration, other: Calibration) -> float:
    """Root mean square between two maps over the shared view of the first, in frame pixels."""
    points = shared_points(one)
    squares = np.square(one.to_frame(points) - other.to_frame(points)).sum(-1)
    return float(np.sqrt(np.nanmean(squares))) if np.isfinite(squares).any() else np.inf


def _unfolded(calibration: Calibration) -> bool:
    """Whether both lens models hold out to the corners of their pictures."""
    corners = pixel_centres((2, 2))
    return all(
        np.isfinite(lens.undistort(corners * lens.size[::-1] - 0.5)).all()
        for lens in (calibration.sensor, calibration.frame)
    )


def _to_pixels(lens: Lens, mirrored: bool = False) -> Vector:
    matrix = np.diag([-lens.half_diagonal_px if mirrored else lens.half_diagonal_px, lens.half_diagonal_px, 1])
    matrix[:2, 2] = lens.middle
    return matrix
