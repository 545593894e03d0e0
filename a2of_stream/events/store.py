"""The memory of an event ring, and the making of tensors from it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from a2of_stream.events.correction import FalseEvents, Origins
from a2of_stream.events.remapping import Remapping

Words = TypeVar("Words", Tensor, NDArray[np.int64])


class Request(NamedTuple):
    """For the stack that `tensor` defines."""

    t0_us: int
    t1_us: int
    cuts_us: Sequence[int]
    false_events: FalseEvents
    size: tuple[int, int]  # (H, W) of the frames
    sources: Origins | None  # where in the frame each block of the stack takes its events, if not in place


class EventStore(ABC):
    """Event number n lies at n modulo the capacity."""

    first_capacity: int

    def __init__(self, device: str, max_events: int, remapping: Remapping | None) -> None:
        self.capacity, self._remapping = min(self.first_capacity, max_events), remapping

    @abstractmethod
    def write(self, start: int, words: NDArray[np.int64]) -> None: ...

    @abstractmethod
    def resize(self, capacity: int, start: int, end: int) -> None:
        """Keep the events from `start` to `end`. If memory runs out, nothing has changed."""

    @abstractmethod
    def fill(self, out: Tensor, start: int, end: int, request: Request) -> None: ...


def spans(ring: Words, start: int, end: int) -> list[Words]:
    """The one or two runs of `ring` that hold the events from `start` to `end`."""
    at = start % len(ring)
    first = ring[at : at + end - start]
    return [span for span in (first, ring[: end - start - len(first)]) if len(span)]


def write_into(ring: Words, start: int, *parts: Words) -> None:
    for part in parts:
        for span in spans(ring, start, start + len(part)):
            span[:], part = part[: len(span)], part[len(span) :]
            start += len(span)
