"""Examples from footage: high-rate video with simulated events, and real recordings with their own."""

import random
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from a2of_stream.errors import InputError
from a2of_stream.model.layers import as_rgb, luma
from a2of_stream.packets import Frame
from a2of_stream.training.chance import Chance
from a2of_stream.training.examples import TARGETS, Examples
from a2of_stream.training.recorded_pairs import TruePair
from a2of_stream.training.sensing import sense

LEAST_TICKS = 24  # of the simulated sensor in a pair; the light is interpolated between frames to reach this
MOST_CROPS = 16  # from one pair
Item = TypeVar("Item")
Window = tuple[slice, slice]


class Reservoir(Generic[Item]):
    """At most `most` of any number of items, each as likely as the next, in their order and in bounded memory."""

    def __init__(self, most: int, seed: int) -> None:
        self._most, self._rng, self._count = most, random.Random(seed), 0
        self._kept: dict[int, tuple[int, Item]] = {}

    def extend(self, items: Iterable[Item]) -> None:
        for item in items:
            place = self._count if self._count < self._most else self._rng.randint(0, self._count)
            if place < self._most:
                self._kept[place] = self._count, item
            self._count += 1

    def items(self) -> list[Item]:
        return [item for _, item in sorted(self._kept.values(), key=lambda entry: entry[0])]


def keep_at_random(items: Iterable[Item], most: int, seed: int) -> list[Item]:
    reservoir = Reservoir[Item](most, seed)
    reservoir.extend(items)
    return reservoir.items()


def _squares(first: Frame, second: Frame, size_px: int, count: int, rng: np.random.Generator) -> list[Window]:
    """Where to cut squares: more often where the picture changes, since a still background teaches little."""
    height, width = first.image.shape[:2]
    if min(height, width) < size_px:
        raise InputError(f"frames of {width}×{height} are too small for crops of {size_px}: lower data.size_px")
    change = np.atleast_3d(cv2.absdiff(first.image, second.image))[::4, ::4].mean(2) ** 2 + 1
    centres = np.unravel_index(rng.choice(change.size, count, p=(change / change.sum()).ravel()), change.shape)
    tops, lefts = (np.clip(4 * at - size_px // 2, 0, side - size_px) for at, side in zip(centres, (height, width)))
    return [np.s_[top : top + size_px, left : left + size_px] for top, left in zip(tops.tolist(), lefts.tolist())]


def _cut(frames: Sequence[Frame], window: Window) -> Tensor:
    squares = np.stack([np.atleast_3d(frame.image)[window] for frame in frames])
    return as_rgb(torch.from_numpy(squares).permute(0, 3, 1, 2) / 255)


def _targets(count: int, rng: np.random.Generator) -> list[int]:
    return sorted(np.resize(rng.permutation(count), TARGETS).tolist())


def simulated_example(run: Sequence[Frame], size_px: int, seed: int) -> Examples:
    """The frames are taken to be evenly spaced."""
    rng, steps = np.random.default_rng(seed), len(run) - 1
    frames = _cut(run, _squares(run[0], run[-1], size_px, 1, rng)[0])
    per_step, places = -(-LEAST_TICKS // steps), torch.tensor([_targets(steps - 1, rng)]) + 1
    size = (steps * per_step + 1, size_px, size_px)
    light = F.interpolate(luma(frames).transpose(0, 1)[None], size, mode="trilinear", align_corners=True)[0]
    events = sense(light, steps * per_step, places * per_step, Chance(1, seed))
    return Examples.pack(frames[None, [0, -1, *places[0].tolist()]], events, places / steps)


def recorded_examples(pair: TruePair, size_px: int | None, seed: int) -> list[Examples]:
    """Squares of `size_px` or, without it, the frame cut down to multiples of 32."""
    rng, (height, width) = np.random.default_rng(seed), pair.frame0.image.shape[:2]
    truths, t0_us, t1_us = [pair.truths[k] for k in _targets(len(pair.truths), rng)], pair.frame0.t_us, pair.frame1.t_us
    events = pair.event_tensors([truth.t_us for truth in truths])
    tau = torch.tensor([[(truth.t_us - t0_us) / (t1_us - t0_us) for truth in truths]])
    windows = [np.s_[: height // 32 * 32, : width // 32 * 32]]
    if size_px:
        windows = _squares(pair.frame0, pair.frame1, size_px, min(-(-height * width // size_px**2), MOST_CROPS), rng)
    frames = [pair.frame0, pair.frame1, *truths]
    return [
        Examples.pack(_cut(frames, window)[None], events[None, :, :, window[0], window[1]], tau) for window in windows
    ]
