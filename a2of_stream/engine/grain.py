"""Gives a new frame the fine detail of its neighbours, which warping and blending have averaged away.

What is left of it is amplified until it has their energy. So the grain is the camera's own, and nothing is random.
"""

from torch import Tensor, clamp, relu, sqrt

from a2of_stream.model.layers import box, halve, laplacian, luma, resize

CELL_PX = 16
SLOPE, OVERSHOOT = 1.1, 0.15  # the detail that is left is coarser than the neighbours', so it needs a little more
CURVATURE = 0.15  # and the less of it is left, the coarser it is
LEAST_LIMIT, MOST_LIMIT, MOST_ADDED = 0.6, 5.0, 1.8  # strong detail gains little, or spray would turn into speckle
MOST_ADDED_PREDICTING = 1.0  # the predictor does not smooth what it is unsure of
UNIT = 64  # of detail, for white: its square must fit float16
NOISE_FLOOR = 4e-4


def missing_share(wanted: Tensor, present: Tensor, most_added: float = MOST_ADDED) -> Tensor:
    """By how much of itself to add to the detail. It is a formula for `per_pixel` too."""
    amplitude = sqrt(present + NOISE_FLOOR)
    lack = relu(sqrt(wanted + NOISE_FLOOR) / amplitude - 1.0)
    limit = clamp(most_added / amplitude, LEAST_LIMIT, MOST_LIMIT)
    return limit - relu(limit - (SLOPE + CURVATURE * lack) * lack - clamp(lack, 0.0, OVERSHOOT))


def detail_energy(image: Tensor) -> Tensor:
    return _energy(_detail(image))


def with_grain(frames: Tensor, energy: Tensor, amount: Tensor, predicts: bool) -> tuple[Tensor, Tensor]:
    """Also returns the energy that the frames had."""
    present = _energy(detail := _detail(frames))
    share = missing_share(energy, present, MOST_ADDED_PREDICTING if predicts else MOST_ADDED) * (amount / UNIT)
    return frames + detail * resize(share.to(frames.dtype), CELL_PX), present


def _detail(image: Tensor) -> Tensor:
    return laplacian(luma(image)) * UNIT


def _energy(detail: Tensor) -> Tensor:
    return box(resize(halve(detail * detail), 2 / CELL_PX).float(), 3)
