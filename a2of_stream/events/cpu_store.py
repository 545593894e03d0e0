"""Events on a CPU. Nothing here calls torch, which would wake its thread pool to spin beside the engine's."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from a2of_stream.events import cpu_kernel, remapping_cpu_kernel
from a2of_stream.events.false_events import without_false_events
from a2of_stream.events.remapping import Remapping
from a2of_stream.events.store import EventStore, Request, spans, write_into


class CpuStore(EventStore):
    first_capacity = 1 << 16

    def __init__(self, device: str, max_events: int, remapping: Remapping | None) -> None:
        super().__init__(device, max_events, remapping)
        self._words = np.empty((self.capacity, 2), np.int64)
        self._scratch = np.empty(0, np.float32)

    def write(self, start: int, words: NDArray[np.int64]) -> None:
        write_into(self._words, start, words)

    def resize(self, capacity: int, start: int, end: int) -> None:
        held, self._words = spans(self._words, start, end), np.empty((capacity, 2), np.int64)
        self.capacity = capacity
        write_into(self._words, start, *held)

    def fill(self, out: Tensor, start: int, end: int, request: Request) -> None:
        stack, remapping = out.numpy(), self._remapping
        parts: Iterable[NDArray[np.int64]] = spans(self._words, start, end)
        if request.false_events:
            parts = without_false_events(parts, request.false_events)
        if remapping:
            parts = remapping_cpu_kernel.move_events(parts, remapping.addresses.numpy(), remapping.flip)
        tables = [table.numpy() for table in remapping.tables] if remapping else []
        times_us = request.t0_us, request.t1_us, request.cuts_us
        copies = remapping_cpu_kernel.rectangles(request.sources, request.size)

        if remapping and remapping.sensor_size:
            sums = self._sums(len(stack), remapping.sensor_size)
            cpu_kernel.fill_tensors(sums, parts, *times_us)
            stack.fill(0)
            remapping_cpu_kernel.resample(stack, sums, copies, *tables)
        elif request.sources is not None:
            sums = self._sums(len(stack), request.size)
            cpu_kernel.fill_tensors(sums, parts, *times_us, remapping_cpu_kernel.read_by(copies, request.size))
            stack.fill(0)
            remapping_cpu_kernel.gather(stack, sums, copies, *tables)
        else:
            cpu_kernel.fill_tensors(stack, parts, *times_us)
            if remapping:
                remapping_cpu_kernel.gather(stack, stack, copies, *tables)

    def _sums(self, slots: int, size: tuple[int, int]) -> NDArray[np.float32]:
        if len(self._scratch) < slots or self._scratch.shape[2:] != size:
            self._scratch = np.zeros((slots, 4, *size), np.float32)
        return self._scratch[:slots]
