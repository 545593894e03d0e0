"""TensorRT-RTX builds with no GPU. What it would run, ONNX Runtime runs here, through the same calls and addresses."""

import ctypes
import json
import logging
from itertools import islice
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch

from a2of_stream import Frame, InputError, Interpolator, make_events, open_recording
from a2of_stream.engine import tensorrt_backend
from a2of_stream.engine.engine import PAIR, Engine
from a2of_stream.engine.export import to_onnx
from a2of_stream.engine.graphs import padded_size
from a2of_stream.engine.loading import build_engine, open_engine
from a2of_stream.engine.settings import EngineSettings
from a2of_stream.engine.tensorrt_backend import Plan
from a2of_stream.errors import EngineError
from a2of_stream.events.ring import EventRing
from a2of_stream.model.weights import load_network
from a2of_stream.records import EventBatch, FrameFormat, join_events
from a2of_stream.training.metrics import psnr_db

trt = pytest.importorskip("tensorrt_rtx")
pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="tests/engine/test_gpu.py runs the real thing")
FULL_HD = FrameFormat(1080, 1920, 1)
STREAM = 77


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    settings = EngineSettings(
        backend="tensorrt-rtx", compute_capability="8.9", directory=tmp_path_factory.mktemp("rtx")
    )
    models, messages, handler = [], [], logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tensorrt_backend, "to_onnx", lambda *graph: models.append(to_onnx(*graph)) or models[-1])
        patch.setattr(logger := logging.getLogger("a2of_stream.engine.loading"), "handlers", [handler])
        logger.setLevel(logging.INFO)
        build_engine(load_network(), FULL_HD, settings)
    return SimpleNamespace(settings=settings, models=models, messages=messages)


class StandIn:
    """A runtime, its engine and its context. The tensors are those that TensorRT's own parser finds."""

    def deserialize_cuda_engine(self, model):
        logger = trt.Logger(trt.Logger.ERROR)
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

    def create_execution_context(self):
        return self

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
        inputs = {port.name: self._array(port.name) for port in self._session.get_inputs()}
        for port, value in zip(self._session.get_outputs(), self._session.run(None, inputs)):
            self._array(port.name)[...] = value
        return stream_handle == STREAM

    def _array(self, name):
        _, shape, dtype = self._tensors[name]
        memory = (ctypes.c_char * (trt.volume(shape) * dtype.itemsize)).from_address(self._addresses[name])
        return np.frombuffer(memory, trt.nptype(dtype)).reshape(tuple(shape))


def test_the_stand_in_has_only_what_the_real_bindings_have():
    real = {*dir(trt.Runtime), *dir(trt.ICudaEngine), *dir(trt.IExecutionContext)}
    assert {name for name in [*vars(StandIn), "num_io_tensors"] if not name.startswith("_")} <= real


def test_a_real_engine_is_built_and_said_to_be_unchecked(built):
    (folder,) = built.settings.directory.glob("tensorrt-rtx-1920x1080x1-float16-*")
    manifest = json.loads((folder / "manifest.json").read_text())
    assert sorted(manifest["sha256"]) == ["between1.plan", "between2.plan", "pair.plan"]
    assert all((folder / name).stat().st_size > 100_000 for name in manifest["sha256"])
    assert manifest["key"]["hardware"] == "SM89" and manifest["psnr_against_torch_db"] == {}
    assert "not compared with torch" in built.messages[-1]
    with pytest.raises(InputError, match=r"no GPU of compute capability 8\.9"):
        open_engine(load_network(), FULL_HD, built.settings)


def test_its_inputs_and_outputs(built):
    plan = Plan(trt, StandIn(), built.models[2], "cpu")
    layouts = [(tuple(x.shape), x.dtype) for x in plan.outputs]
    assert layouts == [((2, 1080, 1920, 1), torch.uint8), ((2, 4, 544, 960), torch.float32), ((2,), torch.float32)]
    with pytest.raises(EngineError, match=r"the plan takes \[\(\(1, 4, 1088, 1920\).*\(\(2, 1, 1, 1\)"):
        plan.bind([torch.zeros(3)])


def test_half_precision_costs_nothing_on_a_real_clip_in_the_far_corner_of_1080p(built, recordings, monkeypatch):
    recording, corner = open_recording(recordings / "davis346.aedat4"), np.s_[-260:, -346:]
    first, truth, second = (
        Frame(np.pad(frame.image, [(820, 0), (1574, 0)], "edge"), frame.t_us)
        for frame in islice(recording.frames(), 20, 25, 2)
    )
    events = join_events([batch.events for batch in recording.events()])
    events = make_events(events["t_us"], events["x"] + 1574, events["y"] + 820, events["on"])
    (exact,) = Interpolator(backend="torch")(first, second, events, [truth.t_us])

    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=STREAM))
    programs = {size: Plan(trt, StandIn(), model, "cpu") for size, model in zip((PAIR, 1), built.models)}
    engine, ring = Engine("stand-in", programs, FULL_HD, padded_size(FULL_HD, 16), "cpu", 1), EventRing()
    ring.push(EventBatch(events, int(events["t_us"].max())))
    ((half,),) = (batch.images() for batch in engine.interpolate(first, second, [truth.t_us], ring.fill))
    assert psnr_db(half[corner], exact[corner]) >= 50
    assert psnr_db(half[corner], truth.image[corner]) >= psnr_db(exact[corner], truth.image[corner]) - 0.05
