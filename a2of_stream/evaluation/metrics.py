"""How close an 8-bit frame is to the true one."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.packets import Image

PSNR_CAP_DB = 100.0  # for equal frames, so that a mean stays finite


def interpolation_error(frame: Image, truth: Image) -> float:
    """Root mean square difference in grey levels."""
    return math.sqrt(cv2.norm(frame, truth, cv2.NORM_L2SQR) / truth.size)


def psnr_db(frame: Image, truth: Image) -> float:
    error = interpolation_error(frame, truth)
    return min(20 * math.log10(255 / error), PSNR_CAP_DB) if error else PSNR_CAP_DB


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
