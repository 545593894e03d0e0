"""Start flows from OpenCV's dense inverse search (DIS). On a CPU they take a fifth of PWC-Net's time.

DIS goes astray beside an occlusion. So each cell then tries the flows of cells nearby, and keeps the best fit.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.common.jit import kernel
from a2of_stream.events.maps import shrunk
from a2of_stream.packets import Image

START_STRIDE = 8  # of the network's start flows
SEARCH_STRIDE, MATCH_STRIDE = 4, 2  # of the images that DIS searches, and of those on which two flows are compared
SEARCH_STEPS = 24
LEAST_SIDE_PX = 32  # OpenCV refuses smaller images
NEIGHBOURS = 4, 2, 1  # how many cells away they are tried, in turn
LEAST_DIFFERENCE_PX = 1.5  # between two flows that are worth comparing
NOISE_LEVELS, LEAST_CHANGE_LEVELS = 1.2, 4
STRICTNESS = 10  # the power of the ratio of two mismatches that gives the odds between their flows
NETWORK_FAVOUR = 1.5  # the ratio of mismatches at which the odds are even
CELL, WINDOW = START_STRIDE // MATCH_STRIDE, 12  # in pixels of the images that are compared
BORDER = 16

Flows = NDArray[np.float32]  # (4, h, w), in the frame's pixels: x and y from frame 0 to frame 1, then back


def dis_flows(first: Image, second: Image, stride: int) -> Flows:
    """Of two images that were shrunk by `stride`, at their size."""
    height, width = first.shape[:2]
    below, right = (max(LEAST_SIDE_PX - side, 0) for side in (height, width))
    greys = (x if x.ndim == 2 else cv2.cvtColor(x, cv2.COLOR_RGB2GRAY) for x in (first, second))
    ends = [cv2.copyMakeBorder(grey, 0, below, 0, right, cv2.BORDER_REPLICATE) for grey in greys]
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    search.setFinestScale(0)
    search.setGradientDescentIterations(SEARCH_STEPS)
    flows = [search.calc(a, b, None) for a, b in (ends, ends[::-1])]  # type: ignore[call-overload]
    return np.concatenate([flow[:height, :width].transpose(2, 0, 1) for flow in flows]) * np.float32(stride)


class Match:
    """The start flows of two grey frames, whose sides are multiples of 8."""

    def __init__(self, first: Image, second: Image) -> None:
        halves = [shrunk(image, MATCH_STRIDE) for image in (first, second)]
        small0, small1 = (shrunk(x, SEARCH_STRIDE // MATCH_STRIDE) for x in halves)
        searched = dis_flows(small0, small1, SEARCH_STRIDE)
        self.flows = np.stack([shrunk(plane, START_STRIDE // SEARCH_STRIDE) for plane in searched])
        ends = [cv2.copyMakeBorder(x, BORDER, BORDER, BORDER, BORDER, cv2.BORDER_REPLICATE) for x in halves]
        self._ways = (*ends, self.flows[:2]), (*ends[::-1], self.flows[2:])
        for way in self._ways:
            for cells in NEIGHBOURS:
                _take_better(*way, way[2].copy(), np.array([(cells, 0), (-cells, 0), (0, cells), (0, -cells)]), 1.0)

    def take_better(self, others: Flows) -> None:
        """`others` are a network's, which knows of occlusions. DIS's flows stay only where they clearly fit better."""
        for way, other in zip(self._ways, (others[:2], others[2:])):
            _take_better(*way, other, np.zeros((1, 2), np.int64), NETWORK_FAVOUR)

    def fit(self) -> tuple[float, float]:
        """Where the frames differ: the flow's length in pixels, and the share of their difference that it leaves."""
        return _fit(*self._ways[0])


@kernel
def _mismatch(start: Image, end: Image, row: int, column: int, dx: float, dy: float) -> float:
    """The mean difference in levels around a cell at the nearest whole shift, or as far as the border allows."""
    top, left = row * CELL + BORDER - (WINDOW - CELL) // 2, column * CELL + BORDER - (WINDOW - CELL) // 2
    y = min(max(0.0, top + dy / MATCH_STRIDE), end.shape[0] - WINDOW - 1)
    x = min(max(0.0, left + dx / MATCH_STRIDE), end.shape[1] - WINDOW - 1)
    total = np.uint16(0)
    for step in range(WINDOW):
        for at in range(WINDOW):  # unsigned indices need no check for counting from the end
            here, there = np.uint64(top + step), np.uint64(np.int32(y + 0.5) + step)
            one, other = start[here, np.uint64(left + at)], end[there, np.uint64(np.int32(x + 0.5) + at)]
            total = np.uint16(total + np.uint8(max(one, other) - min(one, other)))
    return total / WINDOW**2 + NOISE_LEVELS


@kernel
def _take_better(
    start: Image, end: Image, flow: Flows, others: Flows, offsets: NDArray[np.int64], favour: float
) -> None:
    """Each cell takes a mean of its flow and of `others` at the `offsets` from it, in which the best fits prevail."""
    _, rows, columns = flow.shape
    for row in range(rows):
        for column in range(columns):
            own_x, own_y = flow[0, row, column], flow[1, row, column]
            own_mismatch, total, x, y = 0.0, 1.0, float(own_x), float(own_y)
            for down, right in offsets:
                at = min(max(row + down, 0), rows - 1), min(max(column + right, 0), columns - 1)
                other_x, other_y = others[0, at[0], at[1]], others[1, at[0], at[1]]
                if abs(other_x - own_x) + abs(other_y - own_y) > LEAST_DIFFERENCE_PX:
                    own_mismatch = own_mismatch or _mismatch(start, end, row, column, own_x, own_y)
                    weight = (
                        favour * own_mismatch / _mismatch(start, end, row, column, other_x, other_y)
                    ) ** STRICTNESS
                    total, x, y = total + weight, x + weight * other_x, y + weight * other_y
            flow[0, row, column], flow[1, row, column] = x / total, y / total


@kernel
def _fit(start: Image, end: Image, flow: Flows) -> tuple[float, float]:
    total, length_px, before, after = 1e-6, 0.0, 1e-6, 0.0
    for row in range(0, flow.shape[1], 2):
        for column in range(0, flow.shape[2], 2):
            dx, dy, still = flow[0, row, column], flow[1, row, column], _mismatch(start, end, row, column, 0, 0)
            weight = still - LEAST_CHANGE_LEVELS
            if weight > 0:
                total, length_px = total + weight, length_px + weight * np.hypot(dx, dy)
                before, after = before + weight * still, after + weight * _mismatch(start, end, row, column, dx, dy)
    return length_px / total, after / before
