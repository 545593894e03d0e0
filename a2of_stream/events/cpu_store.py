"""Events on a CPU. Nothing here calls torch, which would wake its thread pool to spin beside the engine's."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from a2of_stream.events import cpu_kernel, remapping_cpu_kernel
from a2of_stream.events.remapping import Remapping
from a2of_stream.events.store import EventStore, spans, write_into


class CpuStore(EventStore):
    first_capacity = 1 << 16

    def __init__(self, device: str, max_events: int, remapping: Remapping | None) -> None:
        super().__init__(device, max_events, remapping)
        self._words = np.empty((self.capacity, 2), np.int64)
        self._on_sensor = np.empty(0, np.float32)

    def write(self, start: int, words: NDArray[np.int64]) -> None:
        write_into(self._words, start, words)

    def resize(self, capacity: int, start: int, end: int) -> None:
        held, self._words = spans(self._words, start, end), np.empty((capacity, 2), np.int64)
        self.capacity = capacity
        write_into(self._words, start, *held)

    def fill(self, out: Tensor, start: int, end: int, t0_us: int, t1_us: int, cuts_us: Sequence[int]) -> None:
        parts: Iterable[NDArray[np.int64]] = spans(self._words, start, end)
        stack, remapping = out.numpy(), self._remapping
        if remapping is None:
            cpu_kernel.fill_tensors(stack, parts, t0_us, t1_us, cuts_us)
            return
        parts = remapping_cpu_kernel.move_events(parts, remapping.addresses.numpy(), remapping.flip)
        tables = [table.numpy() for table in remapping.tables]
        if remapping.sensor_size is None:
            cpu_kernel.fill_tensors(stack, parts, t0_us, t1_us, cuts_us)
            remapping_cpu_kernel.average(stack, *tables)
            return
        if len(self._on_sensor) < len(stack):
            self._on_sensor = np.empty((len(stack), 4, *remapping.sensor_size), np.float32)
        cpu_kernel.fill_tensors(self._on_sensor[: len(stack)], parts, t0_us, t1_us, cuts_us)
        remapping_cpu_kernel.resample(stack, self._on_sensor[: len(stack)], *tables)
