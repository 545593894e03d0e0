import threading
from itertools import pairwise

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from a2of_stream.cameras.simulated.scene import Scene
from a2of_stream.engine.backends.openvino_rewrites import CpuRewrites
from a2of_stream.engine.backends.tensorrt_rewrites import ForTensorRt
from a2of_stream.engine.backends.torch_backend import _Call
from a2of_stream.engine.engine import Engine
from a2of_stream.engine.graphs import Graphs
from a2of_stream.engine.lanes import Lanes
from a2of_stream.engine.loading import open_engine
from a2of_stream.engine.runner import Extras, Programs
from a2of_stream.engine.settings import EngineSettings
from a2of_stream.errors import EngineError
from a2of_stream.events.ring import EventRing
from a2of_stream.model.architecture import Architecture
from a2of_stream.model.layers import warp
from a2of_stream.model.weights import build_network, load_network
from a2of_stream.packets import EventBatch, Frame, FrameFormat, make_events

FORMAT = FrameFormat(48, 64, 1)
FRAMES = [Frame(Scene(FORMAT).image(t_us), t_us) for t_us in (0, 40_000)]


def made(engine, times_us):
    ring, random = EventRing(engine.device), np.random.default_rng(0)
    t_us = np.sort(random.integers(0, 40_000, 2000))
    ring.push(EventBatch(make_events(t_us, *(random.integers(0, top, 2000) for top in (64, 48, 2))), 40_000))
    batches = list(engine.interpolate(*FRAMES, times_us, ring.fill))
    return [len(batch.times_us) for batch in batches], np.array([x for batch in batches for x in batch.images()], int)


def engine_with(sizes, slots):
    graphs = Graphs(load_network(), FORMAT, "float32")
    programs = Programs(_Call(graphs.pair), {size: _Call(graphs.between) for size in sizes})
    return Engine("test", programs, graphs.layout, slots)


@pytest.mark.parametrize(("spare_frames", "wanted"), [(0, [8, 8, 4, 2, 1]), (1, [8, 8, 7])])
def test_batches_and_passes_give_the_frames_that_single_steps_do(spare_frames, wanted, monkeypatch):
    monkeypatch.setattr("a2of_stream.engine.runner.Runner.spare_pixels", spare_frames * FORMAT.height * FORMAT.width)
    times_us = list(range(1000, 40_000, 1700))
    (sizes, batched), (_, single) = made(engine_with([1, 2, 4, 8], 15), times_us), made(engine_with([1], 1), times_us)
    assert sizes == wanted
    assert np.abs(batched - single).max() <= 1 and np.abs(single[0] - single[-1]).max() > 50


def test_two_threads_make_two_frames_side_by_side_and_the_same_as_one_thread():
    times_us = list(range(5000, 40_000, 5000))
    engines = (open_engine(load_network(), FORMAT, EngineSettings(backend="openvino", threads=n)) for n in (2, 1))
    (sizes, paired), (single_sizes, single) = (made(engine, times_us) for engine in engines)
    assert (sizes, single_sizes) == ([2, 2, 2, 1], [1] * 7)
    assert np.abs(paired - single).max() <= 1 and np.abs(single[0] - single[1]).max() > 10


def test_overlapping_pairs_have_the_frames_and_flows_of_single_ones():
    def stream(engine):
        """The ring changes under the pairs that are still being made, and some pairs need several passes."""
        ring, random, scene, batches = EventRing(), np.random.default_rng(1), Scene(FORMAT), []
        frames = [Frame(scene.image(t_us), t_us) for t_us in range(0, 400_000, 40_000)]
        for first, second in pairwise(frames):
            ring.clear()
            t_us = np.sort(random.integers(first.t_us, second.t_us, 2000))
            ring.push(EventBatch(make_events(t_us, *(random.integers(0, top, 2000) for top in (64, 48, 2))), t_us[-1]))
            times_us = range(first.t_us + 1000, second.t_us, random.integers(3000, 40_000))
            batches += engine.interpolate(first, second, times_us, ring.fill, Extras(flow=True))
        return [np.array(x, float) for x in zip(*(x for b in batches for x in zip(b.times_us, b.images(), b.flows())))]

    lanes = open_engine(load_network(), FORMAT, EngineSettings(backend="openvino", threads=2), 2, overlap=True)
    single = open_engine(load_network(), FORMAT, EngineSettings(backend="openvino", threads=1), overlap=True)
    assert (lanes.pairs_at_once, single.pairs_at_once) == (2, 1)
    for overlapped, wanted in zip(stream(lanes), stream(single), strict=True):
        assert len(wanted) > 18 and np.array_equal(overlapped, wanted)


def test_lanes_work_at_once_and_outlive_errors():
    engines, meeting = [engine_with([1], 1) for _ in range(2)], threading.Barrier(2, timeout=60)
    lanes = Lanes(engines)
    for _ in engines:
        with pytest.raises(ZeroDivisionError):
            next(lanes.interpolate(*FRAMES, [9], lambda *_: 1 / 0))
    for engine in engines:
        engine._runner._pair = lambda pair=engine._runner._pair: (meeting.wait(), pair())
    assert made(lanes, [9, 99])[0] == [1, 1]
    meeting.abort()
    with pytest.raises(threading.BrokenBarrierError):
        made(lanes, [9])


@pytest.mark.parametrize("backend", ["openvino", "torch"])
def test_a_nan_is_an_error_and_not_a_frame(backend):
    engine = open_engine(load_network(), FORMAT, EngineSettings(backend=backend))
    (batch,) = engine.interpolate(*FRAMES, [9], lambda out, *_: out.fill_(float("nan")) is None)
    with pytest.raises(EngineError, match="not numbers"):
        batch.images()


def test_flow_is_in_pixels_toward_both_ends():
    wide, frame_format = Scene(FrameFormat(90, 130, 1)).image(0), FrameFormat(90, 120, 1)
    engine = open_engine(load_network(), frame_format, EngineSettings(backend="torch"))
    frames = Frame(wide[:, 4:124], 0), Frame(wide[:, :120], 100)
    (batch,) = engine.interpolate(*frames, [25], EventRing(engine.device).fill, Extras(flow=True))
    (flow,) = batch.flows()
    assert flow.shape == (90, 120, 4) and flow.dtype == np.float16
    assert np.allclose(np.median(flow, (0, 1)), [-1, 0, 3, 0], atol=0.8)


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: (x * 1000).log1p(),
        lambda x: F.pixel_shuffle(x, 2),
        lambda x: F.avg_pool2d(x, 4),
        lambda x: F.avg_pool2d(x, 3, 1, 1),
        *(lambda x, s=s: F.interpolate(x, scale_factor=s, mode="bilinear") for s in (0.25, 0.3, 1.0, 2.0, 8.0)),
        lambda x: F.interpolate(x, scale_factor=2.0, mode="bilinear", align_corners=True),
        lambda x: warp(x, x[:, :2] * 30 - 15, 2),
    ],
)
@pytest.mark.parametrize("size", [(16, 24), (8, 64), (4, 20), (6, 14), (5, 7)])
def test_rewritten_operations_give_the_same(operation, size):
    x = torch.rand(2, 4, *size, generator=torch.Generator().manual_seed(0))
    with CpuRewrites():
        rewritten = operation(x)
    torch.testing.assert_close(rewritten, operation(x), rtol=5e-3, atol=1e-5)


@pytest.mark.parametrize("architecture", [{"fusion": "slim"}, {"fusion": "full"}, {"network": "paper", "width": 0.125}])
@pytest.mark.parametrize("frame_format", [FORMAT, FrameFormat(15, 420, 3)], ids=str)
def test_the_graphs_for_tensorrt_give_the_same(architecture, frame_format):
    torch.manual_seed(0)
    network = build_network(Architecture(**architecture)).requires_grad_(False)
    for parameter in network.parameters():
        parameter += torch.randn_like(parameter) * 0.01
    graphs = Graphs(network, frame_format, "float32", level_dtype=torch.float32)
    *frames, whole = graphs.pair_inputs()
    inputs = [*(frame.random_(256) for frame in frames), whole.random_(3)]
    context = graphs.pair(*inputs)
    torch.testing.assert_close(ForTensorRt(graphs.pair)(*inputs), context, atol=2e-3, rtol=1e-3)
    inputs = [whole, whole * torch.rand(2, 1, 1, 1), torch.tensor([0.3, 1, 0.8, 0]).view(2, 2, 1, 1), *context]
    levels, *others, confidence = ForTensorRt(graphs.between)(*inputs)
    true_levels, *true_others, true_confidence = graphs.between(*inputs)
    torch.testing.assert_close(others, true_others, atol=2e-3, rtol=1e-3)
    assert (levels - true_levels).abs().max() <= 1 and (confidence - true_confidence).abs().max() <= 1


def test_the_graphs_compile_whole():
    """A break in either would end the one CUDA graph that each is meant to be."""
    graphs = Graphs(load_network(), FORMAT, "float16")
    for graph, inputs in ((graphs.pair, graphs.pair_inputs()), (graphs.between, graphs.between_inputs(2))):
        torch.testing.assert_close(torch.compile(graph, fullgraph=True, backend="eager")(*inputs), graph(*inputs))
