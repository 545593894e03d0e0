"""The comparison of an engine with float32 torch, on a built-in pair."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from a2of_stream.engine.engine import Engine
from a2of_stream.engine.graphs import Graphs
from a2of_stream.engine.runner import Extras
from a2of_stream.packets import Frame, FrameFormat, Image

LEAST_PSNR_DB = 50.0
_INTERVAL_US = 10_000
_SHIFT_PX = (5.3, -2.6)
_CONTRAST_STEP = 0.2
_LEAST_ERROR = 1e-3  # keeps the figure finite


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


def checked_counts(engine: Engine) -> list[int]:
    """Passes of these many frames run each batch size from the first slot and, if there is room, from a later one."""
    largest = engine.batch_sizes[0]
    return sorted(
        {start + size for start in (0, largest) for size in engine.batch_sizes if start + size <= engine.slots}
    )


def psnr_against_torch_db(engines: Sequence[Engine], reference: Graphs) -> float:
    """The worst figure of engines that are built alike, over both ways in which a pair's first frame gets there."""
    scene, counts = _SlidingTexture(reference.frame_format), checked_counts(engines[0])
    frames = [Frame(scene.image(t_us), t_us) for t_us in (0, _INTERVAL_US)]
    times_us = [_INTERVAL_US * (2 * step + 1) // (2 * counts[-1] + 1) for step in range(counts[-1])]
    truths, worst_error = _true_frames(reference, scene, frames, times_us), _LEAST_ERROR
    for engine in engines:
        for number, count in enumerate(counts):
            if number == len(counts) - 1:  # the pair before leaves the first frame on the device
                earlier = Frame(frames[1].image, -_INTERVAL_US)
                list(engine.interpolate(earlier, frames[0], [-1], scene.fill))
            batches = list(engine.interpolate(frames[0], frames[1], times_us[:count], scene.fill, Extras(grain=True)))
            for image, truth in zip((image for batch in batches for image in batch.images()), truths):
                worst_error = max(worst_error, math.sqrt(cv2.norm(image, truth, cv2.NORM_L2SQR) / image.size))
    return 20 * math.log10(255 / worst_error)


def _true_frames(reference: Graphs, scene: _SlidingTexture, frames: list[Frame], times_us: list[int]) -> list[Image]:
    *ends, whole = reference.pair_inputs()
    for end, frame in zip(ends, frames):
        end.copy_(torch.from_numpy(frame.image).view(end.shape))
    tensors, truths = whole.repeat(2, 1, 1, 1), []
    scene.fill(tensors[:1], 0, _INTERVAL_US, [])
    context = reference.pair(*ends, tensors[:1])
    for t_us in times_us:
        scene.fill(tensors, 0, _INTERVAL_US, [t_us])
        controls = tensors.new_tensor([t_us / _INTERVAL_US, True]).view(1, 2, 1, 1)
        levels = reference.between(tensors[:1], tensors[1:], controls, *context)[0]
        truths.append(levels.cpu().numpy().reshape(reference.frame_format.shape))
    return truths
