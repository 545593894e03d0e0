"""Run with `pytest -m gpu`. A back end that is not installed, or not for this card, is skipped."""

import numpy as np
import pytest
import torch

from a2of_stream import Interpolator
from a2of_stream.benchmark.workload import INTERVAL_US, Workload
from a2of_stream.engine.tensorrt_backend import RTX_CAPABILITIES
from a2of_stream.records import FrameFormat
from a2of_stream.training.metrics import psnr_db

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("backend", ["torch", "tensorrt", "tensorrt-rtx", "torch-tensorrt"])
@pytest.mark.parametrize("frame_format", [FrameFormat(260, 346, 1), FrameFormat(1080, 1920, 3)], ids=str)
def test_a_back_end_gives_the_cpus_frames_and_the_same_each_time(backend, frame_format):
    workload, times_us = Workload(frame_format, "quiet"), np.arange(1, 16) * INTERVAL_US // 16
    if backend != "torch":
        pytest.importorskip(backend.replace("-", "_"), exc_type=ModuleNotFoundError)
    if backend == "tensorrt-rtx" and "{}.{}".format(*torch.cuda.get_device_capability()) not in RTX_CAPABILITIES:
        pytest.skip("TensorRT-RTX is not for this card")
    on_gpu = Interpolator(backend=backend)
    images = on_gpu(*workload.frames, workload.batches, times_us)
    truths = Interpolator(backend="openvino", precision="float32")(*workload.frames, workload.batches, times_us)
    assert min(map(psnr_db, images, truths)) > 48
    on_gpu(*workload.frames, [], times_us[:3])
    assert np.array_equal(images, on_gpu(*workload.frames, workload.batches, times_us))
