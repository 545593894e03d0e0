"""The stack of `tensor` for a CPU, in one pass over the events."""

from collections.abc import Iterable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

from a2of_stream.common.jit import kernel

LOOK_AHEAD = 24  # events; a large tensor is not in the cache, and waiting for each cell would take most of the time


Planes = NDArray[np.float32]
Areas = NDArray[np.int32]  # (N, 4): top, left, bottom and right


def fill_tensors(
    planes: Planes,
    parts: Iterable[NDArray[np.int64]],
    t0_us: int,
    t1_us: int,
    cuts_us: Sequence[int],
    areas: Areas | None = None,
) -> None:
    """Outside `areas`, which may overlap, the planes are left with values of no meaning."""
    areas = np.array([[0, 0, *planes.shape[2:]]], np.int32) if areas is None else areas
    started, ends_us = 0, np.array([*cuts_us, t1_us], np.int64)
    for words in parts:
        started = _add(planes, areas, started, words, t0_us, ends_us)
    _start(planes, areas, started, len(planes))


@intrinsic
def _prefetch(typing_context: Any, address: Any) -> Any:
    """Only a hint, so any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(prefetch, [builder.inttoptr(arguments[0], pointer), word(1), word(3), word(1)])

    return numba.void(address), generate


@kernel
def _is_off(address: int) -> bool:
    return ((address >> 32) & 0xFF) == 0


@kernel
def _start(planes: Planes, areas: Areas, started: int, wanted: int) -> None:
    """Each slice of time starts as a copy of the one before, made when its first event comes."""
    for step in range(started, wanted):
        for channel in range(4):
            target_plane, source_plane = planes[(step + 1) % len(planes), channel], planes[step, channel]
            for top, left, bottom, right in areas:
                for y in range(top, bottom):
                    target, source = target_plane[y, left:right], source_plane[y, left:right]
                    for x in range(len(target)):
                        target[x] = source[x] if step else 0


@kernel
def _add(
    planes: Planes, areas: Areas, started: int, words: NDArray[np.int64], t0_us: int, ends_us: NDArray[np.int64]
) -> int:
    slots, _, height, width = planes.shape
    cells, area, t1_us = planes.reshape(-1), height * width, ends_us[-1]
    per_us, step = 1 / (t1_us - t0_us), 0
    for index in range(len(words)):
        if index + LOOK_AHEAD < len(words):
            ahead = ((step + 1) % slots * 4 + _is_off(words[index + LOOK_AHEAD, 1])) * area
            ahead += ((words[index + LOOK_AHEAD, 1] >> 16) & 0xFFFF) * width + (words[index + LOOK_AHEAD, 1] & 0xFFFF)
            _prefetch(cells.ctypes.data + np.uint64(4 * ahead))
            _prefetch(cells.ctypes.data + np.uint64(4 * (ahead + 2 * area)))
        t_us, address = words[index, 0], words[index, 1]
        x, y = address & 0xFFFF, (address >> 16) & 0xFFFF
        if t_us <= t0_us or t_us > t1_us or x >= width or y >= height:
            continue
        while t_us > ends_us[step]:
            step += 1
        while step and t_us <= ends_us[step - 1]:
            step -= 1
        if step >= started:
            _start(planes, areas, started, step + 1)
            started = step + 1
        cell = _is_off(address) * area + y * width + x
        share = np.float32((t_us - t0_us) * per_us)
        for later in range(step + 1, started + 1):  # more than once only for an event that came out of order
            at = np.uint64(cell + (later * 4 * area if later < slots else 0))
            cells[at] += 1
            cells[at + np.uint64(2 * area)] = max(cells[at + np.uint64(2 * area)], share)
    return started
