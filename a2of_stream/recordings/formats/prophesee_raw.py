"""Prophesee RAW: EVT2, EVT2.1 and EVT3, with triggers."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.recordings.contents import Array, Chunk, Contents, EventTrack, Reading, records
from a2of_stream.recordings.formats import evt
from a2of_stream.recordings.formats.prophesee_header import header_size, read_header

_ENCODINGS = {"evt2": (evt.evt2, "<u4"), "evt21": (evt.evt2, "<i8"), "evt3": (evt.evt3, "<u2")}


def read(path: Path, reading: Reading) -> Contents:
    fields, start = read_header(path)
    encoding = (fields["format"] or f"evt{fields.get('evt', '')}").removesuffix(".0").replace(".", "")
    if encoding not in _ENCODINGS:
        found = "no `% evt` or `% format` line" if encoding == "evt" else f"the encoding {encoding[:20]!r}"
        raise InputError(f"{path} has {found} in its header; Prophesee RAW files in EVT2, EVT2.1 and EVT3 can be read")
    kernel, word = _ENCODINGS[encoding]
    reading.details["encoding"] = encoding.upper().replace("21", "2.1")

    def chunks() -> Iterator[Chunk]:
        decoder = evt.Decoder(kernel)
        legacy_order = None
        for words in records(path, start, word, evt.BLOCK_WORDS):
            if encoding == "evt21" and legacy_order is None:
                legacy_order = _has_legacy_order(words, fields.get("endianness"))
            if legacy_order:  # the halves of each word change places
                words = (words << 32) | ((words >> 32) & evt.EVT2_WORD_MASK)
            yield from decoder.decode(words)

    return Contents(events=EventTrack(chunks, header_size(fields, path), has_triggers=True))


def _has_legacy_order(words: Array, endianness: str | None) -> bool:
    """Where the header is silent, the time words tell: their other half is empty."""
    if endianness:
        return endianness == "legacy"
    first, second = words.view("<u4").reshape(-1, 2).T
    return _count_time_words(first, second) > _count_time_words(second, first)


def _count_time_words(opcode_half: Array, mask_half: Array) -> int:
    is_time = (opcode_half >> evt.EVT2_OPCODE_SHIFT) == evt.EVT2_TIME_HIGH
    return int(np.count_nonzero(is_time & (mask_half == 0)))
