"""Examples from ordinary video, with simulated events.

Its steps are too large for a sensor model, so each example is shrunk until they are small, and the light between two
frames is carried along their optical flow.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import cv2
import numpy as np
import torch
from cv2.typing import MatLike

from a2of_stream.packets import Frame
from a2of_stream.training.chance import Chance
from a2of_stream.training.examples import Examples
from a2of_stream.training.footage import choose_squares, choose_targets, cut
from a2of_stream.training.sensing import sense

LEAST_TICKS = 24  # of the simulated sensor in a pair
STEP_PX = (1.5, 8.0)  # the range of what the largest step between two frames is shrunk to
MOST_SCALE = 0.75  # shrinking also removes noise and the marks of compression
CUT_LEVELS = 20  # a mean error after warping that no motion explains
LIVELY_LEVELS = 6  # a pair that changes less is used less often
_PROBE_PX = 160


def video_examples(frames: Iterable[Frame], skip: int, size_px: int, share: float) -> Iterator[tuple[int, Examples]]:
    """About `share` of the frames end a pair of up to `skip` + 1 steps. Each comes with that frame's number."""
    recent = deque[Frame](maxlen=skip + 2)
    for number, frame in enumerate(frames):
        recent.append(frame)
        rng = np.random.default_rng(number)
        if len(recent) == recent.maxlen and rng.random() < share:
            run = list(recent)[-int(rng.integers(skip // 2 + 1, skip + 1)) - 2 :]
            if example := _example(run if rng.random() < 0.5 else run[::-1], size_px, rng):
                yield number, example


def _flow(first: MatLike, second: MatLike) -> MatLike:
    finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    finder.setFinestScale(1)
    return finder.calc(first, second, None)  # type: ignore[call-overload]


def _grey(image: MatLike) -> MatLike:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def _warp(image: MatLike, flow: MatLike) -> MatLike:
    pixels = np.indices(image.shape[:2], np.float32)[::-1].transpose(1, 2, 0)
    return cv2.remap(image, pixels + flow, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _shrunk(run: Sequence[Frame], size_px: int, rng: np.random.Generator) -> list[Frame]:
    height, width = run[0].image.shape[:2]
    probe_scale = _PROBE_PX / min(height, width)
    probes = [cv2.resize(_grey(x.image), None, None, probe_scale, probe_scale, cv2.INTER_AREA) for x in run[:2]]
    step_px = np.percentile(np.linalg.norm(_flow(*probes), axis=2), 99) / probe_scale
    scale = min(np.exp(rng.uniform(*np.log(STEP_PX))) / (step_px + 1e-3), rng.uniform(0.3, MOST_SCALE))
    scale = min(max(scale, size_px / min(height, width)), 1)
    size = round(width * scale), round(height * scale)
    return [Frame(np.asarray(cv2.resize(x.image, size, interpolation=cv2.INTER_AREA)), x.t_us) for x in run]


def _example(run: Sequence[Frame], size_px: int, rng: np.random.Generator) -> Examples | None:
    """The frames are taken to be evenly spaced. None across a cut, and for most of the pairs in which little moves."""
    run, steps = _shrunk(run, size_px, rng), len(run) - 1
    (window,) = choose_squares(run[0], run[-1], size_px, 1, rng)
    greys = [np.ascontiguousarray(_grey(frame.image[window])) for frame in run]
    if np.abs(greys[0] - greys[-1].astype(np.float32)).mean() < rng.uniform(0, LIVELY_LEVELS):
        return None
    per_step, light = -(-LEAST_TICKS // steps), [greys[0].astype(np.float32)]
    for first, second in pairwise(greys):
        flow, start, end = _flow(first, second), first.astype(np.float32), second.astype(np.float32)
        if np.abs(_warp(end, flow) - start).mean() > CUT_LEVELS:
            return None
        for share in np.arange(1, per_step + 1, dtype=np.float32) / per_step:
            light.append((1 - share) * _warp(start, -share * flow) + share * _warp(end, (1 - share) * flow))
    places, chance = torch.tensor([choose_targets(steps - 1, rng)]) + 1, Chance(1, int(rng.integers(1 << 60)))
    events = sense(torch.from_numpy(np.stack(light))[None] / 255, steps * per_step, places * per_step, chance)
    return Examples.pack(cut(run, window)[None, [0, -1, *places[0].tolist()]], events, places / steps)
