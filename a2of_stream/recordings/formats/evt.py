"""Decoders for Prophesee's EVT2, EVT2.1 and EVT3 words, and for the ROS encoding that is modelled on EVT3.

The top four bits of a word are its opcode. Events that precede the first TIME_HIGH word have no time, and are skipped.
"""

from collections.abc import Callable, Iterator

import numpy as np

from a2of_stream.common.jit import kernel
from a2of_stream.recordings.contents import Array, Columns, Edges

BLOCK_WORDS = 1 << 15
MAX_EVENTS_PER_WORD = 32
# Each kernel fills the arrays t, x, y and p, and rows of (time, rising, channel), and returns both counts.
Kernel = Callable[..., tuple[int, int]]

ADDRESS_BITS = 11
ADDRESS_MASK = (1 << ADDRESS_BITS) - 1
UNKNOWN_TIME = -1
MAX_STEP_BACK = 16  # of TIME_HIGH, across a wrap

EVT2_CD_OFF = 0x0
EVT2_CD_ON = 0x1
EVT2_TIME_HIGH = 0x8
EVT2_EXT_TRIGGER = 0xA
EVT2_WORD_MASK = 0xFFFFFFFF
EVT2_OPCODE_SHIFT = 28
EVT2_TIME_HIGH_BITS = 28
EVT2_TIME_HIGH_MASK = (1 << EVT2_TIME_HIGH_BITS) - 1
EVT2_TIME_LOW_SHIFT = 22
EVT2_TIME_LOW_BITS = 6
EVT2_TIME_LOW_MASK = (1 << EVT2_TIME_LOW_BITS) - 1
EVT2_CHANNEL_MASK = 0x1F
CHANNEL_SHIFT = 8

EVT3_ADDR_Y = 0x0
EVT3_ADDR_X = 0x2
EVT3_VECT_BASE_X = 0x3
EVT3_VECT_12 = 0x4
EVT3_VECT_8 = 0x5
EVT3_TIME_LOW = 0x6
EVT3_TIME_HIGH = 0x8
EVT3_EXT_TRIGGER = 0xA
PAYLOAD_BITS = 12  # of a 16-bit word
PAYLOAD_MASK = (1 << PAYLOAD_BITS) - 1

CMP_TIME_HIGH = 0x0
CMP_TIME_LOW = 0x1
CMP_ADDR_X = 0x2
CMP_ADDR_Y = 0x3
CMP_VECT_BASE_Y = 0x4
CMP_VECT_8 = 0x5

# Counts trailing zeros: the powers of two below 2**32 all differ modulo 37.
_MODULUS = 37
_BIT_INDEX = np.zeros(_MODULUS, np.int64)
_BIT_INDEX[(1 << np.arange(32)) % _MODULUS] = np.arange(32)


class Decoder:
    """Keeps the state of one stream, whose words may come in pieces of any length."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.state = np.array([UNKNOWN_TIME, 0, 0, 0, 0])  # time high, time low, line, vector base, polarity
        capacity = MAX_EVENTS_PER_WORD * BLOCK_WORDS
        self.columns = [np.empty(capacity, kind) for kind in (np.int64, np.uint16, np.uint16, bool)]
        self.edges = np.empty((BLOCK_WORDS, 3), np.int64)

    def reset_time(self) -> None:
        self.state[:2] = 0

    def decode(self, words: Array) -> Iterator[Columns | Edges]:
        for start in range(0, len(words), BLOCK_WORDS):
            block = np.require(words[start : start + BLOCK_WORDS], requirements=["C", "A", "W"])
            events, edges = self.kernel(block, self.state, *self.columns, self.edges)
            if edges:
                yield Edges(*self.edges[:edges].T.copy())
            if events:
                yield Columns(*(column[:events].copy() for column in self.columns))


@kernel
def _unwrap_time_high(time_high: int, stored: int, bits: int) -> int:
    """A long fall is a wrap, even if the words around it were lost. A short one is a step back, even across a wrap."""
    if time_high < 0:
        return stored
    period = 1 << bits
    step = stored - time_high % period
    if step <= -period // 2:
        step += period
    elif step > period - MAX_STEP_BACK and time_high >= period:
        step -= period
    return time_high + step


@kernel
def evt2(words: Array, state: Array, t: Array, x: Array, y: Array, p: Array, edges: Array) -> tuple[int, int]:
    """Words of 32 bits. EVT2.1 is given as words of 64: an EVT2 word, above a mask of 32 pixels."""
    time_high = state[0]
    is_evt21 = words.itemsize == 8
    count = edge_count = 0
    for stored in words:
        if is_evt21:
            word = (int(stored) >> 32) & EVT2_WORD_MASK
            pixel_mask = int(stored) & EVT2_WORD_MASK
        else:
            word = int(stored) & EVT2_WORD_MASK
            pixel_mask = 1
        opcode = word >> EVT2_OPCODE_SHIFT
        time_low = (word >> EVT2_TIME_LOW_SHIFT) & EVT2_TIME_LOW_MASK
        t_us = (time_high << EVT2_TIME_LOW_BITS) | time_low
        if opcode == EVT2_TIME_HIGH:
            time_high = _unwrap_time_high(time_high, word & EVT2_TIME_HIGH_MASK, EVT2_TIME_HIGH_BITS)
        elif time_high >= 0 and EVT2_CD_OFF <= opcode <= EVT2_CD_ON:
            base_x = (word >> ADDRESS_BITS) & ADDRESS_MASK
            while pixel_mask:
                lowest_bit = pixel_mask & -pixel_mask
                t[count] = t_us
                x[count] = base_x + _BIT_INDEX[lowest_bit % _MODULUS]
                y[count] = word & ADDRESS_MASK
                p[count] = opcode
                count += 1
                pixel_mask ^= lowest_bit
        elif time_high >= 0 and opcode == EVT2_EXT_TRIGGER:
            channel = (word >> CHANNEL_SHIFT) & EVT2_CHANNEL_MASK
            edges[edge_count] = t_us, word & 1, channel
            edge_count += 1
    state[0] = time_high
    return count, edge_count


@kernel
def evt3(words: Array, state: Array, t: Array, x: Array, y: Array, p: Array, edges: Array) -> tuple[int, int]:
    time_high, time_low, row, base_x, polarity = state
    count = edge_count = 0
    for word in words:
        opcode = int(word) >> PAYLOAD_BITS
        payload = int(word) & PAYLOAD_MASK
        t_us = (time_high << PAYLOAD_BITS) | time_low
        if opcode == EVT3_ADDR_X and time_high >= 0:
            t[count] = t_us
            x[count] = payload & ADDRESS_MASK
            y[count] = row
            p[count] = payload >> ADDRESS_BITS
            count += 1
        elif opcode == EVT3_ADDR_Y:
            row = payload & ADDRESS_MASK
        elif opcode == EVT3_TIME_LOW:
            time_low = payload
        elif opcode == EVT3_VECT_BASE_X:
            base_x = payload & ADDRESS_MASK
            polarity = payload >> ADDRESS_BITS
        elif opcode in (EVT3_VECT_12, EVT3_VECT_8) and time_high >= 0:
            length = 12 if opcode == EVT3_VECT_12 else 8
            for bit in range(length):
                t[count] = t_us
                x[count] = base_x + bit
                y[count] = row
                p[count] = polarity
                count += (payload >> bit) & 1  # an unset pixel is overwritten, which is faster than a branch
            base_x += length
        elif opcode == EVT3_TIME_HIGH:
            previous = time_high
            time_high = _unwrap_time_high(time_high, payload, PAYLOAD_BITS)
            if time_high != previous:
                time_low = 0
        elif opcode == EVT3_EXT_TRIGGER and time_high >= 0:
            edges[edge_count] = t_us, payload & 1, payload >> CHANNEL_SHIFT
            edge_count += 1
    state[:] = time_high, time_low, row, base_x, polarity
    return count, edge_count


@kernel
def libcaer_cmp(words: Array, state: Array, t: Array, x: Array, y: Array, p: Array, edges: Array) -> tuple[int, int]:
    """Its vectors run down columns, and its times count from each message's time base."""
    time_high, time_low, column, base_y, polarity = state
    count = 0
    for word in words:
        opcode = int(word) >> PAYLOAD_BITS
        payload = int(word) & PAYLOAD_MASK
        t_us = (time_high << PAYLOAD_BITS) | time_low
        if opcode == CMP_ADDR_Y:
            t[count] = t_us
            x[count] = column
            y[count] = payload & ADDRESS_MASK
            p[count] = payload >> ADDRESS_BITS
            count += 1
        elif opcode == CMP_VECT_8:
            for bit in range(8):
                t[count] = t_us
                x[count] = column
                y[count] = base_y + bit
                p[count] = polarity
                count += (payload >> bit) & 1
            base_y += 8
        elif opcode == CMP_TIME_HIGH:
            time_high = payload
        elif opcode == CMP_TIME_LOW:
            time_low = payload
        elif opcode == CMP_ADDR_X:
            column = payload & ADDRESS_MASK
        elif opcode == CMP_VECT_BASE_Y:
            base_y = payload & ADDRESS_MASK
            polarity = payload >> ADDRESS_BITS
    state[:] = time_high, time_low, column, base_y, polarity
    return count, 0
