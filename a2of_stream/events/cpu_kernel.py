"""`tensor.fill_tensors` for a CPU, in one pass over the events."""

from collections.abc import Sequence

import numba
import numpy as np
from numpy.typing import NDArray
from torch import Tensor


def fill_tensors(out: Tensor, parts: Sequence[Tensor], t0_us: int, t1_us: int, cuts_us: Tensor) -> None:
    planes, started = out.numpy(), 0
    ends_us = np.append(cuts_us.numpy(), t1_us)
    for words in parts:
        started = _add(planes, started, words.numpy(), t0_us, ends_us)
    _start(planes, started, len(planes))


@numba.njit(cache=True, nogil=True)
def _start(planes: NDArray[np.float32], started: int, wanted: int) -> None:
    """Each slice of time starts as a copy of the one before, made when its first event comes."""
    for step in range(started, wanted):
        target, source = planes[(step + 1) % len(planes)].reshape(-1), planes[step].reshape(-1)
        for cell in range(len(target)):
            target[cell] = source[cell] if step else 0


@numba.njit(cache=True, nogil=True)
def _add(
    planes: NDArray[np.float32], started: int, words: NDArray[np.int64], t0_us: int, ends_us: NDArray[np.int64]
) -> int:
    slots, _, height, width = planes.shape
    cells, area, t1_us = planes.reshape(-1), height * width, ends_us[-1]
    per_us, step = 1 / (t1_us - t0_us), 0
    for index in range(len(words)):
        t_us, address = words[index, 0], words[index, 1]
        x, y = address & 0xFFFF, (address >> 16) & 0xFFFF
        if t_us <= t0_us or t_us > t1_us or x >= width or y >= height:
            continue
        while t_us > ends_us[step]:
            step += 1
        while step and t_us <= ends_us[step - 1]:
            step -= 1
        if step >= started:
            _start(planes, started, step + 1)
            started = step + 1
        cell = (((address >> 32) & 0xFF) == 0) * area + y * width + x
        share = np.float32((t_us - t0_us) * per_us)
        for later in range(step + 1, started + 1):  # more than once only for an event that came out of order
            at = np.uint64(cell + (later * 4 * area if later < slots else 0))
            cells[at] += 1
            cells[at + np.uint64(2 * area)] = max(cells[at + np.uint64(2 * area)], share)
    return started
