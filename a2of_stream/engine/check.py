"""The comparison of an engine with float32 torch, on a built-in pair."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from a2of_stream.engine.engine import Engine
from a2of_stream.engine.graphs import Graphs
from a2of_stream.engine.lanes import Lanes
from a2of_stream.records import Frame, FrameFormat, Image

LEAST_PSNR_DB = 50.0
_INTERVAL_US = 10_000
_SHIFT_PX = (5.3, -2.6)
_CONTRAST_STEP = 0.2


class _SlidingTexture:
    """Fine detail right up to the far corner, where a sampling grid of low precision goes wrong."""

    def __init__(self, frame_format: FrameFormat) -> None:
        height, width, channels = frame_format
        noise = np.random.default_rng(0).random((height // 5 + 2, width // 5 + 2, channels), np.float32)
        self._texture = cv2.resize(noise * 200 + 28, (width, height), interpolation=cv2.INTER_CUBIC).clip(8, 255)

    def image(self, t_us: int) -> Image:
        move = np.column_stack([np.eye(2), np.multiply(_SHIFT_PX, t_us / _INTERVAL_US)])
        moved = cv2.warpAffine(self._texture, move, self._texture.shape[1::-1], borderMode=cv2.BORDER_REFLECT)
        return moved.astype(np.uint8)

    def fill(self, out: Tensor, t0_us: int, t1_us: int, cuts_us: Sequence[int]) -> bool:
        start, end = (np.log(np.atleast_3d(self.image(t_us)).mean(2)) for t_us in (t0_us, t1_us))
        steps = torch.from_numpy(np.stack([end - start, start - end]) / _CONTRAST_STEP).clamp(min=0)
        for tensor, t_us in zip(out.zero_(), (t1_us, *cuts_us)):
            tau = (t_us - t0_us) / (t1_us - t0_us)
            counts = (steps * tau).floor()
            tensor[:, : start.shape[0], : start.shape[1]] = torch.cat([counts, counts.sign() * tau])
        return True


def psnr_against_torch_db(engine: Engine | Lanes, reference: Graphs) -> float:
    """The worst figure over every batch size."""
    scene, worst_error = _SlidingTexture(engine.frame_format), 1e-3
    frames = [Frame(scene.image(t_us), t_us) for t_us in (0, _INTERVAL_US)]
    *ends, whole = reference.pair_inputs()
    for end, frame in zip(ends, frames):
        end.copy_(torch.from_numpy(frame.image).view(end.shape))
    tensors = whole.repeat(2, 1, 1, 1)
    scene.fill(tensors[:1], 0, _INTERVAL_US, [])
    context = reference.pair(*ends, tensors[:1])
    for size in engine.batch_sizes:
        times_us = [_INTERVAL_US * (2 * step + 1) // (2 * size + 1) for step in range(size)]
        batches = engine.interpolate(frames[0], frames[1], times_us, scene.fill)
        for t_us, image in zip(times_us, [image for batch in batches for image in batch.images()]):
            scene.fill(tensors, 0, _INTERVAL_US, [t_us])
            tau = tensors.new_full((1, 1, 1, 1), t_us / _INTERVAL_US)
            truth = reference.between(tensors[:1], tensors[1:], tau, *context)[0].cpu().numpy().reshape(image.shape)
            worst_error = max(worst_error, math.sqrt(cv2.norm(image, truth, cv2.NORM_L2SQR) / image.size))
    return 20 * math.log10(255 / worst_error)
