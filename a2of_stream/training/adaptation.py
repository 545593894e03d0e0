"""Fits a network to one sensor from a recording of it, with no ground truth but its own skipped frames."""

import copy
import itertools
import logging
from typing import NamedTuple

import torch
from tqdm import trange

from a2of_stream.config import Processing
from a2of_stream.errors import InputError
from a2of_stream.evaluation.withholding import prepare_withheld
from a2of_stream.model.network import A2OF
from a2of_stream.recordings import Recording
from a2of_stream.training.augment import augment
from a2of_stream.training.data import draw_from
from a2of_stream.training.examples import Examples
from a2of_stream.training.footage import Reservoir, recorded_examples
from a2of_stream.training.learner import Learner
from a2of_stream.training.prediction import prediction_batch
from a2of_stream.training.recipe import LossWeights, Stage
from a2of_stream.training.recorded_pairs import TruePair, visit_pairs
from a2of_stream.training.validation import validate

CROP_PX = 128
HELD_SHARE = 0.25  # of the pairs, at the recording's end
MOST_TRAINING_CROPS = 2000
MOST_HELD_PAIRS = 16
LEAST_GAIN_DB = 0.02
INTERPOLATOR_LOSSES = LossWeights(log_error=1, consistency=0.5, confidence=0.05)
PREDICTOR_LOSSES = LossWeights(log_error=1, confidence=0.05)
log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    network: A2OF  # the better one
    before_db: float
    after_db: float
    won: bool


def _split(recording: Recording, settings: Processing, skip: int) -> tuple[list[Examples], list[Examples], int]:
    """Squares from the start, whole frames from the end, and the side of the squares."""
    source = prepare_withheld(recording, settings.model_copy(update={"mode": "interpolate"}), skip)
    frame_format = source.geometry.output_format
    crop_px = min(CROP_PX, *(side // 32 * 32 for side in frame_format[:2]))
    if not crop_px:
        raise InputError(f"frames of {frame_format} are too small to adapt to: the least is 32 a side")
    count = ((recording.frame_count or sum(1 for _ in recording.frames())) - 1) // (skip + 1)
    early, late = Reservoir[Examples](MOST_TRAINING_CROPS, 0), Reservoir[Examples](MOST_HELD_PAIRS, 0)
    numbers = itertools.count()

    def visit(pair: TruePair) -> None:
        if (number := next(numbers)) < int(count * (1 - HELD_SHARE)):
            early.extend(recorded_examples(pair, crop_px, number))
        else:
            late.extend(recorded_examples(pair, None, number))

    visit_pairs(source, visit)
    training, held = early.items(), late.items()
    if not training or not held:
        raise InputError(f"{recording.path} is too short: adapting at skip {skip} needs {2 * skip + 3} frames in a row")
    return training, held, crop_px


def adapt(network: A2OF, recording: Recording, settings: Processing, skip: int, steps: int, rate: float) -> Outcome:
    if steps < 1 or not 0 < rate <= 1:
        raise InputError("--steps must be at least 1, and --rate above 0 and at most 1")
    training, held, crop_px = _split(recording, settings, skip)
    log.info("training on %d crops from the start, and scoring on %d pairs from the end", len(training), len(held))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    adapted = copy.deepcopy(network).to(device)
    before_db = validate(adapted, held, every_target=True).scores["psnr_db"]
    make_batch, losses = (prediction_batch, PREDICTOR_LOSSES) if network.predicts else (augment, INTERPOLATOR_LOSSES)
    stage = Stage(steps=steps, batch=6, crop_px=crop_px, rate=rate, losses=losses)
    learner = Learner(adapted, stage)
    for step in trange(steps, leave=False, disable=None):
        learner.step(make_batch([x.to(device) for x in draw_from(training, stage.batch, step)], crop_px, step), step)
    after_db = validate(adapted, held, every_target=True).scores["psnr_db"]
    won = after_db >= before_db + LEAST_GAIN_DB
    return Outcome(adapted.cpu() if won else network, before_db, after_db, won)
