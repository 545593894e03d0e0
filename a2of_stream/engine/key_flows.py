"""The network's flows at a few times of a pair, carried to the times between. Each frame is still fused on its own."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.common.jit import kernel

FLOW_STRIDE = 2

Maps = NDArray[np.float32]


class KeyFlow(NamedTuple):
    tau: float
    flows: Maps  # (4, H/2, W/2): x and y to the pair's first frame, then to its second
    hint: Maps  # the features that the fusion takes with them


def key_slots(count: int, keys: int) -> list[int]:
    """Of `count` frames, the middle one of each of `keys` runs."""
    return [(2 * key + 1) * count // (2 * keys) for key in range(keys)]


def parabola_weights(key_tau: float, tau: float) -> tuple[float, float]:
    """Of a pixel's two flows, in its move to `tau` on the parabola through its places at 0, `key_tau` and 1."""
    return (tau - key_tau) * (tau - 1) / key_tau, tau * (tau - key_tau) / (1 - key_tau)


def interpolate(keys: Sequence[KeyFlow], tau: float, flows: Maps, hint: Maps) -> None:
    """Writes those at `tau`, from the key on each side of it."""
    before = next((key for key in reversed(keys) if key.tau <= tau), keys[0])
    after = next((key for key in keys if key.tau >= tau), keys[-1])
    share = (tau - before.tau) / (after.tau - before.tau) if after.tau > before.tau else 0.0
    flows.fill(0)
    for key, weight in ((before, 1 - share), (after, share)):
        if weight:
            _add_carried(key.flows, *map(np.float32, (*parabola_weights(key.tau, tau), weight)), flows)
    rows = [x.reshape(len(x), -1) for x in (before.hint, after.hint, hint)]
    cv2.addWeighted(rows[0], 1 - share, rows[1], share, 0, rows[2])


@kernel
def clamped_index(at: float, last: float) -> float | np.float32:
    """From 0 to `last`, even for a NaN, so that it is safe as an index."""
    return (at if at < last else last) if at > 0 else np.float32(0)


@kernel
def _add_carried(key: Maps, first: float, second: float, weight: float, flows: Maps) -> None:
    """Each cell takes the path of the key's cell that has come to it."""
    _, height, width = key.shape
    back, half = np.float32(-1 / FLOW_STRIDE), np.float32(0.5)
    last_row, last_column = np.float32(height - 1), np.float32(width - 1)
    sources, cells = np.empty(width, np.uint32), key.reshape(4, -1)
    for y in range(height):
        for x in range(width):
            column = np.float32(np.int32(x)) + half + back * (first * key[0, y, x] + second * key[2, y, x])
            row = np.float32(y) + half + back * (first * key[1, y, x] + second * key[3, y, x])
            sources[x] = np.int32(clamped_index(row, last_row)) * np.int32(width) + np.int32(
                clamped_index(column, last_column)
            )
        for axis in range(2):
            for x in range(width):
                to_first, to_second = cells[axis, sources[x]], cells[2 + axis, sources[x]]
                gone = first * to_first + second * to_second
                flows[axis, y, x] += weight * (to_first - gone)
                flows[2 + axis, y, x] += weight * (to_second - gone)
