"""The GPU's own code, on the simulated one."""

import logging
import re
import threading
import time
from itertools import pairwise

import numpy as np
import pytest
import torch

from a2of_stream.common.cuda import GraphPool
from a2of_stream.engine.backends.backend import Program
from a2of_stream.engine.backends.torch_backend import TorchBackend
from a2of_stream.engine.engine import Engine
from a2of_stream.engine.loading import BATCH_PIXELS, open_engine
from a2of_stream.engine.runner import Extras, Layout, Programs
from a2of_stream.engine.settings import EngineSettings
from a2of_stream.errors import EngineError, GpuLostError
from a2of_stream.events import cuda_store
from a2of_stream.events.ring import EventRing
from a2of_stream.model.weights import load_network
from a2of_stream.packets import EventBatch, Frame, FrameFormat, make_events
from tests.simulated_cuda import SimulatedCuda

SMALL = FrameFormat(16, 32, 1)
INTERVAL_US = 8000


class Pair(Program):
    """Stands in for a network, so cheaply that 720p is quick. Every input shows in the frames."""

    def bind(self, inputs):
        frame0, frame1, whole = inputs
        self.outputs = [whole.new_zeros(1, dtype=torch.float32)]
        return lambda: self.outputs[0].copy_(frame0[0, 0, :1] * 3.0 + frame1[0, 0, :1] + whole[0, 0, 0].sum())


class Between(Program):
    def __init__(self, frame_format):
        self.frame_format, self.bindings = frame_format, 0

    def bind(self, inputs):
        _, before, controls, context = inputs
        tau, grain = controls.flatten(1).T
        self.bindings += 1
        levels = before.new_zeros(len(tau), *self.frame_format, dtype=torch.uint8)
        self.outputs = [levels, tau.new_zeros(len(tau), 4, 2, 2), tau.new_zeros(len(tau)), levels[:, :8, :16, 0] + 0]

        def launch():
            value = (before[:, 1, 1].float().sum(1) + (tau.flatten() * 16).round() + grain + context) % 256
            for output in self.outputs:
                output.copy_(value.view(-1, *[1] * (output.ndim - 1)))

        return launch


def engine_on(device, frame_format, most_new_frames=7):
    sizes = [size for size in (1, 2, 4, 8) if size * frame_format.height * frame_format.width <= BATCH_PIXELS]
    programs = Programs(Pair(), {size: Between(frame_format) for size in sizes})
    layout = Layout(frame_format, frame_format[:2], torch.float32, device)
    return Engine("test", programs, layout, most_new_frames), programs


def push_pair(ring, frame_format, t0_us, count, random, parts=15):
    t_us = np.sort(random.integers(t0_us + 1, t0_us + INTERVAL_US + 1, count))
    x, y = (random.integers(0, side, count) for side in (frame_format.width, frame_format.height))
    ring.release(t0_us)
    for part in np.array_split(make_events(t_us, x, y, random.random(count) < 0.5), parts):
        ring.push(EventBatch(part, int(part["t_us"][-1])))


def stream(device):
    """Runs far ahead of the device, through a growing ring, a gap, several passes and flows."""
    (engine, _), ring, random, batches = engine_on(device, SMALL), EventRing(device), np.random.default_rng(0), []
    frames = [Frame(np.full(SMALL.shape, n, np.uint8), n * INTERVAL_US) for n in range(10)]
    for n, (first, second) in enumerate(pairwise(frames)):
        push_pair(ring, SMALL, first.t_us, 3000 if n == 5 else 300, random)
        if n != 3:
            times_us = range(first.t_us + 500, second.t_us, 600 if n == 7 else 1100)
            batches += engine.interpolate(
                first, second, times_us, ring.fill, Extras(*(n % k == 0 for k in (2, 3, 4, 5)))
            )
    flows = [None if flow is None else flow[3, 3, 0] for batch in batches for flow in batch.flows()]
    others = [x.tolist() for name in ("confidence", "motion") for b in batches for x in b.download.wait().get(name, [])]
    return [image[-1, -1] for batch in batches for image in batch.images()], flows, others


@pytest.fixture
def small_ring(monkeypatch):
    monkeypatch.setattr(cuda_store.CudaStore, "first_capacity", 700)
    monkeypatch.setattr(cuda_store, "UPLOAD_EVENTS", 128)
    monkeypatch.setattr(cuda_store, "CHUNK_EVENTS", (256, 1024))


def test_the_streams_give_the_cpus_frames_and_every_wait_is_needed(small_ring):
    wanted = stream("cpu")
    with SimulatedCuda() as whole:
        assert stream("cuda") == wanted
    # Each use of a transfer's waits is taken out by itself.
    waits = {wait if re.match(r"cuda\.(send|acquire)", wait) else wait.partition(" < ")[0] for wait in whole.waits}
    assert not whole.races and len(set(wanted[0])) > 30 and len(waits) >= 15
    needless = []
    for wait in sorted(waits):
        with SimulatedCuda(without_wait=wait) as broken:
            frames = stream("cuda")
        if not broken.races and frames == wanted:
            needless.append(wait)
    assert not needless


@pytest.mark.parametrize("frame_format", [FrameFormat(260, 346, 1), FrameFormat(720, 1280, 3)], ids=str)
def test_a_dense_pair_at_factor_8_takes_15_launches_at_most_and_no_allocation(cuda, frame_format):
    (engine, programs), ring, random = engine_on("cuda", frame_format), EventRing("cuda"), np.random.default_rng(0)
    frames = [Frame(np.zeros(frame_format.shape, np.uint8), n * INTERVAL_US) for n in range(4)]
    for n, (first, second) in enumerate(pairwise(frames)):  # at 720p the third wraps round the ring
        cuda.counts.clear()
        push_pair(ring, frame_format, first.t_us, frame_format.height * frame_format.width, random)
        times_us = range(first.t_us + 1000, second.t_us, 1000)
        assert sum(len(batch.images()) for batch in list(engine.interpolate(first, second, times_us, ring.fill))) == 7
        assert n == 0 or (cuda.counts["launches"] <= 15 and set(cuda.counts) == {"launches"}), cuda.counts
    assert {program.bindings for program in programs.between.values()} == {1}


def test_a_frame_that_is_kept_is_never_overwritten(cuda, small_ring):
    (engine, _), ring, kept = engine_on("cuda", SMALL), EventRing("cuda"), []
    for n in range(4):
        frames = Frame(np.full(SMALL.shape, n, np.uint8), 0), Frame(np.zeros(SMALL.shape, np.uint8), 16)
        kept += next(engine.interpolate(*frames, [1], ring.fill)).images()
    assert [image[0, 0] for image in kept] == [1, 4, 7, 10]


def test_what_cannot_be_captured_still_runs_on_the_right_stream(cuda, caplog):
    counter, pool = torch.zeros(1, device="cuda"), GraphPool()
    launches = [pool.capture(lambda: counter.add_(1).item()), pool.capture(lambda: counter.add_(10))]
    assert torch.cuda.current_stream() is cuda.default and "without CUDA graphs" in caplog.text
    counter.zero_()
    for launch in launches:
        launch()
    assert counter.item() == 11
    GraphPool().capture(lambda: counter.add_(1))
    assert cuda.counts["captures"] == 1


def test_threads_capture_one_at_a_time(cuda, caplog):
    def capture():
        with cuda.in_this_thread():
            counter = torch.zeros(1, device="cuda")
            GraphPool().capture(lambda: (time.sleep(0.05), counter.add_(1)))

    threads = [threading.Thread(target=capture) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert cuda.counts["captures"] == 3 and not caplog.text


def test_a_back_end_that_takes_the_gpu_down_ends_the_process_and_is_then_passed_over(tmp_path, monkeypatch, caplog):
    settings = EngineSettings(backend="torch", precision="float32", directory=tmp_path)
    with SimulatedCuda() as cuda:

        def load(*_):
            cuda.sticky_error = "CUDA error: an illegal memory access was encountered"
            raise RuntimeError(cuda.sticky_error)

        monkeypatch.setattr(TorchBackend, "load", load)
        with pytest.raises(GpuLostError, match="only a new process can use it: CUDA error: an illegal"):
            open_engine(load_network(), SMALL, settings.model_copy(update={"backend": "auto"}))
    with SimulatedCuda(), caplog.at_level(logging.INFO), pytest.raises(EngineError, match="to try again"):
        open_engine(load_network(), SMALL, settings)
