"""Timed records that arrive in batches, and are taken by time."""

import heapq
import itertools
import math
import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_BYTES = 1 << 28

Records = NDArray[np.void]  # with a field `t_us`


class _Part(NamedTuple):
    first_us: int
    number: int  # keeps parts of equal times in their order
    records: Records
    latest_us: NDArray[np.int64]  # up to each record, since they may be slightly out of order


class Backlog:
    """One thread may put while another takes. Beyond `MAX_BYTES` the oldest batches go, and `dropped` counts them."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dropped = 0
        self._dtype = dtype
        self._parts: list[_Part] = []  # a heap, so that one corrupt time holds up no other batch
        self._bytes = 0
        self._numbers = itertools.count()
        self._lock = threading.Lock()

    def put(self, records: Records) -> None:
        latest_us = np.maximum.accumulate(records["t_us"])
        with self._lock:
            while self._parts and self._bytes + records.nbytes > MAX_BYTES:
                self._pop()
                self.dropped += 1
            self._push(next(self._numbers), np.ascontiguousarray(records), latest_us)

    def take(self, until_us: float = math.inf) -> Records:
        """Those up to and including this time."""
        taken = [np.empty(0, np.uint8)]
        with self._lock:
            while self._parts and self._parts[0].first_us <= until_us:
                _, number, records, latest_us = self._pop()
                count = len(records) if until_us >= latest_us[-1] else latest_us.searchsorted(int(until_us), "right")
                taken.append(records[:count].view(np.uint8))  # as records, NumPy would drop their padding
                self._push(number, records[count:], latest_us[count:])
        return np.concatenate(taken).view(self._dtype)

    def _push(self, number: int, records: Records, latest_us: NDArray[np.int64]) -> None:
        if len(records):
            heapq.heappush(self._parts, _Part(int(latest_us[0]), number, records, latest_us))
            self._bytes += records.nbytes

    def _pop(self) -> _Part:
        part = heapq.heappop(self._parts)
        self._bytes -= part.records.nbytes
        return part
