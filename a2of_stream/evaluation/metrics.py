"""How close an 8-bit frame is to the true one."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.packets import Image

PSNR_CAP_DB = 100.0  # for equal frames, so that a mean stays finite
MOVING_LEVELS = 12
_LEAST_ENERGY = 1e-3


def motion_mask(true_frames: Sequence[Image]) -> Image:
    """1 within 4 px of where a pair's true frames, in grey and blurred 5×5, range over more than 12 levels."""
    spread = np.ptp([cv2.blur(_grey(image), (5, 5)) for image in true_frames], axis=0)
    return np.asarray(cv2.dilate((spread > MOVING_LEVELS).view(np.uint8), np.ones((9, 9), np.uint8)))


def interpolation_error(frame: Image, truth: Image, mask: Image | None = None) -> float:
    """Root mean square difference in grey levels."""
    count = truth.size if mask is None else np.count_nonzero(mask) * truth.size // mask.size
    return math.sqrt(cv2.norm(frame, truth, cv2.NORM_L2SQR, mask) / count)


def psnr_db(frame: Image, truth: Image, mask: Image | None = None) -> float:
    error = interpolation_error(frame, truth, mask)
    return min(20 * math.log10(255 / error), PSNR_CAP_DB) if error else PSNR_CAP_DB


def detail(frame: Image, truth: Image) -> float:
    """The ratio of their Laplacians' energy. Below 1 the frame is softer, or less grainy, than the true one."""
    made, true = (float(np.square(cv2.Laplacian(_grey(image), -1)).mean()) for image in (frame, truth))
    return (made + _LEAST_ENERGY) / (true + _LEAST_ENERGY)


def _grey(image: Image) -> NDArray[np.float32]:
    levels = image.astype(np.float32)
    return levels if levels.ndim == 2 else np.asarray(cv2.transform(levels, np.full((1, 3), 1 / 3)))


def ssim(frame: Image, truth: Image) -> float:
    """Structural similarity in an 11-pixel Gaussian window, averaged over the channels and all whole windows."""

    def local_mean(x: NDArray[np.float64]) -> NDArray[np.float64]:
        mean = np.asarray(cv2.GaussianBlur(x, (11, 11), 1.5), np.float64)
        return mean[5:-5, 5:-5] if min(x.shape[:2]) > 10 else mean

    a, b = frame.astype(np.float64), truth.astype(np.float64)
    mean_a, mean_b = local_mean(a), local_mean(b)
    product, squares = mean_a * mean_b, mean_a**2 + mean_b**2
    covariance, variances = local_mean(a * b) - product, local_mean(a * a + b * b) - squares
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    return float(np.mean((2 * product + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2))))
