"""TensorRT-RTX builds with no GPU. What it would run, ONNX Runtime runs here, through the same calls and addresses."""

import ctypes
import json
import logging
import math
import re
from itertools import islice
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch

from a2of_stream import Frame, InputError, make_events, open_recording
from a2of_stream.engine.backends import tensorrt_backend
from a2of_stream.engine.backends.onnx_export import to_onnx
from a2of_stream.engine.backends.tensorrt_backend import Plan
from a2of_stream.engine.engine import Engine
from a2of_stream.engine.loading import build_engine, open_engine
from a2of_stream.engine.runner import Layout, Programs
from a2of_stream.engine.settings import EngineSettings
from a2of_stream.errors import EngineError
from a2of_stream.evaluation.metrics import psnr_db
from a2of_stream.events.ring import EventRing
from a2of_stream.model.weights import load_network
from a2of_stream.packets import EventBatch, FrameFormat, join_events
from tests.docs_pages import DOCS
from tests.simulated_cuda import SimulatedCuda

trt = pytest.importorskip("tensorrt_rtx")
pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="tests/engine/test_gpu.py runs the real thing")
HD = FrameFormat(720, 1280, 3)
BYTES = {"Half": 2, "UInt8": 1}


class Log(trt.ILogger):
    def __init__(self):
        trt.ILogger.__init__(self)
        self.lines = []

    def log(self, severity, message):
        self.lines += message.splitlines()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    settings = EngineSettings(
        backend="tensorrt-rtx", compute_capability="8.9", directory=tmp_path_factory.mktemp("rtx")
    )
    models, configs, messages, handler = [], [], [], logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    configure = tensorrt_backend.TensorRtRtxBackend._configure

    def configure_in_detail(backend, config):
        configure(backend, config)
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
        configs.append(config.get_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tensorrt_backend, "to_onnx", lambda *graph: models.append(to_onnx(*graph)) or models[-1])
        patch.setattr(tensorrt_backend.TensorRtRtxBackend, "_configure", configure_in_detail)
        patch.setattr(trt, "Logger", type("Logger", (), {"ERROR": None, "__new__": lambda *_: LOG}))
        patch.setattr(logger := logging.getLogger("a2of_stream.engine.loading"), "handlers", [handler])
        logger.setLevel(logging.INFO)
        build_engine(load_network(), HD, settings)
    return SimpleNamespace(settings=settings, models=models, messages=messages, capturable=configs, log=LOG.lines[:])


LOG = Log()  # TensorRT keeps the first logger that it is given


class StandIn:
    """A runtime, its engine and its context. The tensors are those that TensorRT's own parser finds."""

    device_memory_size_v2 = 1024

    def __init__(self, cuda):
        self._cuda, self._contexts, self._scratch = cuda, 0, None

    def deserialize_cuda_engine(self, model):
        logger = LOG
        builder = trt.Builder(logger)
        network = builder.create_network(0)
        parser = trt.OnnxParser(network, logger)
        assert parser.parse(model)
        self._tensors, self._addresses = {}, {}
        for mode, count, get in (
            (trt.TensorIOMode.INPUT, network.num_inputs, network.get_input),
            (trt.TensorIOMode.OUTPUT, network.num_outputs, network.get_output),
        ):
            self._tensors |= {x.name: (mode, trt.Dims(list(x.shape)), x.dtype) for x in map(get, range(count))}
        self._session, self.num_io_tensors = onnxruntime.InferenceSession(model), len(self._tensors)
        return self

    def create_execution_context(self, strategy):
        assert strategy == trt.ExecutionContextAllocationStrategy.USER_MANAGED
        self._contexts += 1
        return self

    def set_device_memory(self, memory, size):
        self._scratch = size

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name):
        return self._tensors[name][0]

    def get_tensor_shape(self, name):
        return self._tensors[name][1]

    def get_tensor_dtype(self, name):
        return self._tensors[name][2]

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return name in self._tensors

    def execute_async_v3(self, stream_handle):
        self._cuda.enqueue(self._run)
        return stream_handle == self._cuda.current.cuda_stream and self._scratch >= self.device_memory_size_v2

    def _run(self):
        inputs = {port.name: self._array(port.name) for port in self._session.get_inputs()}
        for port, value in zip(self._session.get_outputs(), self._session.run(None, inputs)):
            self._array(port.name)[...] = value

    def _array(self, name):
        _, shape, dtype = self._tensors[name]
        memory = (ctypes.c_char * (trt.volume(shape) * dtype.itemsize)).from_address(self._addresses[name])
        return np.frombuffer(memory, trt.nptype(dtype)).reshape(tuple(shape))


def test_the_stand_in_has_only_what_the_real_bindings_have():
    real = {*dir(trt.Runtime), *dir(trt.ICudaEngine), *dir(trt.IExecutionContext)}
    assert {name for name in [*vars(StandIn), "num_io_tensors"] if not name.startswith("_")} <= real


@pytest.mark.slow
def test_a_real_engine_is_built_and_said_to_be_unchecked(built):
    (folder,) = built.settings.directory.glob("tensorrt-rtx-1280x720x3-float16-*")
    manifest = json.loads((folder / "manifest.json").read_text())
    assert sorted(manifest["sha256"]) == ["between1.plan", "between2.plan", "between4.plan", "pair.plan"]
    assert all((folder / name).stat().st_size > 100_000 for name in manifest["sha256"])
    assert manifest["key"]["hardware"] == "SM89" and manifest["psnr_against_torch_db"] == {}
    assert built.capturable == [True] * 4
    assert "not compared with torch" in built.messages[-1]
    with pytest.raises(InputError, match=r"no GPU of compute capability 8\.9"):
        open_engine(load_network(), HD, built.settings)


def touched_bytes(built):
    """Each input and output of each kernel, whole. The pair and the batches of 4, 2 and 1 run once each."""
    kernels = [
        line.split("TacticName")[0] for line in built.log if re.match(r"Name: \S+ LayerType: (?!signal|wait)", line)
    ]
    tensors = [found for line in kernels for found in re.findall(r"Dimensions: \[([\d,]*)\].*?Datatype: (\w+)", line)]
    return sum(math.prod(map(int, re.findall(r"\d+", shape))) * BYTES.get(kind, 4) for shape, kind in tensors)


@pytest.mark.slow
def test_a_720p_pair_at_factor_8_touches_half_of_8_5_gb_at_most(built):
    assert touched_bytes(built) <= 4.26e9


@pytest.mark.slow
def test_a_720p_pair_at_factor_8_touches_no_more_than_the_docs_say(built):
    (documented_gb,) = re.findall(r"a 720p pair moves\s+([\d.]+) GB", (DOCS / "benchmarks.md").read_text())
    assert 2 < round(touched_bytes(built) / 1e9, 1) <= float(documented_gb)


@pytest.mark.slow
def test_its_inputs_and_outputs(built):
    plan = Plan(trt, StandIn(None), built.models[2], "cpu")
    layouts = [(tuple(x.shape), x.dtype) for x in plan.outputs]
    assert layouts == [
        ((2, 720, 1280, 3), torch.uint8),
        ((2, 4, 360, 640), torch.float32),
        ((2,), torch.float32),
        ((2, 360, 640), torch.uint8),
    ]
    with pytest.raises(EngineError, match=r"the plan takes \[\(\(1, 4, 720, 1280\), torch.float16.*\(\(2, 2, 1, 1\)"):
        plan.bind([torch.zeros(3)])


@pytest.mark.slow
def test_half_precision_costs_nothing_on_a_real_clip_in_the_far_corner(built, recordings):
    recording, corner = open_recording(recordings / "davis346.aedat4"), np.s_[-260:, -346:]
    first, truth, second = (
        Frame(np.dstack([np.pad(frame.image, [(460, 0), (934, 0)], "edge")] * 3), frame.t_us)
        for frame in islice(recording.frames(), 20, 25, 2)
    )
    events = join_events([batch.events for batch in recording.events()])
    events = make_events(events["t_us"], events["x"] + 934, events["y"] + 460, events["on"])
    exact_engine, ring = open_engine(load_network(), HD, EngineSettings(backend="torch")), EventRing()
    ring.push(EventBatch(events, int(events["t_us"].max())))
    ((exact,),) = (batch.images() for batch in exact_engine.interpolate(first, second, [truth.t_us], ring.fill))

    with SimulatedCuda() as cuda:
        runtimes = [StandIn(cuda) for _ in range(2)]
        pair, between = (Plan(trt, *plan, "cuda") for plan in zip(runtimes, built.models[:2]))
        programs = Programs(pair, {1: between})
        engine, ring = Engine("stand-in", programs, Layout(HD, HD[:2], torch.float16, "cuda"), 1), EventRing("cuda")
        ring.push(EventBatch(events, int(events["t_us"].max())))
        ((half,),) = (batch.images() for batch in engine.interpolate(first, second, [truth.t_us], ring.fill))
    assert not cuda.races and not cuda.taken_pools and [runtime._contexts for runtime in runtimes] == [1, 1]
    assert psnr_db(half[corner], exact[corner]) >= 50
    assert psnr_db(half[corner], truth.image[corner]) >= psnr_db(exact[corner], truth.image[corner]) - 0.05
