"""The CPU's kernels and shared flows, against the one graph that a GPU runs."""

import numpy as np
import pytest
import torch
from torch import clamp, exp, log, log1p, relu, sigmoid, sqrt

from a2of_stream.cameras.simulated.scene import Scene
from a2of_stream.engine.backends.torch_backend import _Call
from a2of_stream.engine.engine import Engine
from a2of_stream.engine.graphs import Graphs
from a2of_stream.engine.key_flows import KeyFlow, interpolate, key_slots
from a2of_stream.engine.per_pixel import per_pixel
from a2of_stream.engine.runner import Extras, Programs, SplitPrograms, Worker
from a2of_stream.errors import EngineError
from a2of_stream.evaluation.metrics import psnr_db
from a2of_stream.events.ring import EventRing
from a2of_stream.model.architecture import Architecture
from a2of_stream.model.weights import build_network, load_network
from a2of_stream.packets import EventBatch, Frame, FrameFormat, make_events
from tests.moving_clips import levels, shifted, texture

TIMES_US = list(range(5000, 40_000, 5000))
EVERYTHING = Extras(flow=True, confidence=True, grain=True)


class Counted(_Call):
    frames = 0

    def bind(self, inputs):
        launch = super().bind(inputs)

        def counted():
            self.frames += len(self.outputs[0])
            launch()

        return counted


def engines(network, frame_format, sizes=(1,), threads=1):
    graphs = Graphs(network, frame_format, "float32")
    pwc, context, motion, fusion = graphs.split
    workers = {size: [Worker(Counted(motion), _Call(fusion)) for _ in range(size)] for size in sizes}
    programs = SplitPrograms(Counted(pwc), _Call(context), workers)
    workers[1][0].fusion.threads = threads
    whole = Engine("whole", Programs(_Call(graphs.pair), {1: _Call(graphs.between)}), graphs.layout, 7)
    return Engine("split", programs, graphs.layout, 7), whole, programs


def made(engine, extras=EVERYTHING, spoil=lambda out: None):
    (height, width, _), random, ring = engine.frame_format, np.random.default_rng(0), EventRing()
    t_us = np.sort(random.integers(0, 40_000, height * width))
    ring.push(EventBatch(make_events(t_us, *(random.integers(0, n, len(t_us)) for n in (width, height, 2))), 40_000))
    scene = Scene(engine.frame_format, moving_camera=True)

    def fill(out, *pair):
        return ring.fill(out, *pair) and spoil(out) is None

    batches = engine.interpolate(*(Frame(scene.image(t_us), t_us) for t_us in (0, 40_000)), TIMES_US, fill, extras)
    frames = [(x.image, x.flow, x.confidence) for batch in batches for x in batch.frames()]
    return [np.array(each, float) for each in zip(*frames)]


def perturbed(fusion):
    torch.manual_seed(0)
    network = build_network(Architecture(fusion=fusion)).requires_grad_(False)
    for parameter in network.parameters():
        parameter += torch.randn_like(parameter) * 0.03
    return network


@pytest.mark.parametrize(
    "frame_format",
    [FrameFormat(48, 64, 1), FrameFormat(37, 70, 3), FrameFormat(16, 16, 1), FrameFormat(61, 16, 3)],
    ids=str,
)
@pytest.mark.parametrize(("fusion", "grain"), [(None, True), (None, False), ("full", True)])
def test_the_kernels_give_the_graphs_frames_flows_and_confidence(frame_format, fusion, grain):
    split, whole, _ = engines(perturbed(fusion) if fusion else load_network(), frame_format)
    for found, wanted in zip(*(made(engine, EVERYTHING._replace(grain=grain)) for engine in (split, whole))):
        assert np.abs(found - wanted).max() <= 1 and np.abs(found - wanted).mean() < 0.01 < wanted.std()


@pytest.mark.parametrize("key_flows", [None, 3])
def test_threads_change_no_frame(key_flows, monkeypatch):
    monkeypatch.setattr("a2of_stream.engine.split_runner.LEAST_THREAD_PIXELS", 1)
    frame_format, extras = FrameFormat(70, 50, 3), EVERYTHING._replace(key_flows=key_flows)
    alone, by_rows, by_frames = (
        made(engines(load_network(), frame_format, *form)[0], extras) for form in ([], [(1,), 7], [(1, 2), 6])
    )
    assert all(map(np.array_equal, alone, by_rows))
    assert all(np.abs(a - b).max() <= 1 for a, b in zip(alone, by_frames))


@pytest.mark.parametrize("key_flows", [1, 2, 3, 7, 9])
def test_the_flow_is_found_for_the_keys_alone_and_their_frames_do_not_change(key_flows):
    split, _, programs = engines(load_network(), FrameFormat(48, 64, 1))
    shared = made(split, EVERYTHING._replace(key_flows=key_flows))[0]
    assert programs.workers[1][0].motion.frames == min(key_flows, 7)
    same = [slot for slot, pair in enumerate(zip(shared, made(split)[0])) if np.array_equal(*pair)]
    assert same == key_slots(7, min(key_flows, 7))


@pytest.mark.parametrize(
    ("start_flow", "shift_px", "pwc_runs"), [("pwc", 3, 1), ("auto", 3, 0), ("auto", 90, 1), ("dis", 90, 0)]
)
def test_pwc_net_runs_only_where_it_is_asked_for_or_dis_fails(start_flow, shift_px, pwc_runs):
    split, _, programs = engines(load_network(), FrameFormat(90, 122, 1))
    first, middle, last = (levels(shifted(texture(), -shift_px * share, 0, (90, 122))) for share in (0, 0.5, 1))
    extras = Extras(start_flow=start_flow)
    (batch,) = split.interpolate(Frame(first, 0), Frame(last, 2), [1], EventRing().fill, extras)
    assert programs.pwc.frames == pwc_runs
    assert shift_px > 3 or psnr_db(batch.images()[0], middle) > 40


@pytest.mark.parametrize("slot", [0, 1, 4])
def test_a_nan_in_one_pixel_is_an_error_whether_or_not_its_frame_is_a_key(slot):
    def spoil(out):
        out[slot, 0, 20, 30] = float("nan")

    with pytest.raises(EngineError, match="not numbers"):
        made(engines(load_network(), FrameFormat(48, 64, 1))[0], Extras(key_flows=1), spoil)


def falling_square(tau):
    """The flows of a square that speeds up, with a margin in which the ground moves with it."""
    flows, gone_px = np.zeros((4, 60, 40), np.float32), 16 * tau + 32 * tau**2
    top = 5 + round(gone_px / 2)
    flows[1::2, top : top + 20, 10:30] = np.reshape([-gone_px, 48 - gone_px], (2, 1, 1))
    return flows, np.s_[:, top + 8 : top + 12, 10:30]


@pytest.mark.parametrize("key_taus", [[0.5], [0.35, 0.65]])
@pytest.mark.parametrize("tau", [0.3, 0.5, 0.6, 0.7])
def test_a_flow_is_carried_along_its_parabola(key_taus, tau):
    keys = [KeyFlow(at, falling_square(at)[0], np.full((2, 3, 4), at, np.float32)) for at in key_taus]
    flows, hint = np.ones_like(keys[0].flows), np.zeros_like(keys[0].hint)
    interpolate(keys, tau, flows, hint)
    wanted, inside = falling_square(tau)
    assert np.allclose(flows[inside], wanted[inside], atol=1e-3) and not flows[:, :, :10].any()
    assert np.allclose(hint, np.clip(tau, key_taus[0], key_taus[-1]))


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: exp(x),
        lambda x: sigmoid(x),
        lambda x: log(x * x + 1e-6),
        lambda x: log1p(relu(x)) + sqrt(clamp(x, 0.25, 3.0)) / 3.0,
    ],
)
def test_a_formula_compiles_to_the_same_in_float32(formula):
    numbers, compiled = np.random.default_rng(0).normal(0, 6, 2000).astype(np.float32), per_pixel(formula)
    assert np.allclose([compiled(x) for x in numbers], formula(torch.from_numpy(numbers)), rtol=2e-5, atol=2e-5)
    assert [str(x.return_type) for x in compiled.nopython_signatures] == ["float32"]
