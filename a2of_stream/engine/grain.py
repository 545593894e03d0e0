"""Gives a new frame the fine detail of its neighbours, which warping and blending have averaged away.

What is left of it is amplified until it has their energy. So the grain is the camera's own, and nothing is random.
"""

from typing import TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from a2of_stream.model.layers import box, halve, laplacian, luma, resize
from a2of_stream.packets import Image

CELL_PX = 16
SLOPE, OVERSHOOT = 1.1, 0.15  # the detail that is left is coarser than the neighbours', so it needs a little more
LEAST_LIMIT, MOST_LIMIT, MOST_ADDED = 0.6, 3.0, 1.0  # strong detail gains little, or spray would turn into speckle
UNIT = 64  # of detail, for white: its square must fit float16
NOISE_FLOOR = 4e-4

Energy = TypeVar("Energy", Tensor, NDArray[np.float32])


def missing_share(wanted: Energy, present: Energy) -> Energy:
    """By how much of itself to add to the detail."""
    amplitude = (present + NOISE_FLOOR) ** 0.5
    lack = ((wanted + NOISE_FLOOR) ** 0.5 / amplitude - 1).clip(min=0.0)
    limit = (MOST_ADDED / amplitude).clip(LEAST_LIMIT, MOST_LIMIT)
    return limit - (limit - SLOPE * lack - lack.clip(max=OVERSHOOT)).clip(min=0.0)


def detail_energy(image: Tensor) -> Tensor:
    return _energy(_detail(image))


def with_grain(frames: Tensor, energy: Tensor, amount: Tensor) -> tuple[Tensor, Tensor]:
    """Also returns the energy that the frames had."""
    present = _energy(detail := _detail(frames))
    share = missing_share(energy, present) * (amount / UNIT)
    return frames + detail * resize(share.to(frames.dtype), CELL_PX), present


def _detail(image: Tensor) -> Tensor:
    return laplacian(luma(image)) * UNIT


def _energy(detail: Tensor) -> Tensor:
    return box(resize(halve(detail * detail), 2 / CELL_PX).float(), 3)


def cell_energy(squares: NDArray[np.float32]) -> NDArray[np.float32]:
    """As `detail_energy`, from each cell's mean square Laplacian."""
    return np.asarray(cv2.blur(squares * UNIT**2, (3, 3), borderType=cv2.BORDER_CONSTANT), np.float32)


def image_detail_energy(image: Image) -> NDArray[np.float32]:
    """Of a whole 8-bit image, for frames that are made on the host. One row in eight stands for it."""
    if min(image.shape[:2]) < 3:
        return np.zeros((), np.float32)
    above, row, below = (image[start : len(image) - 2 + start : 8].astype(np.int16) for start in range(3))
    detail = 4 * row[:, 1:-1] - row[:, :-2] - row[:, 2:] - above[:, 1:-1] - below[:, 1:-1]
    return np.array(cv2.norm(detail, cv2.NORM_L2SQR) / detail.size * (UNIT / 4 / 255) ** 2, np.float32)


def image_with_grain(image: Image, energy: NDArray[np.float32]) -> Image:
    share = float(missing_share(energy, image_detail_energy(image)))
    kernel = np.array([[0, -share / 4, 0], [-share / 4, 1 + share, -share / 4], [0, -share / 4, 0]], np.float32)
    return np.asarray(cv2.filter2D(image, -1, kernel, borderType=cv2.BORDER_REPLICATE))
