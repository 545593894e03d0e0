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
MOST_MISSING = 0.45  # of the time since the last frame, the share whose events a late sensor has not yet sent
SHORT_TAU = 0.2  # so soon after a frame, all may be missing
STREAM_START_SHARE = 0.05  # of the examples: one frame, and no pair
FROM_REST_SHARE = 0.04  # nothing moved in the pair
STILL_SHARE = 0.05  # nor since
STILL_TAU = (0.5, 30.0)  # noise adds up while frames are lost
ZOOMED_SHARE, ZOOM = 0.3, (1.3, 2.0)  # a part of a pair holds less motion than a camera's whole interval
STEADY_SHARE = 0.65  # of the draws of scenes go by how steadily things move in them
UNCHANGED_LEVELS = 0.7


class Cut(NamedTuple):
    """Times within an example's pair, from 0 to 1. The frame before last is at 0."""

    last: float
    events_end: float
    now: float


def scene_weights(scenes: Sequence[Examples]) -> list[float]:
    """How often to draw each. Real things have inertia, while most rendered paths swerve, to make use of events."""
    scores = torch.stack([_steady_motion(scene) for scene in scenes]) ** 2 + 1e-6
    return (STEADY_SHARE * scores / scores.mean() + (1 - STEADY_SHARE)).tolist()


def _steady_motion(scene: Examples) -> Tensor:
    """The root of the speed, less its change, as a mean over what moves."""
    tau, (to_start, to_end) = scene.tau[0, 1], scene.flows[0, 2, :, ::4, ::4].float().chunk(2)
    earlier, later = -to_start / tau, to_end / (1 - tau)
    speed, change = (earlier + later).norm(dim=0) / 2, (later - earlier).norm(dim=0)
    return (speed - 4 * change).clamp(0, 25).sqrt().mean() / ((speed > 1).float().mean() + 0.05)


def _cut_weight(cut: Cut) -> float:
    """Long spans are preferred, since they hold the large motion."""
    span = cut.now - cut.last
    tau, missing = span / cut.last, (cut.now - cut.events_end) / span
    if missing > MOST_MISSING and tau > SHORT_TAU:
        return 0.0
    return min(tau / USUAL_TAU[0], 1, (USUAL_TAU[1] / tau) ** 2) * cut.now * span


def _choose_cut(times: Sequence[float], rng: random.Random) -> Cut:
    cuts = [Cut(last, end, now) for last, now in combinations(times, 2) for end in times if last <= end <= now]
    return rng.choices(cuts, [_cut_weight(cut) for cut in cuts])[0]


def _between(earlier: Tensor, later: Tensor, start: float, end: float) -> Tensor:
    """The stored event tensor of (start, end], from those up to two moments of it."""
    counts = (later[:2] - earlier[:2]).relu()
    times = ((later[2:] - 255 * start) / (end - start or 1)).clamp(1, 255)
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
    """From one pair, an example in the terms of `model.predictor`. Of its pair's flows, only 1→0 is exact."""
    rng, times = random.Random(seed), [*example.tau[0].tolist(), 1.0]
    cut = _choose_cut(sorted(set(times)), rng)
    frame_slots = {t: 2 + k for k, t in enumerate(times)} | {1.0: 1}
    event_slots = {t: slot - 1 for t, slot in frame_slots.items()}  # and those of the flows
    up_to_last, up_to_end = (example.events[0, event_slots[t]].float() for t in (cut.last, cut.events_end))
    whole = _between(torch.zeros_like(up_to_last), up_to_last, 0, cut.last)
    before = _between(up_to_last, up_to_end, cut.last, cut.events_end)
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
    batch = _with_still_scenes(batch, chance)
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


def _with_still_scenes(batch: Batch, chance: Chance) -> Batch:
    """Some pairs are stopped and get noise events alone, and some of those stay still."""
    each, size = (1, 1, 1), batch.whole.shape[2:]
    still = chance.flag(STILL_SHARE, *each)
    rested = chance.flag(FROM_REST_SHARE, *each).maximum(still)
    tau = torch.lerp(batch.tau, chance.spread(*STILL_TAU, *each), still)
    rate = chance.spread(0.002, 0.2, *each) * chance.spread(0.2, 2, 2, 1, 1) * (chance.noise(1, *size) * 0.8).exp()

    def noise(pairs: Tensor) -> Tensor:
        counts = (rate * pairs + torch.special.ndtr(chance.noise(2, *size))).floor()
        return torch.cat([counts, torch.special.ndtr(chance.noise(2, *size)) * counts.clamp(max=1)], 1)

    return batch._replace(
        i0=torch.lerp(batch.i0, batch.i1, rested),
        target=torch.lerp(batch.target, batch.i1, still),
        whole=batch.whole * (1 - rested) + noise(rested),
        before=batch.before * (1 - still) + noise(still * tau),
        tau=tau,
        pair_flow=batch.pair_flow * (1 - rested),
        tau_flow=batch.tau_flow * (1 - still),
    )
