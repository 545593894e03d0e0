"""Examples for the predictor, cut from those for interpolation: a true frame becomes the last captured one."""

import random
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from a2of_stream.model.layers import box, warp
from a2of_stream.training.augment import Batch, degrade, random_crops, squares
from a2of_stream.training.chance import Chance
from a2of_stream.training.examples import Examples

USUAL_TAU = (0.2, 1.2)
MOST_TAU = 6.0
MOST_MISSING = 0.45  # of the time since the last frame, the share whose events a late sensor has not yet sent
SHORT_TAU = 0.12  # so soon after a frame, all may be missing
STREAM_START_SHARE = 0.06  # of the examples: one frame, and no pair
STILL_SHARE = 0.04  # nothing but noise
NOISE_PAIRS = (0.5, 30.0)  # how long it has added up. `tau` does not show it, or a large one would mean a still scene.
ZOOMED_SHARE, ZOOM = 0.3, (1.3, 2.0)  # a part of a pair holds less motion than a camera's whole interval
UNCHANGED_LEVELS = 0.7


class Cut(NamedTuple):
    """Times within an example's pair, from 0 to 1. The frame before last is at 0."""

    last: float
    events_end: float
    now: float


def _cut_weight(cut: Cut) -> float:
    """Long spans are preferred, since they hold the large motion."""
    span = cut.now - cut.last
    tau, missing = span / cut.last, (cut.now - cut.events_end) / span
    if missing > MOST_MISSING and tau > SHORT_TAU:
        return 0.0
    usual = min(tau / USUAL_TAU[0], 1, (USUAL_TAU[1] / tau) ** 2) if tau <= MOST_TAU else 1e-6
    return usual * cut.now * span


def _choose_cut(times: Sequence[float], rng: random.Random) -> Cut:
    cuts = [Cut(last, end, now) for last, now in combinations(times, 2) for end in times if last <= end <= now]
    return rng.choices(cuts, [_cut_weight(cut) for cut in cuts])[0]


def _between(earlier: Tensor, later: Tensor, start: float, end: float) -> Tensor:
    """The stored event tensor of (start, end], from those up to two moments of it."""
    counts = (later[:2] - earlier[:2]).relu()
    times = ((later[2:] - 255 * start) / (end - start)).clamp(1, 255)
    return torch.cat([counts, times * (counts > 0)])


def _flow_to_last(example: Examples, cut: Cut, at_last: Tensor) -> tuple[Tensor, Tensor]:
    """From now to time 0, and to the last frame. Only flows to times 0 and 1 are stored, so the second is estimated."""
    last, _, now = cut
    if now < 1:  # a parabola through each point's three known places
        to_start, to_end = example.flows[:, 1 + example.tau[0].tolist().index(now)].float().chunk(2, 1)
        return to_start, (last - now) * (to_start * ((last - 1) / now) + to_end * (last / (1 - now)))
    to_start = example.flows[:, 0, 2:].float()
    straight = to_start * (1 - last)
    bend = at_last[:, :2] * (last - 1) - at_last[:, 2:] * last
    return to_start, straight + warp(bend, straight, 2)


def as_prediction(example: Examples, seed: int) -> Examples:
    """From one pair, an example in the terms of `model.predictor`. Its flow from 0 to 1 is only the reverse negated."""
    rng, times = random.Random(seed), [*example.tau[0].tolist(), 1.0]
    cut = _choose_cut(sorted(set(times)), rng)
    frame_slots, event_slots = (
        dict(zip(times, [*range(2, len(times) + 1), 1])),
        dict(zip(times, [*range(1, len(times)), 0])),
    )
    up_to_last, up_to_end = (example.events[0, event_slots[t]].float() for t in (cut.last, cut.events_end))
    whole = _between(torch.zeros_like(up_to_last), up_to_last, 0, cut.last)
    before = _between(up_to_last, up_to_end, cut.last, cut.now)
    at_last = example.flows[:, event_slots[cut.last]].float()
    flows = [-at_last[:, :2], at_last[:, :2], *_flow_to_last(example, cut, at_last)]
    return example._replace(
        frames=example.frames[:, [0, frame_slots[cut.last], frame_slots[cut.now]]],
        events=torch.stack([whole, before])[None],
        tau=example.tau.new_full((1, 1), (cut.now - cut.last) / cut.last),
        flows=torch.cat(flows, 1).unflatten(1, (2, 4)),
    )


def _zoomed(example: Examples, size_px: int, rng: random.Random) -> Examples:
    """A smaller square enlarged to `size_px`, with an event sensor that is coarser than the frames."""
    side = round(size_px / rng.uniform(*ZOOM) / 2)
    square = squares([example], 2 * side, rng)
    frames = F.interpolate(square.frames[0].float(), size_px, mode="bilinear").round().byte()
    events = F.interpolate(square.events[0], size_px, mode="nearest-exact")
    flows = F.interpolate(square.flows[0], size_px // 2, mode="nearest-exact") * (size_px / 2 / side)
    return square._replace(frames=frames[None], events=events[None], flows=flows[None])


def prediction_batch(examples: Sequence[Examples], size_px: int, seed: int) -> Batch:
    """As `augment.augment`, for the predictor."""
    rng = random.Random(seed)
    examples = [as_prediction(x, rng.getrandbits(60)) for x in examples]
    examples = [_zoomed(x, size_px, rng) if rng.random() < ZOOMED_SHARE and x.clean else x for x in examples]
    batch = random_crops(examples, size_px, seed)
    chance = Chance(len(examples), rng.getrandbits(60), batch.tau.device)
    batch = _with_noise_events(batch, chance)
    # Where nothing changes, the answer is the last frame, grain and all: the engine copies it beside such places.
    unchanged = box((batch.target - batch.i1).abs().amax(1, True), 5) < UNCHANGED_LEVELS / 255
    batch = degrade(batch, seed)
    has_pair = 1 - chance.flag(STREAM_START_SHARE, 1, 1, 1)
    return batch._replace(
        i0=torch.lerp(batch.i1, batch.i0, has_pair),
        whole=batch.whole * has_pair,
        pair_flow=batch.pair_flow * has_pair,
        target=torch.where(unchanged, batch.i1, batch.target),
    )


def _with_noise_events(batch: Batch, chance: Chance) -> Batch:
    """Some scenes are stopped and get noise alone, for a long time. Noise adds up while frames are lost."""
    each, size = (1, 1, 1), batch.whole.shape[2:]
    still = chance.flag(STILL_SHARE, *each)
    rate = still * chance.spread(0.002, 0.2, *each) * chance.spread(0.2, 2, 2, 1, 1)
    rate = rate * (chance.noise(1, *size) * 0.8).exp()

    def noise(duration: Tensor | float) -> Tensor:
        counts = (rate * duration + torch.special.ndtr(chance.noise(2, *size))).floor()
        return torch.cat([counts, torch.special.ndtr(chance.noise(2, *size)) * counts.clamp(max=1)], 1)

    moving = 1 - still
    return batch._replace(
        i0=torch.lerp(batch.i0, batch.i1, still),
        target=torch.lerp(batch.target, batch.i1, still),
        whole=batch.whole * moving + noise(1),
        before=batch.before * moving + noise(chance.spread(*NOISE_PAIRS, *each)),
        pair_flow=batch.pair_flow * moving,
        tau_flow=batch.tau_flow * moving,
    )
