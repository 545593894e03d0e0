"""What an engine needs of its device: the buffers that its programs are bound to, and the way in and out of them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import torch
from numpy.typing import NDArray

from a2of_stream.engine.backends.backend import Program
from a2of_stream.packets import FrameFormat, Image

LEAST_THREAD_PIXELS = 1 << 16  # fewer are done before another thread has woken
StartFlow = Literal["pwc", "dis", "auto"]  # only the real-time network on a CPU has a choice


class Programs(NamedTuple):
    pair: Program
    between: Mapping[int, Program]  # by the batch's size

    @property
    def batch_sizes(self) -> list[int]:
        return list(self.between)


class Worker(NamedTuple):
    """Makes one frame at a time."""

    motion: Program
    fusion: Program


class SplitPrograms(NamedTuple):
    """Of the real-time network on a CPU."""

    pwc: Program
    pair: Program  # which is given its start flows
    workers: Mapping[int, Sequence[Worker]]  # by the batch's size: one for each of its frames

    @property
    def batch_sizes(self) -> list[int]:
        return list(self.workers)


class Layout(NamedTuple):
    frame_format: FrameFormat
    padded_size: tuple[int, int]
    map_dtype: torch.dtype  # of the event tensors
    device: str
    precision: torch.dtype = torch.float32  # of the convolutions


class Extras(NamedTuple):
    """What is asked for beside the frames."""

    flow: bool = False
    confidence: bool = False
    motion: bool = False  # the flows as the network has them, for warps
    grain: bool = False
    key_flows: int | None = None  # for how many of a pass's frames the flow need be found; None for all
    start_flow: StartFlow = "pwc"
    sharp_edges: bool = False  # of the flows, which only a CPU offers


NO_EXTRAS = Extras()


class Download:
    """A batch's "levels", their "means", and its extras by name. They are the caller's to keep once they arrive."""

    def __init__(self, arrays: dict[str, NDArray], arrival: torch.cuda.Event | None = None) -> None:
        self._arrays, self._arrival = arrays, arrival

    def arrived(self) -> bool:
        return self._arrival is None or self._arrival.query()

    def wait(self) -> dict[str, NDArray]:
        if self._arrival is not None:
            self._arrival.synchronize()
        return self._arrays


class Runner(ABC):
    """A pass has a slot for each new frame. Its batches take the slots in order."""

    spare_pixels = 0  # that a batch may make in vain, to save starting another

    def __init__(self, layout: Layout, slots: int) -> None:
        self._layout = layout
        self._frames = [torch.zeros(layout.frame_format, dtype=torch.uint8, device=layout.device) for _ in range(2)]
        self.event_tensors = torch.zeros(
            1 + slots, 4, *layout.padded_size, dtype=layout.map_dtype, device=layout.device
        )

    @abstractmethod
    def start_pair(self, first: Image | None, second: Image, extras: Extras) -> None:
        """With no `first`, the last pair's second frame takes its place."""

    @abstractmethod
    def start_pass(self, taus: Sequence[float], extras: Extras) -> None: ...

    @abstractmethod
    def between(self, start: int, size: int, count: int, extras: Extras) -> Download:
        """Run the batch of `size` from slot `start`, and fetch its first `count` frames."""
