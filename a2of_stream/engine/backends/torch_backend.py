"""Torch itself: compiled in half precision on a GPU, and eager on a CPU."""

import importlib.util
import platform
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from a2of_stream.common.cuda import Launch
from a2of_stream.engine.backends.backend import Backend, Program, gpu_name
from a2of_stream.engine.settings import EngineSettings

_RECOMPILE_LIMIT = 256  # each batch and frame size is a compilation, and torch allows only eight


class TorchBackend(Backend):
    name = "torch"
    version = str(torch.__version__)

    def __init__(self, settings: EngineSettings) -> None:
        super().__init__(settings)
        if torch.cuda.is_available():
            self.device, self.precisions, self.hardware = "cuda", ["float16", "float32"], gpu_name()
        else:
            self.precisions, self.hardware = ["float32"], platform.machine()

    def load(self, graph: nn.Module, stem: Path) -> Program:
        can_compile = self.device == "cuda" and importlib.util.find_spec("triton")  # JetPack's torch has no Triton
        return _Call(compile_graph(graph) if can_compile else graph)


def compile_graph(graph: nn.Module) -> Callable[..., Sequence[Tensor]]:
    """Inductor fuses the element-wise work into Triton kernels, and lays the maps out for the tensor cores."""
    torch._dynamo.config.cache_size_limit = max(torch._dynamo.config.cache_size_limit, _RECOMPILE_LIMIT)
    return torch.compile(graph, fullgraph=True, dynamic=False, options={"force_layout_optimization": True})


class _Call(Program):
    def __init__(self, function: Callable[..., Sequence[Tensor]]) -> None:
        self._function = torch.no_grad()(function)
        self.outputs, self.threads = [], torch.get_num_threads()

    def bind(self, inputs: Sequence[Tensor]) -> Launch:
        if not self.outputs:
            self.outputs = [x.new_empty(x.shape) for x in self._function(*inputs)]

        def launch() -> None:
            for output, value in zip(self.outputs, self._function(*inputs)):
                output.copy_(value)

        return launch
