"""A decoder for ECF, the compression of Metavision's HDF5 files, for which pip has no HDF5 plug-in.

A chunk is a word with the count and two flags, the first time, runs of equal times, and the addresses in one of three
packings. Indexing is checked, so a damaged chunk raises `IndexError`.
"""

import numpy as np

from a2of_stream.jit import bounds_checked_kernel
from a2of_stream.sources.recordings.contents import Array, Columns

MAX_EVENTS = 65535


def decode(chunk: bytes) -> Columns:
    head, first_us = int.from_bytes(chunk[:4], "little"), int.from_bytes(chunk[4:12], "little", signed=True)
    count = head >> 2
    if count > MAX_EVENTS:
        raise ValueError(f"an ECF chunk claims {count} events")
    data, t_us = np.frombuffer(chunk, np.uint8), np.empty(count, np.int64)
    at = _times(data, first_us, t_us)
    if head & 2:
        packed = _unpack(chunk, at, count, 24)
        return Columns(t_us, packed >> 1 & 0x7FF, packed >> 12 & 0x7FF, packed & 1 != 0)
    x, y, p = np.empty(count + 5, np.uint16), np.empty(count, np.uint16), np.empty(count, np.uint16)
    at = _runs(data, at, 2, 5, y)
    if head & 1:
        packed = _unpack(chunk, at, count, 12)
        return Columns(t_us, packed >> 1, y, packed & 1 != 0)
    _runs(data, _masked_x(data, at, count, x), 1, 7, p)
    return Columns(t_us, x[:count], y, p != 0)


def _unpack(chunk: bytes, at: int, count: int, bits: int) -> Array:
    """Four values lie in three words. Each of the middle two has its low part in the earlier word."""
    groups, third = -(-count // 4), bits // 3
    a, b, c = np.frombuffer(chunk, f"<u{bits // 6}", 3 * groups, at).reshape(-1, 3).T
    second = a & (1 << third) - 1 | b >> 2 * third << third
    third_value = b & (1 << 2 * third) - 1 | c >> bits << 2 * third
    return np.stack([a >> third, second, third_value, c & (1 << bits) - 1], 1).reshape(-1)[:count]


@bounds_checked_kernel
def _word(data: Array, at: int) -> int:
    return int(data[at]) | int(data[at + 1]) << 8


@bounds_checked_kernel
def _times(data: Array, t_us: int, out: Array) -> int:
    """A byte is a step and a run's length. A step of 15 marks a digit of a long step, and a length of 15 a long run."""
    at, filled, digit = 12, 0, 0
    while filled < len(out):
        step, length = int(data[at]) >> 4, int(data[at]) & 15
        at += 1
        if step == 15:
            t_us, digit = t_us + (length << min(digit, 56)), digit + 4
            continue
        if length == 15:
            length, at = _word(data, at), at + 2
        t_us, digit = t_us + step, 0
        for index in range(filled, filled + length):
            out[index] = t_us
        filled += length
    return at


@bounds_checked_kernel
def _runs(data: Array, at: int, width: int, length_bits: int, out: Array) -> int:
    """Items of `width` bytes: a value above a run's length, which follows in a word if its bits are all set."""
    filled, longest = 0, (1 << length_bits) - 1
    while filled < len(out):
        item = _word(data, at) if width == 2 else int(data[at])
        length, at = item & longest, at + width
        if length == longest:
            length, at = _word(data, at), at + 2
        for index in range(filled, filled + length):
            out[index] = item >> length_bits
        filled += length
    return at


@bounds_checked_kernel
def _masked_x(data: Array, at: int, count: int, out: Array) -> int:
    """Words of an x above five bits that stand for the five columns after it."""
    filled = 0
    while filled < count:
        word, at = _word(data, at), at + 2
        for ahead in range(6):
            if (word | 32) >> 5 - ahead & 1:
                out[filled] = (word >> 5) + ahead
                filled += 1
    return at
