"""Sharpens the edges of the network's flows on a CPU. They fade over several pixels, and bend what lies beside them.

In each pass a cell tries the flows of four cells nearby, and takes a mean in which those prevail that best fit the
frames and the events.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.engine import cpu_fusion_kernels, key_flows
from a2of_stream.engine.cpu_fusion_kernels import Bits, Maps, warp_row, write_corners
from a2of_stream.engine.key_flows import FLOW_STRIDE
from a2of_stream.engine.per_pixel import kernel_with
from a2of_stream.model import fusion

PASSES = ((0, 6), (2, 2))  # in cells: a neighbour, which quarter turns take to the other three
WINDOW_CELLS = 3
NOISE = np.float32(0.012)  # the mismatch of a perfect fit, as a share of white
ROUNDING = 1e-3
# A small gap to the events is their noise. A large one must prevail, or the corners of fast things turn grey.
GAP_WEIGHT, GAP_GROWTH = np.float32(0.4), np.float32(9)
_CELLS_PER_PX = np.float32(1 / FLOW_STRIDE)

_kernel = kernel_with(cpu_fusion_kernels, key_flows, fusion)


def sharpen_edges(flows: Maps, intensity: Maps, tau: float) -> None:
    """In place. Both are (4, H/2, W/2), as `model.realtime` has them."""
    corners = np.empty((2, *flows.shape[1:], 1), np.uint32)
    for end, words in zip(intensity[2:], corners):
        write_corners(cv2.convertScaleAbs(end, alpha=255)[..., None], words)
    integrated = cv2.addWeighted(intensity[0], 1 - tau, intensity[1], tau, 0)
    trust = _trust(intensity)
    for down, right in PASSES:
        reach = max(down, right)
        padded = np.stack([cv2.copyMakeBorder(x, reach, reach, reach, reach, cv2.BORDER_REPLICATE) for x in flows])
        offsets = np.array([(0, 0), (down, right), (-right, down), (-down, -right), (right, -down)]) + reach
        mismatches = np.empty((len(offsets), *flows.shape[1:]), np.float32)
        _compare(padded, offsets, corners, integrated, trust, mismatches)
        for plane in mismatches:
            cv2.blur(plane, (WINDOW_CELLS, WINDOW_CELLS), plane)
        _mix(padded, offsets, mismatches, flows)


def _trust(intensity: Maps) -> Maps:
    """In the events. It is 0 where the frames changed and no event came, as beyond the sensor's view."""
    by_events, by_frames = np.abs(intensity[:2] - intensity[2:]).sum(0), np.abs(intensity[2] - intensity[3])
    return np.asarray((by_events > ROUNDING) | (by_frames < NOISE), np.float32)


@_kernel
def _compare(
    padded: Maps, offsets: NDArray[np.int64], corners: Bits, integrated: Maps, trust: Maps, mismatches: Maps
) -> None:
    """How far the warped ends are from each other, and the nearer one, which is not hidden, from the events."""
    height, width = integrated.shape
    flow, found = np.empty((2, width), np.float32), np.empty((2, width), np.uint32)
    warped = np.empty((2, 1, width), np.float32)
    for y in range(height):
        for candidate, (down, right) in enumerate(offsets):
            for end in range(2):
                for axis in range(2):
                    row = padded[2 * end + axis, y + down, right:]
                    for x in range(width):
                        flow[axis, x] = row[x] * _CELLS_PER_PX
                warp_row(corners[end], y, flow, found, warped[end])
            for x in range(width):
                first, second, seen = warped[0, 0, x], warped[1, 0, x], integrated[y, x]
                gap = min(abs(seen - first), abs(seen - second)) * trust[y, x]
                mismatches[candidate, y, x] = abs(first - second) + gap * (GAP_WEIGHT + GAP_GROWTH * gap) + NOISE


@_kernel
def _mix(padded: Maps, offsets: NDArray[np.int64], mismatches: Maps, flows: Maps) -> None:
    """A neighbour's odds against a cell's own flow are half the eighth power of the ratio of their mismatches."""
    _, height, width = flows.shape
    weights, totals = np.empty(width, np.float32), np.empty(width, np.float32)
    for y in range(height):
        totals.fill(1)
        for candidate in range(1, len(offsets)):
            down, right = offsets[candidate]
            for x in range(width):
                weight = (mismatches[0, y, x] / mismatches[candidate, y, x]) ** 8 * np.float32(0.5)
                totals[x] += weight
                weights[x] = weight / totals[x]
            for plane in range(4):
                row, mean = padded[plane, y + down, right:], flows[plane, y]
                for x in range(width):
                    mean[x] += weights[x] * (row[x] - mean[x])
