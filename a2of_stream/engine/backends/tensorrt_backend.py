"""TensorRT 10 and 11, TensorRT-RTX and Torch-TensorRT. Each builds a plan in its own way, and all run it alike."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import torch
from torch import Tensor, nn

from a2of_stream.common.cuda import Launch, why_no_gpu
from a2of_stream.engine.backends.backend import Backend, Program, gpu_name, import_extra
from a2of_stream.engine.backends.export import export
from a2of_stream.engine.backends.onnx_export import to_onnx
from a2of_stream.engine.backends.tensorrt_rewrites import ForTensorRt
from a2of_stream.engine.settings import EngineSettings, RtxCapability
from a2of_stream.errors import EngineError

RTX_CAPABILITIES = get_args(RtxCapability)
_DTYPES = {"FLOAT": torch.float32, "HALF": torch.float16, "UINT8": torch.uint8}


class TensorRtBackend(Backend):
    name = "tensorrt"
    module = "tensorrt"
    device = "cuda"
    precisions = ("float16", "float32")

    def __init__(self, settings: EngineSettings) -> None:
        super().__init__(settings)
        self.hardware = self._target()
        self._trt = import_extra(self.module, self.name)
        self.version = self._trt.__version__
        self._logger = self._trt.Logger(self._trt.Logger.ERROR)

    def _target(self) -> str:
        return gpu_name()

    def _configure(self, config: Any) -> None:
        pass

    def _plan(self, graph: nn.Module, inputs: Sequence[Tensor]) -> bytes:
        builder = self._trt.Builder(self._logger)
        # Strong typing keeps flows and sampling grids in the float32 that the graph gives them.
        network = builder.create_network(1 << int(self._trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser, model = self._trt.OnnxParser(network, self._logger), to_onnx(ForTensorRt(graph), inputs)
        if not parser.parse(model):
            raise EngineError(f"it cannot read the network: {parser.get_error(0).desc()}")
        config = builder.create_builder_config()
        self._configure(config)
        plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise EngineError("the build failed, for the reason that TensorRT printed above")
        return bytes(plan)

    def build(self, graph: nn.Module, inputs: Sequence[Tensor], stem: Path) -> None:
        stem.with_suffix(".plan").write_bytes(self._plan(graph, inputs))

    def load(self, graph: nn.Module, stem: Path) -> Program:
        return Plan(self._trt, self._trt.Runtime(self._logger), stem.with_suffix(".plan").read_bytes(), self.device)


class TensorRtRtxBackend(TensorRtBackend):
    name = "tensorrt-rtx"
    module = "tensorrt_rtx"

    def _target(self) -> str:
        """It can build for a GPU that is not there."""
        own = "{}.{}".format(*torch.cuda.get_device_capability()) if torch.cuda.is_available() else None
        capability = self.settings.compute_capability or own
        if capability is None:
            raise EngineError(f"{why_no_gpu()}; engine.compute_capability builds for another machine's")
        if capability not in RTX_CAPABILITIES:
            raise EngineError(f"it runs on compute capability {', '.join(RTX_CAPABILITIES)}, and this GPU has {own}")
        if capability != own:
            self.device, self.cannot_run = "cpu", f"this machine has no GPU of compute capability {capability}"
        return "SM" + capability.replace(".", "")

    def _configure(self, config: Any) -> None:
        config.set_flag(self._trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # or it may allocate inside a capture
        config.num_compute_capabilities = 1
        if not config.set_compute_capability(getattr(self._trt.ComputeCapability, self.hardware), 0):
            raise EngineError(f"it cannot build for {self.hardware}")


class TorchTensorRtBackend(TensorRtBackend):
    name = "torch-tensorrt"
    level_dtype = torch.float16  # its converter has no cast to uint8

    def __init__(self, settings: EngineSettings) -> None:
        super().__init__(settings)
        self._converter = import_extra("torch_tensorrt", self.name)
        self.version += f"+{self._converter.__version__}"

    def _plan(self, graph: nn.Module, inputs: Sequence[Tensor]) -> bytes:
        return self._converter.dynamo.convert_exported_program_to_serialized_trt_engine(
            export(ForTensorRt(graph), inputs),
            arg_inputs=list(inputs),
            truncate_double=True,
        )


class Plan(Program):
    """Runs on the addresses of torch's tensors and on torch's current stream, so a CUDA graph can capture it."""

    def __init__(self, trt: Any, runtime: Any, plan: bytes, device: str) -> None:
        self._runtime, self._engine = runtime, runtime.deserialize_cuda_engine(plan)  # the runtime must outlive it
        if self._engine is None:
            raise EngineError("TensorRT refused the plan, for the reason that it printed above")
        self._trt, self._device = trt, device
        names = [self._engine.get_tensor_name(index) for index in range(self._engine.num_io_tensors)]
        self._input_names = [name for name in names if self._engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
        self._output_names = [name for name in names if name not in self._input_names]
        self.outputs = [
            torch.empty(shape, dtype=dtype, device=device) for shape, dtype in map(self._layout, self._output_names)
        ]

    def bind(self, inputs: Sequence[Tensor]) -> Launch:
        wanted, given = list(map(self._layout, self._input_names)), [(tuple(x.shape), x.dtype) for x in inputs]
        if wanted != given:
            raise EngineError(f"the plan takes {wanted}, and was given {given}")
        # A captured graph holds its context's state, so each binding has its own.
        context = self._engine.create_execution_context(self._trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        if context is None:
            raise EngineError("TensorRT could not make an execution context; the GPU may be out of memory")
        tensors = dict(zip(self._input_names + self._output_names, [*inputs, *self.outputs]))
        scratch_bytes = self._engine.device_memory_size_v2

        def launch() -> None:
            # From torch's allocator, so that the graphs of all batch sizes share it.
            scratch = torch.empty(scratch_bytes, dtype=torch.uint8, device=self._device)
            context.set_device_memory(scratch.data_ptr(), scratch_bytes)
            bound = all(context.set_tensor_address(name, x.data_ptr()) for name, x in tensors.items())
            if not bound or not context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
                raise EngineError("TensorRT could not run the plan, for the reason that it printed above")

        return launch

    def _layout(self, name: str) -> tuple[tuple[int, ...], torch.dtype]:
        return tuple(self._engine.get_tensor_shape(name)), _DTYPES[self._engine.get_tensor_dtype(name).name]
