"""A decoder for ECF, the compression of Metavision's HDF5 files, for which pip has no HDF5 plug-in.

A chunk is a word with the count and two flags, the first time, run-length encoded times, and the addresses in one of
three packings. Indexing is checked, so a damaged chunk raises `IndexError`.
"""

import numpy as np

from a2of_stream.common.jit import bounds_checked_kernel
from a2of_stream.recordings.contents import Array, Columns

MAX_EVENTS = 65535
HEADER_BYTES = 12
FLAG_BITS = 2
XP_PACKED = 0b01  # y is run-length encoded, and x and p share 12 bits
YXP_PACKED = 0b10  # y, x and p share 24 bits
ADDRESS_MASK = 0x7FF
PACKED_X_SHIFT = 1
PACKED_Y_SHIFT = 12
Y_RUN_BITS = 5
POLARITY_RUN_BITS = 7
X_MASK_BITS = 5
NIBBLE_BITS = 4
NIBBLE_MASK = 0xF
ESCAPE = 0xF  # as a step, it marks a digit of a long step; as a length, a long run
MAX_DIGIT_SHIFT = 56


def decode(chunk: bytes) -> Columns:
    header = int.from_bytes(chunk[:4], "little")
    first_us = int.from_bytes(chunk[4:HEADER_BYTES], "little", signed=True)
    count = header >> FLAG_BITS
    if count > MAX_EVENTS:
        raise ValueError(f"an ECF chunk claims {count} events")
    data = np.frombuffer(chunk, np.uint8)
    t_us = np.empty(count, np.int64)
    offset = _decode_times(data, first_us, t_us)

    if header & YXP_PACKED:
        packed = _unpack(chunk, offset, count, bits=24)
        x = (packed >> PACKED_X_SHIFT) & ADDRESS_MASK
        y = (packed >> PACKED_Y_SHIFT) & ADDRESS_MASK
        return Columns(t_us, x, y, (packed & 1) != 0)

    y = np.empty(count, np.uint16)
    offset = _decode_runs(data, offset, 2, Y_RUN_BITS, y)
    if header & XP_PACKED:
        packed = _unpack(chunk, offset, count, bits=12)
        return Columns(t_us, packed >> PACKED_X_SHIFT, y, (packed & 1) != 0)

    x = np.empty(count + X_MASK_BITS, np.uint16)  # the last mask may reach past the count
    offset = _decode_masked_x(data, offset, count, x)
    polarity = np.empty(count, np.uint16)
    _decode_runs(data, offset, 1, POLARITY_RUN_BITS, polarity)
    return Columns(t_us, x[:count], y, polarity != 0)


def _unpack(chunk: bytes, offset: int, count: int, bits: int) -> Array:
    """Four values lie in three words. Each of the middle two has its low part in the earlier word."""
    groups = (count + 3) // 4
    word_bytes = bits // 6
    a, b, c = np.frombuffer(chunk, f"<u{word_bytes}", 3 * groups, offset).reshape(-1, 3).T
    one_third, two_thirds = bits // 3, 2 * bits // 3
    first = a >> one_third
    second = _low_bits(a, one_third) | ((b >> two_thirds) << one_third)
    third = _low_bits(b, two_thirds) | ((c >> bits) << two_thirds)
    fourth = _low_bits(c, bits)
    return np.stack([first, second, third, fourth], 1).reshape(-1)[:count]


def _low_bits(words: Array, bits: int) -> Array:
    return words & ((1 << bits) - 1)


@bounds_checked_kernel
def _uint16(data: Array, offset: int) -> int:
    return int(data[offset]) | (int(data[offset + 1]) << 8)


@bounds_checked_kernel
def _decode_times(data: Array, t_us: int, out: Array) -> int:
    """Each byte is a time step above a run's length. Returns the offset after them."""
    offset = HEADER_BYTES
    filled = digit_shift = 0
    while filled < len(out):
        step_us = int(data[offset]) >> NIBBLE_BITS
        length = int(data[offset]) & NIBBLE_MASK
        offset += 1
        if step_us == ESCAPE:
            t_us += length << min(digit_shift, MAX_DIGIT_SHIFT)
            digit_shift += NIBBLE_BITS
            continue
        if length == ESCAPE:
            length = _uint16(data, offset)
            offset += 2
        t_us += step_us
        digit_shift = 0
        for index in range(filled, filled + length):
            out[index] = t_us
        filled += length
    return offset


@bounds_checked_kernel
def _decode_runs(data: Array, offset: int, item_bytes: int, length_bits: int, out: Array) -> int:
    """Each item is a value above a run's length, which follows in 16 bits if its own are all set."""
    length_mask = (1 << length_bits) - 1
    filled = 0
    while filled < len(out):
        item = _uint16(data, offset) if item_bytes == 2 else int(data[offset])
        offset += item_bytes
        length = item & length_mask
        if length == length_mask:
            length = _uint16(data, offset)
            offset += 2
        for index in range(filled, filled + length):
            out[index] = item >> length_bits
        filled += length
    return offset


@bounds_checked_kernel
def _decode_masked_x(data: Array, offset: int, count: int, out: Array) -> int:
    """Each word is an x above a mask of the columns after it, the nearest in the highest bit."""
    filled = 0
    while filled < count:
        word = _uint16(data, offset)
        offset += 2
        base_x = word >> X_MASK_BITS
        out[filled] = base_x
        filled += 1
        for distance in range(1, X_MASK_BITS + 1):
            if (word >> (X_MASK_BITS - distance)) & 1:
                out[filled] = base_x + distance
                filled += 1
    return offset
