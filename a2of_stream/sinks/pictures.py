"""Small changes to images that more than one sink needs."""

import numpy as np

from a2of_stream.packets import Image


def as_rgb(image: Image) -> Image:
    import cv2

    return image if image.ndim == 3 else np.asarray(cv2.cvtColor(image, cv2.COLOR_GRAY2RGB))


def fit(image: Image, height: int, width: int) -> Image:
    """The image in its own proportions, centred on black."""
    import cv2

    if image.shape[:2] == (height, width):
        return image
    scale = min(height / image.shape[0], width / image.shape[1])
    rows, columns = (max(1, round(side * scale)) for side in image.shape[:2])
    top, left = (height - rows) // 2, (width - columns) // 2
    canvas = np.zeros((height, width, *image.shape[2:]), np.uint8)
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    canvas[top : top + rows, left : left + columns] = cv2.resize(image, (columns, rows), interpolation=method)
    return canvas
