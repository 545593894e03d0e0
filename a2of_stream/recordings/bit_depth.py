"""Stored images to 8 bits. Cameras write 10, 12 or 14 bits into 16-bit files, which would come out nearly black."""

from collections.abc import Iterable

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.packets import Image
from a2of_stream.recordings.contents import Array

BIT_DEPTHS = (8, 10, 12, 14, 16)
MAX_HOT_SHARE = 0.001  # of an image's values may exceed its depth
MAX_HOT_VALUES = 64  # and no more than this, so that a small bright object is not taken for hot pixels


def checked_image(stored: Array, origin: object) -> Array:
    """Grey or RGB, of 8 or 16 bits."""
    if stored.ndim == 3:
        stored = stored[..., 0] if stored.shape[2] < 3 else stored[..., :3]
    if stored.dtype.kind != "u" or stored.dtype.itemsize > 2 or stored.ndim not in (2, 3):
        raise InputError(f"{origin} holds {stored.dtype} images of shape {stored.shape}; 8 or 16 bits are needed")
    return stored


def bits_in_use(image: Array) -> int:
    hot_values = min(int(MAX_HOT_SHARE * image.size), MAX_HOT_VALUES)
    return next(bits for bits in BIT_DEPTHS if np.count_nonzero(image > (1 << bits) - 1) <= hot_values)


def infer_bit_depth(images: Iterable[Array]) -> int:
    """Black images tell nothing, so they alone give 16."""
    depth = 0
    for image in images:
        if image.any():
            depth = max(depth, bits_in_use(image))
        if depth == 16:
            break
    return depth or 16


def to_8_bits(image: Array, bit_depth: int) -> Image:
    """What exceeds the depth becomes white."""
    if image.dtype.itemsize == 2:
        image = np.minimum(image >> (bit_depth - 8), 255)
    return np.ascontiguousarray(image, np.uint8)
