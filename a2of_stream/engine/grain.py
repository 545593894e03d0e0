"""Gives a new frame the fine detail of its neighbours, which warping and blending have averaged away.

What is left of it is amplified until it has their energy. So the grain is the camera's own, and nothing is random.
"""

from typing import TypeVar

import cv2
import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from a2of_stream.model.layers import box, halve, luma, resize
from a2of_stream.packets import Image

CELL_PX = 16
OVERSHOOT = 1.8  # the detail that is left is coarser than the neighbours', so equal energy would still look soft
MOST_GAIN = 0.7  # more would turn spray into speckle
UNIT = 64  # of detail, for white: its square must fit float16
NOISE_FLOOR = 4e-4

Energy = TypeVar("Energy", Tensor, NDArray[np.float32])


def missing_share(wanted: Energy, present: Energy) -> Energy:
    """By how much of itself to add to the detail."""
    return (OVERSHOOT * (((wanted + NOISE_FLOOR) / (present + NOISE_FLOOR)) ** 0.5 - 1)).clip(0.0, MOST_GAIN)


def detail_energy(image: Tensor) -> Tensor:
    return _energy(_detail(image))


def with_grain(frames: Tensor, energy: Tensor, amount: Tensor) -> tuple[Tensor, Tensor]:
    """Also returns the energy that the frames had."""
    present = _energy(detail := _detail(frames))
    share = missing_share(energy, present) * (amount / UNIT)
    return frames + detail * resize(share.to(frames.dtype), CELL_PX), present


def _detail(image: Tensor) -> Tensor:
    """The brightness less its mean over 3×3 pixels."""
    brightness = luma(image)
    padded = F.pad(brightness, [1] * 4, "replicate")
    rows = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
    return brightness * UNIT - (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) * (UNIT / 9)


def _energy(detail: Tensor) -> Tensor:
    return box(resize(halve(detail * detail), 2 / CELL_PX).float(), 3)


def image_detail_energy(image: Image) -> NDArray[np.float32]:
    """Of a whole 8-bit image, for frames that are made on the host. Every fourth band of rows stands for it."""
    bands = image[: len(image) // 16 * 16].reshape(-1, 16, *image.shape[1:])[:, :4] if len(image) >= 16 else image[None]
    rows = bands.reshape(-1, *image.shape[1:])
    detail = cv2.absdiff(rows, cv2.blur(rows, (3, 3))).reshape(len(bands), bands.shape[1], -1)[:, 1:3]
    return np.array(cv2.norm(detail.reshape(-1), cv2.NORM_L2SQR) / max(detail.size, 1) * (UNIT / 255) ** 2, np.float32)


def image_with_grain(image: Image, energy: NDArray[np.float32]) -> Image:
    share = float(missing_share(energy, image_detail_energy(image)))
    return np.asarray(cv2.addWeighted(image, 1 + share, cv2.blur(image, (3, 3)), -share, 0))
