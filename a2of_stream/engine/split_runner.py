"""The real-time network on a CPU: `motion` for a few frames or for each, and then each frame's own fusion."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from a2of_stream.common.cuda import Launch
from a2of_stream.engine.cpu_fusion import CpuFusion, PairMaps
from a2of_stream.engine.cpu_fusion_kernels import Bits, Maps, write_corners
from a2of_stream.engine.cpu_runner import CpuRunner, Outputs
from a2of_stream.engine.grain import CELL_PX
from a2of_stream.engine.key_flows import KeyFlow, interpolate, key_slots
from a2of_stream.engine.runner import Extras, Layout, Programs
from a2of_stream.engine.start_flows import StartFlows
from a2of_stream.model.realtime import Context, fusion_channels
from a2of_stream.packets import Image

LEAST_THREAD_PIXELS = 1 << 16  # fewer are done before another thread has woken


class _Batch(NamedTuple):
    """What `motion` gives for a batch of one size, and the U-Net that takes it."""

    flows: Maps
    hints: Maps
    fuse: Launch
    heads: Bits


class SplitRunner(CpuRunner):
    """The frames of a batch run side by side, and threads that are left over share each frame's rows."""

    def __init__(self, programs: Programs, layout: Layout, slots: int) -> None:
        super().__init__(programs, layout, slots)
        (height, width), self._threads = layout.padded_size, programs.between[1].threads
        self._helpers = ThreadPoolExecutor(max(self._threads, *programs.between), "fusion")
        *context, energy0, energy1 = programs.pair.outputs
        self._corners = np.zeros((2, height, width, layout.frame_format.channels), np.uint32)
        ends, steps = Context(*context).ends.numpy()[0], Context(*context).steps.numpy().reshape(-1)
        energies = energy0.numpy()[0, 0], energy1.numpy()[0, 0]
        self._events = self.event_tensors.numpy()
        pair = PairMaps(self._corners, ends, steps, self._events[0], energies)
        largest = max(programs.between)
        self._fusions = [CpuFusion(layout, pair) for _ in range(largest)]
        channels = fusion_channels(layout.frame_format.channels)
        inputs = torch.zeros(largest, height, width, channels, dtype=layout.precision)
        self._inputs = _bits(inputs)
        self._batches = {size: self._bind_batch(inputs[:size]) for size in programs.between}
        self._taus: Sequence[float] = ()
        self._keys: list[KeyFlow] = []  # none if each frame of the pass finds its own

    def start_pair(self, first: Image | None, second: Image, extras: Extras) -> None:
        self._take_frames(first, second)
        self._start_flows.find(extras.start_flow)
        self._pair()
        for frame, corners in zip(self._frames, self._corners):
            write_corners(frame.numpy(), corners)

    def start_pass(self, taus: Sequence[float], extras: Extras) -> None:
        super().start_pass(taus, extras)
        self._taus, self._keys = taus, []
        if extras.key_flows is None or extras.key_flows >= len(taus):
            return
        slots, size = key_slots(len(taus), extras.key_flows), max(self._batches)
        for batch in (slots[start : start + size] for start in range(0, len(slots), size)):
            self._bound(self._programs.motion[len(batch)], range(batch[0], batch[-1] + 1, batch[-1] - batch[0] or 1))()
            for slot, flows, hint in zip(batch, *self._batches[len(batch)][:2]):
                self._keys.append(KeyFlow(taus[slot], flows.copy(), hint.copy()))

    def _make(self, slots: range, extras: Extras) -> Outputs:
        size, (height, width) = len(slots), self._layout.padded_size
        fusions, (flows, hints, fuse, heads) = self._fusions, self._batches[size]
        levels, means = np.empty((size, *self._layout.frame_format), np.uint8), np.empty(size, np.float32)
        confidence = np.empty((size, height // 2, width // 2), np.uint8)
        over_rows = partial(self._over_rows, max(min(self._threads // size, height * width // LEAST_THREAD_PIXELS), 1))

        def prepare(index: int, slot: int) -> None:
            if self._keys:
                interpolate(self._keys, self._taus[slot], flows[index], hints[index])
            before, tau = self._events[1 + slot], self._taus[slot]
            fusions[index].prepare(over_rows, before, flows[index], tau, self._inputs[index])

        def finish(index: int, slot: int) -> None:
            means[index] = fusions[index].finish(over_rows, heads[index], self._taus[slot], extras.grain, levels[index])
            if extras.confidence:
                fusions[index].write_confidence(over_rows, heads[index], confidence[index])

        if not self._keys:
            self._bound(self._programs.motion[size], slots)()
        self._side_by_side([partial(prepare, *place) for place in enumerate(slots)])
        fuse()
        self._side_by_side([partial(finish, *place) for place in enumerate(slots)])
        return Outputs(levels, flows, means, confidence)

    def _bind_pair(self) -> Launch:
        assert self._programs.pwc
        self._start_flows = StartFlows(self._programs.pwc, self._pair_inputs, self._layout)
        return self._programs.pair.bind([*self._pair_inputs, self._start_flows.tensor])

    def _bind_batch(self, inputs: Tensor) -> _Batch:
        size = len(inputs)
        self._bound(self._programs.motion[size], range(size))  # a program's outputs exist once it is bound
        flows, hints = self._programs.motion[size].outputs
        fuse = self._programs.between[size].bind([inputs, hints])
        return _Batch(flows.numpy(), hints.numpy(), fuse, _bits(self._programs.between[size].outputs[0]))

    def _over_rows(self, threads: int, kernel: Callable[..., None], *arguments: Any) -> None:
        if threads == 1:
            kernel(0, self._layout.padded_size[0], *arguments)
            return
        cells = self._layout.padded_size[0] // CELL_PX
        edges = (cells * thread // threads * CELL_PX for thread in range(threads + 1))
        self._side_by_side([partial(kernel, *rows, *arguments) for rows in pairwise(edges)])

    def _side_by_side(self, tasks: Sequence[Callable[[], None]]) -> None:
        others = [self._helpers.submit(task) for task in tasks[1:]]
        try:
            tasks[0]()
        finally:
            if others:
                wait(others)
        for other in others:
            other.result()


def _bits(numbers: Tensor) -> Bits:
    """NumPy has no bfloat16."""
    return numbers.view(torch.uint8).numpy().view(f"u{numbers.element_size()}")
