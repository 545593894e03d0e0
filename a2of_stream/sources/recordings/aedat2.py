"""jAER's aedat2, from a DAVIS or a DVS128. It is turned as jAER shows it: events count from the bottom right."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.jit import kernel
from a2of_stream.sources.recordings.contents import (
    Array,
    Chunk,
    Columns,
    Contents,
    Edges,
    EventTrack,
    FrameTrack,
    Reading,
    StoredFrame,
    records,
    unwrap,
)

MAX_HEADER_BYTES = 1 << 22  # jAER saves all its preferences there
_HEADER = re.compile(rb"(?:#[^\0-\x08\n]*\n)*+")
_CHIPS = {"dvs128": (128, 128), "tmpdiff128": (128, 128), "346": (260, 346), "240": (180, 240), "640": (480, 640)}
_SAMPLE, _SPECIAL = 1 << 31, 1 << 10
Blocks = Iterator[tuple[Array, Array]]  # of times and addresses


def read(path: Path, reading: Reading) -> Contents:
    with path.open("rb") as file:
        head = file.read(MAX_HEADER_BYTES + 4096)
    if not head.startswith(b"#!AER-DAT2"):
        raise InputError(f"{path} is aedat {head[9:12].decode(errors='replace')!r}; DV can convert it to aedat4")
    header = next(_HEADER.finditer(head))[0]
    if len(header) > MAX_HEADER_BYTES:
        raise InputError(f"{path} has a header longer than the limit of {MAX_HEADER_BYTES >> 20} MiB")
    chip = "".join(re.findall(r"aechip:(.*)", header.decode(errors="replace").lower())[:1])
    size = reading.options.sensor_size or next((size for name, size in _CHIPS.items() if name in chip), None)
    if size is None:
        raise InputError(f"{path} does not name a known sensor in an `AEChip` line: give --sensor-size")
    blocks = partial(_blocks, path, len(header))
    if "dvs128" in chip or "tmpdiff128" in chip:
        return Contents(events=EventTrack(lambda: map(_dvs128_events, blocks()), size))
    events = EventTrack(lambda: _davis_events(blocks(), size), size, has_triggers=True)
    return Contents(FrameTrack(lambda: _frames(blocks(), size, path, reading)), events)


def _blocks(path: Path, start: int) -> Blocks:
    last_us = None
    for block in records(path, start, [("address", ">u4"), ("t", ">i4")]):
        t_us = unwrap(block["t"], last_us)
        last_us = int(t_us[-1])
        yield t_us, block["address"].astype(np.uint32)


def _dvs128_events(block: tuple[Array, Array]) -> Columns:
    t_us, address = (column[block[1] < 1 << 15] for column in block)
    return Columns(t_us, 127 - (address >> 1 & 127), 127 - (address >> 8 & 127), address & 1 == 0)


def _davis_events(blocks: Blocks, size: tuple[int, int]) -> Iterator[Chunk]:
    for t_us, address in blocks:
        kinds = address & (_SAMPLE | _SPECIAL)
        if kinds.any():
            if (special := kinds == _SPECIAL).any():  # the low bits are 2 for a falling edge
                yield Edges(t_us[special], address[special] & 7 != 2, np.zeros(special.sum(), int))
            t_us, address = t_us[kinds == 0], address[kinds == 0]
        address = address.view(np.int32)
        yield Columns(
            t_us, size[1] - 1 - (address >> 12 & 0x3FF), size[0] - 1 - (address >> 22), address & 1 << 11 != 0
        )


def _frames(blocks: Blocks, size: tuple[int, int], path: Path, reading: Reading) -> Iterator[StoredFrame]:
    """A pixel is its reset read less its signal read."""
    levels, state = np.zeros((2, *size), np.int16), np.zeros(3, np.int64)
    stages, last_stage = np.zeros(size, np.int64), None
    for t_us, address in blocks:
        at = 0
        while (at := _read_out(t_us, address, at, levels, stages, state)) >= 0:
            if last_stage and state[0] > last_stage + 2:
                reading.note(f"{path}: frames whose readout is not whole are left out")
            last_stage = state[0]
            image = ((levels[0] - levels[1]).clip(0) >> 2).astype(np.uint8)
            # With either shutter, the exposure lies midway between the first read and the last.
            yield StoredFrame(int(state[2] + t_us[at - 1]) // 2, image.view)


@kernel
def _read_out(t_us: Array, address: Array, start: int, levels: Array, stages: Array, state: Array) -> int:
    """Store reads until a frame is whole, and return where to go on, or −1 at the end of the block.

    A pixel's stage is `stage` after its reset read and one more after its signal read. Unlike the events' x, a
    read's runs from the left. A frame that lost reads is passed over.
    """
    height, width = stages.shape
    stage, count, first_us = state
    for at in range(start, len(address)):
        word = int(address[at])
        x, y, is_signal = word >> 12 & 0x3FF, height - 1 - (word >> 22 & 0x1FF), word >> 10 & 1
        if word & (_SAMPLE | 1 << 11) != _SAMPLE or x >= width or y < 0:
            continue
        if not is_signal and (count == 0 or stages[y, x] >= stage):
            stage, count, first_us = stage + 2, 0, t_us[at]
        if not is_signal or (count and stages[y, x] == stage):
            levels[is_signal, y, x], stages[y, x], count = word & 0x3FF, stage + is_signal, count + 1
        elif count:  # the reset read is missing, so this frame began before the recording or lost some
            stage, count = stage + 2, 0
        if count == 2 * height * width:
            state[:] = stage, 0, first_us
            return at + 1
    state[:] = stage, count, first_us
    return -1
