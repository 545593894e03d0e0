"""The real-time network on a CPU: `motion` for a few frames or for each, and then each frame's own fusion."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from a2of_stream.common.cuda import Launch
from a2of_stream.engine.backends.backend import Program
from a2of_stream.engine.cpu_fusion import CpuFusion, PairMaps
from a2of_stream.engine.cpu_fusion_kernels import Bits, Maps, write_corners
from a2of_stream.engine.cpu_runner import CpuRunner, Outputs
from a2of_stream.engine.flow_edges import sharpen_edges
from a2of_stream.engine.grain import CELL_PX
from a2of_stream.engine.key_flows import KeyFlow, interpolate, key_slots
from a2of_stream.engine.runner import LEAST_THREAD_PIXELS, Extras, Layout, SplitPrograms, Worker
from a2of_stream.engine.start_flows import StartFlows
from a2of_stream.model.realtime import Context, fusion_channels
from a2of_stream.packets import Image


class _BoundWorker(NamedTuple):
    """`motion` gives the three maps that follow it, and the U-Net takes `hint` beside `inputs`."""

    motion: Program
    flows: Maps
    hint: Maps
    intensity: Maps
    fusion: CpuFusion
    inputs: Bits
    fuse: Launch
    heads: Bits
    threads: int


class SplitRunner(CpuRunner):
    """A batch's frames are made side by side, each from start to end by one worker, since waking a thread is slow."""

    def __init__(self, programs: SplitPrograms, layout: Layout, slots: int) -> None:
        super().__init__(programs.pair, layout, slots)
        self._start_flows = StartFlows(programs.pwc, self._pair_inputs, layout)
        self._pair = programs.pair.bind([*self._pair_inputs, self._start_flows.tensor])
        *context, energy0, energy1 = programs.pair.outputs
        self._corners = np.zeros((2, *layout.padded_size, layout.frame_format.channels), np.uint32)
        ends, steps = Context(*context).ends.numpy()[0], Context(*context).steps.numpy().reshape(-1)
        energies = energy0.numpy()[0, 0], energy1.numpy()[0, 0]
        self._events = self.event_tensors.numpy()
        bind = cache(partial(self._bind, PairMaps(self._corners, ends, steps, self._events[0], energies)))
        self._workers = {size: list(map(bind, workers)) for size, workers in programs.workers.items()}
        self._helpers = ThreadPoolExecutor(
            max(sum(x.threads for x in each) for each in self._workers.values()), "fusion"
        )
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
        slots, size = key_slots(len(taus), extras.key_flows), max(self._workers)
        for batch in (slots[start : start + size] for start in range(0, len(slots), size)):
            places = list(zip(self._workers[len(batch)], batch))
            self._side_by_side([partial(self._find_motion, *place, extras) for place in places])
            self._keys += [KeyFlow(taus[slot], worker.flows.copy(), worker.hint.copy()) for worker, slot in places]

    def _make(self, slots: range, extras: Extras) -> Outputs:
        workers, (height, width) = self._workers[len(slots)], self._layout.padded_size
        levels, means = np.empty((len(slots), *self._layout.frame_format), np.uint8), np.empty(len(slots), np.float32)
        confidence = np.empty((len(slots), height // 2, width // 2), np.uint8)

        def make(index: int, slot: int) -> None:
            worker, tau = workers[index], self._taus[slot]
            over_rows = partial(self._over_rows, max(min(worker.threads, height * width // LEAST_THREAD_PIXELS), 1))
            if self._keys:
                interpolate(self._keys, tau, worker.flows, worker.hint)
            else:
                self._find_motion(worker, slot, extras)
            worker.fusion.prepare(over_rows, self._events[1 + slot], worker.flows, tau, worker.inputs)
            worker.fuse()
            means[index] = worker.fusion.finish(over_rows, worker.heads, tau, extras.grain, levels[index])
            if extras.confidence:
                worker.fusion.write_confidence(over_rows, worker.heads, confidence[index])

        self._side_by_side([partial(make, *place) for place in enumerate(slots)])
        return Outputs(levels, [worker.flows for worker in workers], means, confidence)

    def _find_motion(self, worker: _BoundWorker, slot: int, extras: Extras) -> None:
        self._bound(worker.motion, range(slot, slot + 1))()
        if extras.sharp_edges:
            sharpen_edges(worker.flows, worker.intensity, self._taus[slot])

    def _bind(self, pair: PairMaps, worker: Worker) -> _BoundWorker:
        (motion, fusion), layout = worker, self._layout
        self._bound(motion, range(1))  # a program's outputs exist once it is bound
        flows, hint, intensity = motion.outputs
        inputs = torch.zeros(
            1, *layout.padded_size, fusion_channels(layout.frame_format.channels), dtype=layout.precision
        )
        fuse = fusion.bind([inputs, hint])
        maps, heads = (flows.numpy()[0], hint.numpy()[0], intensity.numpy()[0]), _bits(fusion.outputs[0])[0]
        return _BoundWorker(motion, *maps, CpuFusion(layout, pair), _bits(inputs)[0], fuse, heads, fusion.threads)

    def _over_rows(self, threads: int, kernel: Callable[..., None], *arguments: Any) -> None:
        if threads == 1:
            kernel(0, self._layout.padded_size[0], *arguments)
            return
        cells = self._layout.padded_size[0] // CELL_PX
        edges = (cells * thread // threads * CELL_PX for thread in range(threads + 1))
        self._side_by_side([partial(kernel, *rows, *arguments) for rows in pairwise(edges)])

    def _side_by_side(self, tasks: Sequence[Launch]) -> None:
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
