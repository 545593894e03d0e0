"""Fits a network to one sensor from a recording of it, with no ground truth but its own skipped frames."""

import copy
import logging
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import trange

from a2of_stream.config import Processing
from a2of_stream.errors import InputError
from a2of_stream.evaluation.evaluate import prepared_pairs
from a2of_stream.events.ring import EventRing
from a2of_stream.events.tensor import event_tensors
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.model.network import A2OF
from a2of_stream.packets import REORDER_US, EventBatch, Events
from a2of_stream.recordings import Recording
from a2of_stream.training.augment import augment
from a2of_stream.training.data import draw_from
from a2of_stream.training.examples import Examples
from a2of_stream.training.footage import Tensors, keep_at_random, recorded_examples
from a2of_stream.training.learner import Learner
from a2of_stream.training.recipe import LossWeights, Stage
from a2of_stream.training.validation import validate

CROP_PX = 128
HELD_SHARE = 0.25  # of the pairs, at the recording's end
MOST_TRAINING_CROPS = 2000
MOST_HELD_PAIRS = 16
LEAST_GAIN_DB = 0.02
LOSSES = LossWeights(log_error=1, consistency=0.5)
log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    network: A2OF  # the better one
    before_db: float
    after_db: float
    won: bool


def _tensors_on(geometry: Geometry) -> Tensors:
    if geometry.event_map is None:
        return event_tensors
    ring = EventRing(event_map=geometry.event_map)

    def tensors(events: Events, size: tuple[int, int], t0_us: int, t1_us: int, cuts_us: Sequence[int]) -> Tensor:
        ring.clear()
        ring.push(EventBatch(events, t1_us + REORDER_US))
        ring.fill(out := torch.empty(1 + len(cuts_us), 4, *size), t0_us, t1_us, cuts_us)
        return out

    return tensors


def _split(recording: Recording, settings: Processing, skip: int) -> tuple[list[Examples], list[Examples], int]:
    """Squares from the start, whole frames from the end, and the side of the squares."""
    geometry, pairs = prepared_pairs(recording, settings, skip)
    crop_px = min(CROP_PX, *(side // 32 * 32 for side in geometry.output_format[:2]))
    if not crop_px:
        raise InputError(f"frames of {geometry.output_format} are too small to adapt to: the least is 32 a side")
    count = ((recording.frame_count or sum(1 for _ in recording.frames())) - 1) // (skip + 1)
    tensors, numbered = _tensors_on(geometry), enumerate(pairs)
    early = (next_pair for _, next_pair in zip(range(int(count * (1 - HELD_SHARE))), numbered))
    crops = (crop for n, pair in early for crop in recorded_examples(pair, crop_px, n, tensors))
    training = keep_at_random(crops, MOST_TRAINING_CROPS, 0)
    late = keep_at_random(numbered, MOST_HELD_PAIRS, 0)
    if not training or not late:
        raise InputError(f"{recording.path} is too short: adapting at skip {skip} needs {2 * skip + 3} frames in a row")
    return training, [x for n, pair in late for x in recorded_examples(pair, None, n, tensors)], crop_px


def adapt(network: A2OF, recording: Recording, settings: Processing, skip: int, steps: int, rate: float) -> Outcome:
    if steps < 1 or not 0 < rate <= 1:
        raise InputError("--steps must be at least 1, and --rate above 0 and at most 1")
    training, held, crop_px = _split(recording, settings, skip)
    log.info("training on %d crops from the start, and scoring on %d pairs from the end", len(training), len(held))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    adapted = copy.deepcopy(network).to(device)
    before_db = validate(adapted, held, every_target=True).scores["psnr_db"]
    stage = Stage(steps=steps, batch=6, crop_px=crop_px, rate=rate, losses=LOSSES)
    learner = Learner(adapted, stage)
    for step in trange(steps, leave=False, disable=None):
        learner.step(augment([x.to(device) for x in draw_from(training, stage.batch, step)], crop_px, step), step)
    after_db = validate(adapted, held, every_target=True).scores["psnr_db"]
    won = after_db >= before_db + LEAST_GAIN_DB
    return Outcome(adapted.cpu() if won else network, before_db, after_db, won)
