"""`grain` for frames that are finished on the host."""

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.engine import grain
from a2of_stream.engine.grain import UNIT
from a2of_stream.engine.per_pixel import kernel_with, per_pixel
from a2of_stream.packets import Image

Energy = NDArray[np.float32]

_missing_share = per_pixel(grain.missing_share)


@kernel_with(grain)
def missing_shares(wanted: Energy, squares: Energy) -> Energy:
    """For each cell, from the mean square Laplacian in the 3×3 cells around it."""
    shares = np.empty_like(wanted)
    for row, column in np.ndindex(wanted.shape):
        around = squares[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2]
        shares[row, column] = _missing_share(wanted[row, column], np.float32(around.sum() * (UNIT**2 / 9)))
    return shares


@kernel_with(grain)
def _share(wanted: float, present: float) -> float:
    return _missing_share(np.float32(wanted), np.float32(present))


def image_detail_energy(image: Image) -> float:
    """Of a whole 8-bit image. One row in eight stands for it."""
    if min(image.shape[:2]) < 3:
        return 0.0
    above, row, below = (image[start : len(image) - 2 + start : 8].astype(np.int16) for start in range(3))
    detail = 4 * row[:, 1:-1] - row[:, :-2] - row[:, 2:] - above[:, 1:-1] - below[:, 1:-1]
    return cv2.norm(detail, cv2.NORM_L2SQR) / detail.size * (UNIT / 4 / 255) ** 2


def image_with_grain(image: Image, energy: float) -> Image:
    share = _share(energy, image_detail_energy(image))
    taps = np.array([[0, -share / 4, 0], [-share / 4, 1 + share, -share / 4], [0, -share / 4, 0]], np.float32)
    return np.asarray(cv2.filter2D(image, -1, taps, borderType=cv2.BORDER_REPLICATE))
