"""OpenVINO, the back end for a CPU."""

import functools
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from a2of_stream.common.cuda import Launch
from a2of_stream.engine.backends.backend import Backend, Program
from a2of_stream.engine.backends.export import export
from a2of_stream.engine.backends.openvino_rewrites import ForOpenVino
from a2of_stream.engine.settings import EngineSettings
from a2of_stream.errors import EngineError

_DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "u8": torch.uint8}
_INPUT = "graph_input_"


@functools.cache
def _only_core(openvino: Any) -> Any:
    """Each core sets a stack for signals. Dropping cores out of order leaves a freed one, and Ctrl-C then crashes."""
    return openvino.Core()


class OpenVinoBackend(Backend):
    name = "openvino"

    def __init__(self, settings: EngineSettings) -> None:
        super().__init__(settings)
        os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # or the import reports to an analytics service
        try:
            import openvino
        except ImportError as error:
            raise EngineError(str(error)) from error
        self._openvino, self._core = openvino, _only_core(openvino)
        openvino.Type.f32.to_dtype()  # two lanes that make the first such call together deadlock on the GIL
        self.version = openvino.get_version()
        model_name = self._core.get_property("CPU", "FULL_DEVICE_NAME").strip()  # virtual machines tell only the family
        self.hardware = f"{model_name} with {torch.backends.cpu.get_cpu_capability()}"
        has_bfloat16 = "BF16" in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self.precisions = ["bfloat16", "float32"] if has_bfloat16 else ["float32"]

    def build(self, graph: nn.Module, inputs: Sequence[Tensor], stem: Path) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch 2.5 warns of each constant
            exported = export(ForOpenVino(graph), inputs)
            model, names = self._openvino.convert_model(exported), exported.graph_signature.user_inputs
        # The converter drops the inputs that are not used, so each port is named by its place among all of them.
        for port in model.inputs:
            port.get_tensor().set_names({f"{_INPUT}{names.index(port.get_node().get_friendly_name())}"})
        model.reshape({port: list(inputs[_place(port)].shape) for port in model.inputs})
        # Kept compiled, since that loads four times as fast. The threads are chosen when it is loaded.
        compiled = self._core.compile_model(model, "CPU", _options(1, 0))
        stem.with_suffix(".blob").write_bytes(compiled.export_model().getvalue())

    def load(self, graph: nn.Module, stem: Path) -> Program:
        return _Requests(self._openvino, functools.partial(self._import, stem), 1, self.settings.threads or 0)

    def divided(self, most: int) -> tuple[int, Backend]:
        _, cores = self._core.get_property("CPU", "RANGE_FOR_STREAMS")
        threads = min(self.settings.threads or cores, cores)
        count = max(count for count in range(1, most + 1) if threads % count == 0)
        return count, OpenVinoBackend(self.settings.model_copy(update={"threads": threads // count}))

    def _import(self, stem: Path, streams: int, threads: int) -> Any:
        return self._core.import_model(stem.with_suffix(".blob").read_bytes(), "CPU", _options(streams, threads))


def _place(port: Any) -> int:
    """Among the graph's inputs. A port also takes the names of operations that were optimised away."""
    (name,) = (name for name in port.names if name.startswith(_INPUT))
    return int(name.removeprefix(_INPUT))


def _options(streams: int, threads: int) -> dict[str, Any]:
    return {
        "INFERENCE_PRECISION_HINT": "dynamic",  # as the graph has it, so that flows stay float32
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,  # producers, subscribers and other pipelines share these cores
        "ENABLE_HYPER_THREADING": True,
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": streams,
    }


class _Requests(Program):
    """Each request has its own part of the outputs, and of the inputs that are larger than the model's."""

    def __init__(self, openvino: Any, load_model: Callable[[int, int], Any], count: int, threads: int) -> None:
        model = load_model(count, threads)
        self._openvino, self._load, self._model = openvino, load_model, model
        self._requests = [model.create_infer_request() for _ in range(count)]
        self._bound: object = None  # the inputs that the requests hold
        self.threads = model.get_property("INFERENCE_NUM_THREADS")
        self.outputs = [
            torch.zeros(count * port.shape[0], *list(port.shape)[1:], dtype=_DTYPES[port.element_type.get_type_name()])
            for port in model.outputs
        ]
        for part, request in enumerate(self._requests):
            request.set_output_tensors(self._shared(self.outputs, model.outputs, part))

    def bind(self, inputs: Sequence[Tensor]) -> Launch:
        used = [inputs[_place(port)] for port in self._model.inputs]
        parts = [self._shared(used, self._model.inputs, part) for part in range(len(self._requests))]

        def launch() -> None:
            if self._bound is not parts:
                for request, shared in zip(self._requests, parts):
                    request.set_input_tensors(shared)
                self._bound = parts
            first, *others = self._requests
            for request in others:
                request.start_async()
            try:
                first.infer(share_outputs=True)  # on this thread, which spares waking another
            finally:
                for request in others:
                    request.wait()

        return launch

    def twice(self) -> Program | None:
        """Cores that share a frame wait for each other, and for each other's caches, after every small operation."""
        return None if self.threads % 2 else _Requests(self._openvino, self._load, 2, self.threads)

    def _shared(self, tensors: Sequence[Tensor], ports: Sequence[Any], part: int) -> dict[int, Any]:
        shared = {}
        for number, (tensor, port) in enumerate(zip(tensors, ports)):
            pieces = tensor.split(port.shape[0])
            memory = pieces[part % len(pieces)].view(torch.uint8).numpy()
            shared[number] = self._openvino.Tensor(memory, port.shape, port.element_type)
        return shared
