"""jAER's aedat 1 and 2. The picture is oriented as jAER shows it: stored events count from the bottom right."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.recordings.contents import (
    Array,
    Chunk,
    Columns,
    Contents,
    Damaged,
    Edges,
    EventTrack,
    FrameTrack,
    Reading,
    records,
    unwrap,
)
from a2of_stream.recordings.formats.aedat2_chips import (
    DAVIS,
    DAVIS_SAMPLE_BIT,
    DAVIS_TRIGGER_BIT,
    DAVIS_TRIGGER_TYPE_MASK,
    Chip,
    inferred_chip,
    named_chip,
)
from a2of_stream.recordings.formats.aedat2_frames import read_frames
from a2of_stream.recordings.formats.aedat2_imu import ImuDecoder

MAX_HEADER_BYTES = 1 << 22  # jAER saves all its preferences there
SAMPLE_BLOCKS = 2  # enough to reach every pixel of a DAVIS346 in its readout
SAMPLE_STRIDE = 7
FALLING_EDGE = 2
_ADDRESS_TYPES = {b"1": ">u2", b"2": ">u4"}  # by the format's version
_END_OF_HEADER = re.compile(rb"^(?!#[^\0-\x08\n]*\n)", re.MULTILINE)
_CHIP_LINE = re.compile(rb"AEChip: *(?:\w+\.)*(\w+)", re.IGNORECASE)
Blocks = Iterator[tuple[Array, Array]]  # of times and addresses


def read(path: Path, reading: Reading) -> Contents:
    with path.open("rb") as file:
        head = file.read(MAX_HEADER_BYTES + 4096)
    if (address_type := _ADDRESS_TYPES.get(head[9:10])) is None:
        raise InputError(f"{path} is aedat {head[9:12].decode(errors='replace')!r}; DV can convert it to aedat4")
    header_bytes = next(_END_OF_HEADER.finditer(head)).start()
    if header_bytes > MAX_HEADER_BYTES:
        raise InputError(f"{path} has a header longer than the limit of {MAX_HEADER_BYTES >> 20} MiB")
    blocks = partial(_blocks, path, header_bytes, address_type)

    line = _CHIP_LINE.search(head, 0, header_bytes)
    name = line[1].decode() if line else ""
    chip = named_chip(name, reading.options.sensor_size, path)
    reading.details["chip"] = name if chip else "inferred from the addresses"
    chip = chip or inferred_chip(_sample(blocks()), name, reading.options.sensor_size, path)
    if chip.layout != DAVIS:
        return Contents(events=EventTrack(lambda: _dvs_events(blocks(), chip), chip.size))
    imu_decoder = partial(ImuDecoder, head[:header_bytes], name, path, reading)
    events = EventTrack(lambda: _davis_events(blocks(), chip, imu_decoder()), chip.size, has_triggers=True)
    return Contents(FrameTrack(lambda: read_frames(blocks(), chip, path, reading)), events, one_clock=True)


def _blocks(path: Path, start: int, address_type: str) -> Blocks:
    last_us = None
    for block in records(path, start, [("address", address_type), ("t", ">i4")]):
        t_us = unwrap(block["t"], last_us)
        last_us = int(t_us[-1])
        yield t_us, block["address"].astype(np.uint32)


def _sample(blocks: Blocks) -> Array:
    """Addresses from the start of the file, thinned out."""
    parts = [np.empty(0, np.uint32)]
    with suppress(Damaged):
        for _, address in islice(blocks, SAMPLE_BLOCKS):
            parts.append(address[::SAMPLE_STRIDE])
    return np.concatenate(parts)


def _columns(t_us: Array, address: Array, chip: Chip) -> Columns:
    layout, (height, width) = chip.layout, chip.size
    address = address.view(np.int32)  # signed, so that a pixel off the sensor stays off it
    return Columns(t_us, width - 1 - layout.x(address), height - 1 - layout.y(address), layout.on(address))


def _dvs_events(blocks: Blocks, chip: Chip) -> Iterator[Columns]:
    for t_us, address in blocks:
        is_event = address < chip.layout.address_limit  # the bits above mark sync pulses
        yield _columns(t_us[is_event], address[is_event], chip)


def _davis_events(blocks: Blocks, chip: Chip, imu: ImuDecoder) -> Iterator[Chunk]:
    for t_us, address in blocks:
        kinds = address & (DAVIS_SAMPLE_BIT | DAVIS_TRIGGER_BIT)
        if kinds.any():
            yield from imu.decode(t_us, address)
            is_trigger = kinds == DAVIS_TRIGGER_BIT
            if is_trigger.any():
                rising = (address[is_trigger] & DAVIS_TRIGGER_TYPE_MASK) != FALLING_EDGE
                yield Edges(t_us[is_trigger], rising, np.zeros(len(rising), int))
            is_event = kinds == 0
            t_us, address = t_us[is_event], address[is_event]
        yield _columns(t_us, address, chip)
