"""OpenVINO, the back end for a CPU."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from a2of_stream.engine.backend import Backend, Launch, Program
from a2of_stream.engine.cpu_rewrites import CpuRewrites
from a2of_stream.engine.settings import EngineSettings
from a2of_stream.errors import EngineError


class OpenVinoBackend(Backend):
    name = "openvino"

    def __init__(self, settings: EngineSettings) -> None:
        super().__init__(settings)
        os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # or the import reports to an analytics service
        try:
            import openvino
        except ImportError as error:
            raise EngineError(str(error)) from error
        self._openvino, self._core = openvino, openvino.Core()
        self.version = openvino.get_version()
        self.hardware = self._core.get_property("CPU", "FULL_DEVICE_NAME").strip()
        has_bfloat16 = "BF16" in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self.precisions = ["bfloat16"] * has_bfloat16 + ["float32"]

    def build(self, graph: nn.Module, inputs: Sequence[Tensor], stem: Path) -> None:
        with warnings.catch_warnings(action="ignore"):  # the tracer's, about shapes that are meant to be fixed
            # Checking the trace would triple the time, and the finished engine is checked anyway.
            traced = torch.jit.trace(_Rewritten(graph).eval(), tuple(inputs), check_trace=False)
            shapes = [list(x.shape) for x in inputs]
            model = self._openvino.convert_model(traced, example_input=tuple(inputs), input=shapes)
        self._openvino.save_model(model, stem.with_suffix(".xml"), compress_to_fp16=False)

    def load(self, graph: nn.Module, stem: Path) -> Program:
        options = {
            "INFERENCE_PRECISION_HINT": "dynamic",  # as the graph has it, so that flows stay float32
            "PERFORMANCE_HINT": "LATENCY",
            "ENABLE_CPU_PINNING": False,  # producers, subscribers and other pipelines share these cores
            "ENABLE_HYPER_THREADING": True,
            "INFERENCE_NUM_THREADS": self.settings.threads or 0,
        }
        return _Request(self._openvino, self._core.compile_model(stem.with_suffix(".xml"), "CPU", options))


class _Rewritten(nn.Module):
    def __init__(self, graph: nn.Module) -> None:
        super().__init__()
        self.inner = graph

    def forward(self, *inputs: Tensor) -> Any:
        with CpuRewrites():
            # An output that is also an input would share its memory with whatever was bound last.
            return tuple(x.clone() for x in self.inner(*inputs))


class _Request(Program):
    def __init__(self, openvino: Any, model: Any) -> None:
        self._openvino, self._request = openvino, model.create_infer_request()
        self.outputs = [
            torch.from_numpy(np.zeros(tuple(port.shape), port.element_type.to_dtype())) for port in model.outputs
        ]
        self._request.set_output_tensors(self._shared(self.outputs))

    def bind(self, inputs: Sequence[Tensor]) -> Launch:
        shared = self._shared(inputs)

        def launch() -> None:
            self._request.set_input_tensors(shared)
            self._request.infer(share_outputs=True)

        return launch

    def _shared(self, tensors: Sequence[Tensor]) -> dict[int, Any]:
        return {index: self._openvino.Tensor(x.numpy(), shared_memory=True) for index, x in enumerate(tensors)}
