"""Moving data to and from where an engine computes."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from a2of_stream.engine.backend import Launch


class Download:
    """Arrays that are the caller's to keep, once they have arrived."""

    def __init__(self, arrays: list[NDArray], arrival: torch.cuda.Event | None = None) -> None:
        self._arrays, self._arrival = arrays, arrival

    def arrived(self) -> bool:
        return self._arrival is None or self._arrival.query()

    def wait(self) -> list[NDArray]:
        if self._arrival is not None:
            self._arrival.synchronize()
        return self._arrays


class Host:
    """Copies with NumPy: torch would wake its thread pool, which then spins beside the engine's."""

    spare_pixels = 0  # that a batch may make in vain, to save starting another

    def upload(self, array: NDArray, target: Tensor) -> None:
        target.numpy()[...] = array.reshape(target.shape)

    def copy(self, source: Tensor, target: Tensor) -> None:
        self.upload(source.numpy(), target)

    def capture(self, launch: Launch) -> Launch:
        return launch

    def download(self, tensors: Sequence[Tensor]) -> Download:
        return Download([x.numpy().copy() for x in tensors])


class Cuda(Host):
    """Uploads and downloads run on their own streams, beside the computation, and nothing waits for the device.

    Buffers come from torch's caching allocators, which reuse one only when its last user is done with it.
    """

    spare_pixels = 1 << 19  # by estimate, as long as starting a graph's 200 kernels takes

    def __init__(self) -> None:
        self._up, self._down, self._capturing = (torch.cuda.Stream() for _ in range(3))
        self._pool = torch.cuda.graph_pool_handle()  # graphs run in turn and leave nothing in it, so they can share

    def upload(self, array: NDArray, target: Tensor) -> None:
        pinned = torch.empty(target.shape, dtype=target.dtype, pin_memory=True)
        super().upload(np.asarray(array), pinned)
        with torch.cuda.stream(self._up):
            staged = pinned.to(target.device, non_blocking=True)
        torch.cuda.current_stream().wait_stream(self._up)
        staged.record_stream(torch.cuda.current_stream())
        target.copy_(staged)

    def copy(self, source: Tensor, target: Tensor) -> None:
        target.copy_(source)

    def capture(self, launch: Launch) -> Launch:
        self._capturing.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._capturing):
            for _ in range(2):  # libraries set themselves up in their first runs, which a graph cannot hold
                launch()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self._capturing, capture_error_mode="thread_local"):
            launch()
        return graph.replay

    def download(self, tensors: Sequence[Tensor]) -> Download:
        """The first tensor holds frames, which come back as uint8."""
        # Staged, because the next launch overwrites the tensors.
        staged = [tensors[0].to(torch.uint8, copy=True), *(x.clone() for x in tensors[1:])]
        self._down.wait_stream(torch.cuda.current_stream())
        arrays = []
        with torch.cuda.stream(self._down):
            for x in staged:
                x.record_stream(self._down)
                pinned = torch.empty(x.shape, dtype=x.dtype, pin_memory=True)
                arrays.append(pinned.copy_(x, non_blocking=True).numpy())
        return Download(arrays, self._down.record_event())
