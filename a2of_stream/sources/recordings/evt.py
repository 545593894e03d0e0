"""Decoders for Prophesee's EVT2, EVT2.1 and EVT3 words, and for the ROS encoding that is modelled on EVT3."""

from collections.abc import Callable, Iterator

import numpy as np

from a2of_stream.jit import kernel
from a2of_stream.sources.recordings.contents import Array, Columns, Edges

BLOCK_WORDS = 1 << 15
# Each kernel fills the arrays t, x, y and p, and rows of (time, rising, channel), and returns both counts.
Kernel = Callable[..., tuple[int, int]]
_BIT = np.zeros(37, np.int64)  # which power of two leaves a remainder: those below 2**32 all differ modulo 37
_BIT[(1 << np.arange(32)) % 37] = np.arange(32)


class Decoder:
    """Keeps the state of one stream, whose words may come in pieces of any length."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.state = np.array([-1, 0, 0, 0, 0])  # the time's high part, which is unknown at first, then the kernel's
        self.columns = [np.empty(32 * BLOCK_WORDS, kind) for kind in (np.int64, np.uint16, np.uint16, bool)]
        self.edges = np.empty((BLOCK_WORDS, 3), np.int64)

    def decode(self, words: Array) -> Iterator[Columns | Edges]:
        for start in range(0, len(words), BLOCK_WORDS):
            block = np.require(words[start : start + BLOCK_WORDS], requirements=["C", "A", "W"])
            events, edges = self.kernel(block, self.state, *self.columns, self.edges)
            if edges:
                yield Edges(*self.edges[:edges].T.copy())
            if events:
                yield Columns(*(column[:events].copy() for column in self.columns))


@kernel
def _next_high(high: int, stored: int, bits: int) -> int:
    """A long fall is a wrap, even if the words around it were lost. A short one is a step back, even across a wrap."""
    period = 1 << bits
    if high < 0:
        return stored
    step = stored - high % period
    if step <= -period // 2:
        step += period
    elif step > period - 16 and high >= period:
        step -= period
    return high + step


@kernel
def evt2(words: Array, state: Array, t: Array, x: Array, y: Array, p: Array, edges: Array) -> tuple[int, int]:
    """Words of 32 bits. EVT2.1 is given as words of 64: an EVT2 word, above a mask of 32 pixels."""
    high, count, edge_count, masked = state[0], 0, 0, words.itemsize == 8
    for stored in words:
        word = (int(stored) >> 32 if masked else int(stored)) & 0xFFFFFFFF
        kind, t_us = word >> 28, high << 6 | word >> 22 & 63
        if kind == 8:
            high = _next_high(high, word & 0xFFFFFFF, 28)
        elif high >= 0 and kind <= 1:
            mask, column = int(stored) & 0xFFFFFFFF if masked else 1, word >> 11 & 0x7FF
            while mask:
                lowest = mask & -mask
                t[count], x[count], y[count], p[count] = t_us, column + _BIT[lowest % 37], word & 0x7FF, kind
                count, mask = count + 1, mask ^ lowest
        elif high >= 0 and kind == 10:
            edges[edge_count] = t_us, word & 1, word >> 8 & 31
            edge_count += 1
    state[0] = high
    return count, edge_count


@kernel
def evt3(words: Array, state: Array, t: Array, x: Array, y: Array, p: Array, edges: Array) -> tuple[int, int]:
    high, low, row, base, polarity = state
    count = edge_count = 0
    for word in words:
        kind, value = int(word) >> 12, int(word) & 0xFFF
        if kind == 2 and high >= 0:
            t[count], x[count], y[count], p[count] = high << 12 | low, value & 0x7FF, row, value >> 11
            count += 1
        elif kind == 0:
            row = value & 0x7FF
        elif kind == 6:
            low = value
        elif kind == 3:
            base, polarity = value & 0x7FF, value >> 11
        elif (kind == 4 or kind == 5) and high >= 0:
            length = 12 if kind == 4 else 8
            for bit in range(length):
                t[count], x[count], y[count], p[count] = high << 12 | low, base + bit, row, polarity
                count += value >> bit & 1
            base += length
        elif kind == 8:
            before, high = high, _next_high(high, value, 12)
            low = low if high == before else 0
        elif kind == 10 and high >= 0:
            edges[edge_count] = high << 12 | low, value & 1, value >> 8
            edge_count += 1
    state[:] = high, low, row, base, polarity
    return count, edge_count


@kernel
def libcaer_cmp(words: Array, state: Array, t: Array, x: Array, y: Array, p: Array, edges: Array) -> tuple[int, int]:
    """It runs down columns, and its times count from each message's base."""
    high, low, column, base, polarity = state
    count = 0
    for word in words:
        kind, value = int(word) >> 12, int(word) & 0xFFF
        if kind == 3:
            t[count], x[count], y[count], p[count] = high << 12 | low, column, value & 0x7FF, value >> 11
            count += 1
        elif kind == 5:
            for bit in range(8):
                t[count], x[count], y[count], p[count] = high << 12 | low, column, base + bit, polarity
                count += value >> bit & 1
            base += 8
        elif kind == 0:
            high = value
        elif kind == 1:
            low = value
        elif kind == 2:
            column = value & 0x7FF
        elif kind == 4:
            base, polarity = value & 0x7FF, value >> 11
    state[:] = high, low, column, base, polarity
    return count, 0
