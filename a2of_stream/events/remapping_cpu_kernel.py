"""The operations of `remapping` for a CPU, with no temporary tensors and no thread pool."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from a2of_stream.common.jit import kernel
from a2of_stream.events.correction import BLOCK_PX, Origins
from a2of_stream.events.cpu_kernel import Areas, Planes

CHUNK_EVENTS = 1 << 14  # stays in the cache until it has been added up
HOLE_REACH_PX = 3  # from a hole to the neighbour that fills it

Copies = NDArray[np.int32]  # (N, 6): the top and left of a rectangle's source, its height and width, and its target's
_NO_SHARES, _NO_HOLES = np.empty((0, 0), np.float32), np.empty((0, 4), np.int64)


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


def rectangles(sources: Origins | None, size: tuple[int, int]) -> Copies:
    """Runs of blocks whose sources lie side by side, cut down to a frame of `size`."""
    if sources is None:
        return np.array([[0, 0, *size, 0, 0]], np.int32)
    copies = np.empty((sources.size // 2, 6), np.int32)
    return copies[: _find_runs(sources, *size, copies)]


def read_by(copies: Copies, size: tuple[int, int]) -> Areas:
    first, extent = copies[:, :2], copies[:, 2:4]
    return np.hstack(
        [(first - HOLE_REACH_PX).clip(0), np.minimum(first + extent + HOLE_REACH_PX, size)], dtype=np.int32
    )


@kernel
def _find_runs(sources: Origins, height: int, width: int, copies: Copies) -> int:
    count, columns = 0, sources.shape[1]
    for row in range(len(sources)):
        end = 0
        while end < columns:
            start, end = end, end + 1
            x, y = sources[row, start]
            while end < columns and sources[row, end, 1] == y and sources[row, end, 0] == x + (end - start) * BLOCK_PX:
                end += 1
            top, left = max(y, 0), max(x, 0)
            bottom, right = min(y + BLOCK_PX, height), min(x + (end - start) * BLOCK_PX, width)
            if top < bottom and left < right:
                copies[count, :4] = top, left, bottom - top, right - left
                copies[count, 4:] = row * BLOCK_PX + top - y, start * BLOCK_PX + left - x
                count += 1
    return count


def gather(
    out: Planes, sums: Planes, copies: Copies, shares: Planes = _NO_SHARES, holes: NDArray[np.int64] = _NO_HOLES
) -> None:
    _gather(out, sums, copies, shares, holes)


@kernel
def _gather(out: Planes, sums: Planes, copies: Copies, shares: Planes, holes: NDArray[np.int64]) -> None:
    for slot in range(len(out)):
        for channel in range(4):
            target_plane, plane = out[slot, channel], sums[slot, channel]
            for x, y, neighbour_x, neighbour_y in holes:
                plane[y, x] = plane[neighbour_y, neighbour_x]
            for top, left, height, width, target_top, target_left in copies:
                for row in range(height):
                    target, source = target_plane[target_top + row, target_left:], plane[top + row, left:]
                    if channel < 2 and top + row < len(shares):
                        share = shares[top + row, left : left + width]
                        for x in range(len(share)):
                            target[x] = source[x] * share[x]
                    else:
                        for x in range(width):
                            target[x] = source[x]


@kernel
def resample(out: Planes, source: Planes, copies: Copies, corners: NDArray[np.int32], weights: Planes) -> None:
    one, below = np.uint64(1), np.uint64(source.shape[3])
    for slot in range(len(out)):
        on, off = source[slot, 0].reshape(-1), source[slot, 1].reshape(-1)
        latest_on, latest_off = source[slot, 2].reshape(-1), source[slot, 3].reshape(-1)
        for top, left, height, width, target_top, target_left in copies:
            for row in range(min(height, len(corners) - top)):
                target = out[slot, :, target_top + row, target_left:]
                row_corners, row_weights = corners[top + row, left : left + width], weights[top + row, left:]
                for x in range(len(row_corners)):
                    right, down, seen = row_weights[x, 0], row_weights[x, 1], row_weights[x, 2]
                    a = np.uint64(row_corners[x])
                    b, c, d = a + one, a + below, a + below + one
                    upper, lower = on[a] + right * (on[b] - on[a]), on[c] + right * (on[d] - on[c])
                    target[0, x] = (upper + down * (lower - upper)) * seen
                    upper, lower = off[a] + right * (off[b] - off[a]), off[c] + right * (off[d] - off[c])
                    target[1, x] = (upper + down * (lower - upper)) * seen
                    nearest = a + np.uint64(right >= 0.5) + np.uint64(down >= 0.5) * below
                    target[2, x], target[3, x] = latest_on[nearest] * seen, latest_off[nearest] * seen
