"""Programs on a CPU. It copies with NumPy: torch would wake its thread pool, which then spins beside the engine's."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numba
import numpy as np
import torch
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

from a2of_stream.common.cuda import Launch
from a2of_stream.common.jit import kernel
from a2of_stream.engine.backends.backend import Program
from a2of_stream.engine.runner import Download, Extras, Layout, Programs, Runner
from a2of_stream.packets import Flow, Image


class Outputs(NamedTuple):
    """Of `between`, for each frame of a batch. All but the flows are the caller's to keep."""

    levels: NDArray[np.uint8]
    flows: Sequence[NDArray[np.float32]]
    means: NDArray[np.float32]
    confidence: NDArray[np.uint8]


class CpuRunner(Runner):
    def __init__(self, pair: Program, layout: Layout, slots: int) -> None:
        super().__init__(layout, slots)
        self._pair_program, self._pair_inputs = pair, [*self._frames, self.event_tensors[:1]]
        self._controls = torch.full((slots, 2, 1, 1), 0.5)
        self._launches: dict[tuple[Program, range], Launch] = {}

    def start_pass(self, taus: Sequence[float], extras: Extras) -> None:
        self._controls.numpy()[: len(taus), :, 0, 0] = [(tau, extras.grain) for tau in taus]

    def between(self, start: int, size: int, count: int, extras: Extras) -> Download:
        levels, flows, means, confidence = Outputs._make(
            x[:count] for x in self._make(range(start, start + size), extras)
        )
        arrays: dict[str, NDArray] = {"levels": levels, "means": means}
        if extras.flow:
            arrays["flow"] = self._enlarged(flows)
        if extras.confidence:
            arrays["confidence"] = confidence
        if extras.motion:
            arrays["motion"] = np.array(flows)
        return Download(arrays)

    @abstractmethod
    def _make(self, slots: range, extras: Extras) -> Outputs: ...

    def _take_frames(self, first: Image | None, second: Image) -> None:
        frame0, frame1 = (frame.numpy() for frame in self._frames)
        frame0[...] = frame1 if first is None else first.reshape(frame0.shape)
        frame1[...] = second.reshape(frame1.shape)

    def _bound(self, program: Program, slots: range) -> Launch:
        if (program, slots) not in self._launches:
            chosen, context = slice(slots.start, slots.stop), self._pair_program.outputs
            inputs = [self.event_tensors[:1], self.event_tensors[1:][chosen], self._controls[chosen], *context]
            self._launches[program, slots] = program.bind(inputs)
        return self._launches[program, slots]

    def _enlarged(self, flows: Sequence[NDArray[np.float32]]) -> Flow:
        height, width, _ = self._layout.frame_format
        enlarged = np.empty((len(flows), height, width, 4), np.float16)
        for flow, target in zip(flows, enlarged):
            padded = cv2.resize(cv2.merge(list(flow)), self._layout.padded_size[::-1])
            _crop_to_half(padded.reshape(len(padded), -1), target.view(np.uint16).reshape(height, -1))
        return enlarged


class BatchRunner(CpuRunner):
    """One program makes a batch's frames."""

    def __init__(self, programs: Programs, layout: Layout, slots: int) -> None:
        super().__init__(programs.pair, layout, slots)
        self._pair, self._between = programs.pair.bind(self._pair_inputs), programs.between

    def start_pair(self, first: Image | None, second: Image, extras: Extras) -> None:
        self._take_frames(first, second)
        self._pair()

    def _make(self, slots: range, extras: Extras) -> Outputs:
        program = self._between[len(slots)]
        self._bound(program, slots)()
        levels, flows, means, confidence = (x.numpy() for x in program.outputs)
        return Outputs(levels.copy(), list(flows), means.copy(), confidence.copy())


@intrinsic
def _half_bits(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.fptrunc(arguments[0], ir.HalfType()), ir.IntType(16))

    return numba.uint16(numba.float32), generate


@kernel
def _crop_to_half(source: NDArray[np.float32], target: NDArray[np.uint16]) -> None:
    """With the CPU's own instruction, which NumPy does not use."""
    for y in range(target.shape[0]):
        for x in range(target.shape[1]):
            target[y, x] = _half_bits(source[y, x])
