"""Prophesee DAT, version 2."""

from collections.abc import Iterator
from pathlib import Path

from a2of_stream.errors import InputError
from a2of_stream.recordings.contents import Columns, Contents, EventTrack, Reading, records, unwrap
from a2of_stream.recordings.formats.prophesee_header import header_size, read_header

_EVENT_TYPES = (b"\x00\x08", b"\x0c\x08")  # "2D" and "CD", of eight bytes each
COORDINATE_BITS = 14
COORDINATE_MASK = (1 << COORDINATE_BITS) - 1
POLARITY_SHIFT = 28


def read(path: Path, reading: Reading) -> Contents:
    fields, start = read_header(path)
    with path.open("rb") as file:
        file.seek(start)
        kind = file.read(2)
    if not start or kind not in _EVENT_TYPES or fields.get("version", "2") != "2":
        raise InputError(f"{path} is not a Prophesee DAT file of version 2 that holds CD events")

    def chunks() -> Iterator[Columns]:
        last_us = None
        for block in records(path, start + 2, [("t", "<u4"), ("address", "<u4")]):
            t_us = unwrap(block["t"], last_us)
            last_us = int(t_us[-1])
            address = block["address"].copy()  # contiguous, so that the shifts are fast
            x = address & COORDINATE_MASK
            y = (address >> COORDINATE_BITS) & COORDINATE_MASK
            yield Columns(t_us, x, y, (address >> POLARITY_SHIFT) != 0)

    return Contents(events=EventTrack(chunks, header_size(fields, path)))
