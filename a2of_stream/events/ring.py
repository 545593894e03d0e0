"""The events that pairs still need, kept on the engine's device."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from a2of_stream.events.remapping import Remapping
from a2of_stream.events.store import EventStore
from a2of_stream.packets import REORDER_US, EventBatch, EventMap, event_words

MAX_EVENTS = 1 << 24  # 256 MiB


class _Held(NamedTuple):
    end: int  # counts every event ever pushed
    until_us: int


def _store_kind(device: str) -> type[EventStore]:
    if device == "cpu":
        from a2of_stream.events.cpu_store import CpuStore  # late: a GPU host need not have Numba

        return CpuStore
    from a2of_stream.events.cuda_store import CudaStore

    return CudaStore


class EventRing:
    """Grows to what the stream needs, as far as `max_events` and memory allow, and then overwrites its oldest events.

    The host remembers where each batch ends, so it finds a pair's events without asking the device. With an
    `event_map`, the tensors lie on another grid than the sensor's.
    """

    def __init__(self, device: str = "cpu", max_events: int = MAX_EVENTS, event_map: EventMap | None = None) -> None:
        self._max_events = max_events
        self._store = _store_kind(device)(device, max_events, event_map and Remapping.of(event_map, device))
        self._batches: deque[_Held] = deque()
        self._start = self._end = 0
        self._lost_until_us: int | None = None

    def push(self, batch: EventBatch) -> int:
        """Returns how many events, needed still, had to go."""
        if len(batch.events) == 0:
            return 0
        self._grow(self._end + len(batch.events) - self._start)
        self._end += len(batch.events)
        self._batches.append(_Held(self._end, batch.until_us))
        words = event_words(batch.events[-self._store.capacity :])
        self._store.write(self._end - len(words), words)
        lost = max(0, self._end - self._store.capacity - self._start)
        if lost:
            self._start += lost
            self._lost_until_us = next(held.until_us for held in self._batches if held.end >= self._start)
            while self._batches[0].end <= self._start:
                self._batches.popleft()
        return lost

    def release(self, t_us: int) -> None:
        """No pair will ask again for events up to `t_us`."""
        while self._batches and self._batches[0].until_us <= t_us:
            self._start = self._batches.popleft().end

    def clear(self) -> None:
        """No pair will ask again for any of the events that it holds."""
        self._batches.clear()
        self._start, self._lost_until_us = self._end, None

    def fill(self, out: Tensor, t0_us: int, t1_us: int, cuts_us: Sequence[int]) -> bool:
        """Fill `out` with the stack that `tensor` defines. Returns False if some of its events were overwritten."""
        end = next((held.end for held in self._batches if held.until_us > t1_us + REORDER_US), self._end)
        self._store.fill(out, self._start, end, t0_us, t1_us, cuts_us)
        return self._lost_until_us is None or self._lost_until_us <= t0_us

    def fill_empty(self, out: Tensor, t0_us: int, t1_us: int, cuts_us: Sequence[int]) -> bool:
        self._store.fill(out, self._end, self._end, t0_us, t1_us, cuts_us)
        return True

    def _grow(self, needed: int) -> None:
        if self._store.capacity < min(needed, self._max_events):
            try:
                self._store.resize(min(2 * needed, self._max_events), self._start, self._end)
            except (MemoryError, torch.cuda.OutOfMemoryError):
                self._max_events = self._store.capacity  # asking again would stall the stream again
