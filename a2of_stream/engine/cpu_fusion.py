"""One frame's fusion on a CPU. A runtime would make a pass over memory for every few operations around the U-Net."""

import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.engine import cpu_fusion_kernels as kernels
from a2of_stream.engine.cpu_fusion_kernels import Bits, Maps
from a2of_stream.engine.cpu_grain import missing_shares
from a2of_stream.engine.grain import CELL_PX
from a2of_stream.engine.runner import Layout

OverRows = Callable[..., None]  # calls a kernel with its arguments, on runs of rows that make up the frame


class PairMaps(NamedTuple):
    """What the frames of a pair share. Each is a view of a buffer that the next pair overwrites."""

    corners: Bits  # (2, H, W, channels), as `write_corners` fills them
    ends: Maps
    steps: Maps
    whole: Maps
    energies: tuple[Maps, Maps]


class CpuFusion:
    """`inputs` and `heads` are the U-Net's buffers, with their channels last."""

    def __init__(self, layout: Layout, pair: PairMaps) -> None:
        (height, width), channels = layout.padded_size, layout.frame_format.channels
        self._pair = pair

        def planes(count: int, border: int = 0) -> Maps:
            return np.zeros((height, count, width + 2 * border), np.float32)

        self._kept, self._aside, self._sharp = planes(2 * channels + 2), planes(2), planes(channels)
        self._frame, self._luma = planes(channels, border=1), planes(1, border=1)
        self._squares = np.zeros((height // CELL_PX, width // CELL_PX), np.float32)
        self._amounts = np.zeros((height // CELL_PX, width), np.float32)

    def prepare(self, over_rows: OverRows, before: Maps, flows: Maps, tau: float, inputs: Bits) -> None:
        over_rows(
            kernels.make_inputs, *self._pair[:4], before, flows, np.float32(tau), self._kept, inputs.view(np.uint32)
        )

    def finish(self, over_rows: OverRows, heads: Bits, tau: float, grain: bool, levels: NDArray[np.uint8]) -> float:
        """Writes the frame, and returns a number that is not finite if any of it was not."""
        prior_logit = np.float32(math.log((1 - tau) / tau))
        over_rows(kernels.fuse, self._kept, heads, prior_logit, self._frame, self._aside)
        over_rows(kernels.sharpen, self._frame, self._aside, self._sharp, self._luma)
        over_rows(kernels.square_detail, self._luma, self._squares)
        if grain:
            wanted = np.asarray(cv2.addWeighted(self._pair.energies[0], 1 - tau, self._pair.energies[1], tau, 0))
            cv2.resize(missing_shares(wanted, self._squares), self._amounts.shape[::-1], self._amounts)
        else:
            self._amounts.fill(0)
        over_rows(kernels.make_levels, self._sharp, self._luma, self._amounts, levels.reshape(len(levels), -1))
        return cv2.sumElems(self._squares)[0]

    def write_confidence(self, over_rows: OverRows, heads: Bits, levels: NDArray[np.uint8]) -> None:
        over_rows(kernels.make_confidence, self._kept, heads, self._frame, self._aside, levels)
