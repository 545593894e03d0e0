"""The three operations of `remapping` for a CPU, with no temporary tensors and no thread pool."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from a2of_stream.common.jit import kernel

CHUNK_EVENTS = 1 << 14  # stays in the cache until it has been added up


def move_events(parts: Iterable[NDArray[np.int64]], addresses: NDArray[np.int32], flip: int) -> Iterator[NDArray]:
    """Each chunk is overwritten by the next."""
    moved = np.empty((CHUNK_EVENTS, 2), np.int64)
    for words in parts:
        for start in range(0, len(words), CHUNK_EVENTS):
            yield moved[: _move(moved, words[start : start + CHUNK_EVENTS], addresses, flip)]


@kernel
def _move(moved: NDArray[np.int64], words: NDArray[np.int64], addresses: NDArray[np.int32], flip: int) -> int:
    height, width = addresses.shape
    kept = 0
    for index in range(len(words)):
        old = words[index, 1]
        new = addresses[min((old >> 16) & 0xFFFF, height - 1), min(old & 0xFFFF, width - 1)]
        moved[kept, 0], moved[kept, 1] = words[index, 0], ((old ^ flip) >> 32 << 32) | new
        kept += new >= 0
    return kept


@kernel
def average(out: NDArray[np.float32], shares: NDArray[np.float32], holes: NDArray[np.int64]) -> None:
    for slot in range(len(out)):
        for channel in range(4):
            plane = out[slot, channel]
            if channel < 2:
                for y in range(shares.shape[0]):
                    row, share = plane[y], shares[y]
                    for x in range(len(share)):
                        row[x] *= share[x]
            for hole in range(len(holes)):
                plane[holes[hole, 1], holes[hole, 0]] = plane[holes[hole, 3], holes[hole, 2]]


@kernel
def resample(
    out: NDArray[np.float32], source: NDArray[np.float32], corners: NDArray[np.int32], weights: NDArray[np.float32]
) -> None:
    height, width = corners.shape
    one, below = np.uint64(1), np.uint64(source.shape[3])
    for slot in range(len(out)):
        on, off = source[slot, 0].reshape(-1), source[slot, 1].reshape(-1)
        latest_on, latest_off = source[slot, 2].reshape(-1), source[slot, 3].reshape(-1)
        out[slot, :, height:] = 0
        out[slot, :, :height, width:] = 0
        for y in range(height):
            for x in range(width):
                a, right, down, seen = np.uint64(corners[y, x]), weights[y, x, 0], weights[y, x, 1], weights[y, x, 2]
                b, c, d = a + one, a + below, a + below + one
                upper, lower = on[a] + right * (on[b] - on[a]), on[c] + right * (on[d] - on[c])
                out[slot, 0, y, x] = (upper + down * (lower - upper)) * seen
                upper, lower = off[a] + right * (off[b] - off[a]), off[c] + right * (off[d] - off[c])
                out[slot, 1, y, x] = (upper + down * (lower - upper)) * seen
                nearest = a + np.uint64(right >= 0.5) + np.uint64(down >= 0.5) * below
                out[slot, 2, y, x], out[slot, 3, y, x] = latest_on[nearest] * seen, latest_off[nearest] * seen
