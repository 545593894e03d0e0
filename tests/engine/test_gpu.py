"""Run with `pytest -m gpu`. A back end that is not installed, or not for this card, is skipped."""

import numpy as np
import pytest
import torch

from a2of_stream import Frame, Interpolator, make_events
from a2of_stream.cameras.simulated.scene import Scene
from a2of_stream.engine.backends.tensorrt_backend import RTX_CAPABILITIES
from a2of_stream.evaluation.metrics import psnr_db
from a2of_stream.packets import FrameFormat

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("backend", ["torch", "tensorrt", "tensorrt-rtx", "torch-tensorrt"])
@pytest.mark.parametrize("frame_format", [FrameFormat(260, 346, 1), FrameFormat(1080, 1920, 3)], ids=str)
def test_a_back_end_gives_the_cpus_frames_and_the_same_each_time(backend, frame_format):
    scene, random, count = Scene(frame_format), np.random.default_rng(0), 20_000
    frames, times_us = [Frame(scene.image(t_us), t_us) for t_us in (0, 32_000)], np.arange(1, 16) * 2000
    events = make_events(*(random.integers(0, top, count) for top in (32_000, *frame_format[1::-1], 2)))
    if backend != "torch":
        pytest.importorskip(backend.replace("-", "_"), exc_type=ModuleNotFoundError)
    if backend == "tensorrt-rtx" and "{}.{}".format(*torch.cuda.get_device_capability()) not in RTX_CAPABILITIES:
        pytest.skip("TensorRT-RTX is not for this card")
    on_gpu = Interpolator(backend=backend, sparse=False)
    images = on_gpu(*frames, events, times_us)
    truths = Interpolator(backend="openvino", precision="float32", sparse=False)(*frames, events, times_us)
    assert min(map(psnr_db, images, truths)) > 48
    on_gpu(*frames, [], times_us[:3])
    assert np.array_equal(images, on_gpu(*frames, events, times_us))
