"""The host's view of the recent events. Estimates take a bounded, even sample, so their cost ignores the event rate."""

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from a2of_stream.common.jit import kernel
from a2of_stream.packets import EventBatch, event_words

MOST_HELD_EVENTS = 1 << 24

Words = NDArray[np.int64]  # (N, 2), as `packets.event_words` gives them


class Sample(NamedTuple):
    words: Words
    stride: int  # how many events each one stands for


class RecentEvents:
    def __init__(self, most_events: int = MOST_HELD_EVENTS) -> None:
        self._batches: deque[tuple[int, Words]] = deque()
        self._held, self._most_events = 0, most_events

    def push(self, batch: EventBatch) -> None:
        while self._held > self._most_events:
            self._held -= len(self._batches.popleft()[1])
        if len(batch.events):
            self._batches.append((batch.until_us, event_words(batch.events)))
            self._held += len(batch.events)

    def release(self, t_us: int) -> None:
        while self._batches and self._batches[0][0] <= t_us:
            self._held -= len(self._batches.popleft()[1])

    def between(self, t0_us: int, t1_us: int) -> list[Words]:
        """The events in (t0, t1], in parts that are not empty."""
        parts = (_between(words, t0_us, t1_us) for until_us, words in self._batches if until_us > t0_us)
        return [words for words in parts if len(words)]

    def sample(self, t0_us: int, t1_us: int, most: int) -> Sample:
        parts = self.between(t0_us, t1_us)
        stride, skip, taken = sum(map(len, parts)) // most + 1, 0, [np.empty((0, 2), np.int64)]
        for words in parts:
            taken.append(words[skip::stride])
            skip = (skip - len(words)) % stride
        return Sample(np.concatenate(taken), stride)


@kernel
def _between(words: Words, t0_us: int, t1_us: int) -> Words:
    start, end = np.searchsorted(words[:, 0], t0_us, "right"), np.searchsorted(words[:, 0], t1_us, "right")
    return words[start:end]
