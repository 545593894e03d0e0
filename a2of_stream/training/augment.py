"""From stored examples to a batch: a crop, a symmetry of the square, and the flaws of real cameras."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from a2of_stream.model.layers import luma, sampling_grid
from a2of_stream.training.chance import Chance
from a2of_stream.training.examples import Examples


class Batch(NamedTuple):
    """One true frame for each pair, in the terms of `model.network.Network`."""

    i0: Tensor
    i1: Tensor
    target: Tensor
    whole: Tensor
    before: Tensor
    tau: Tensor
    pair_flow: Tensor  # (B, 4, H/2, W/2): 0→1 and 1→0
    tau_flow: Tensor  # (B, 4, H/2, W/2): τ→0 and τ→1
    rendered: Tensor  # (B, 1, 1, 1): 1 where the flows are known
    clean: Tensor  # (B, 1, 1, 1): 1 where a camera's flaws are yet to be added
    start_flows: Tensor = torch.zeros(0)  # (B, 4, H/8, W/8), in place of PWC-Net's unless they are NaN


def unpack(examples: Examples, target: int = 0) -> Batch:
    i0, i1, truth = (examples.frames[:, k] * (1 / 255) for k in (0, 1, 2 + target))
    scale = i0.new_tensor([1, 1, 1 / 255, 1 / 255]).view(4, 1, 1)
    whole, before = (examples.events[:, k].float() * scale for k in (0, 1 + target))
    flows = (examples.flows[:, k].float() for k in (0, 1 + target))
    tau, *flags = (x.float().view(-1, 1, 1, 1) for x in (examples.tau[:, target], examples.rendered, examples.clean))
    return Batch(i0, i1, truth, whole, before, tau, *flows, *flags)


def squares(examples: Sequence[Examples], size_px: int, rng: random.Random) -> Examples:
    """A square of each example, with one of its true frames."""
    frames, events, flows, taus = [], [], [], []
    for example in examples:
        k, side = rng.randrange(example.tau.shape[1]), size_px // 2
        top, left = (rng.randint(0, (length - size_px) // 2) for length in example.frames.shape[3:])
        rows, columns = slice(2 * top, 2 * (top + side)), slice(2 * left, 2 * (left + side))
        frames += [example.frames[0, slot, :, rows, columns] for slot in (0, 1, 2 + k)]
        events += [example.events[0, slot, :, rows, columns] for slot in (0, 1 + k)]
        flows += [example.flows[0, slot, :, top : top + side, left : left + side] for slot in (0, 1 + k)]
        taus.append(example.tau[0, k])
    stacked = [torch.stack(maps).unflatten(0, (len(examples), -1)) for maps in (frames, events, taus, flows)]
    flags = torch.cat([x.rendered for x in examples]), torch.cat([x.clean for x in examples])
    return Examples._make([*stacked, *flags])


def _turned(examples: Examples, chance: Chance) -> Examples:
    """Each by one of the square's eight symmetries."""
    frames, events, tau, flows, *flags = examples
    flows = flows.unflatten(2, (2, 2))  # to each end, x and y
    for component, axis in enumerate((-1, -2)):
        chosen, mirrored = chance.flag(0.5, 1, 1, 1, 1).bool(), flows.flip(axis)
        mirrored[:, :, :, component].neg_()
        frames, events = (torch.where(chosen, x.flip(axis), x) for x in (frames, events))
        flows = torch.where(chosen[..., None], mirrored, flows)
    chosen = chance.flag(0.5, 1, 1, 1, 1).bool()
    frames, events = (torch.where(chosen, x.mT, x) for x in (frames, events))
    flows = torch.where(chosen[..., None], flows.flip(3).mT, flows)
    return Examples(frames, events, tau, flows.flatten(2, 3), *flags)


def random_crops(examples: Sequence[Examples], size_px: int, seed: int) -> Batch:
    """Each of `examples` holds one pair."""
    rng = random.Random(seed)
    crops = squares(examples, size_px, rng)
    return unpack(_turned(crops, Chance(len(examples), rng.getrandbits(60), crops.tau.device)))


def augment(examples: Sequence[Examples], size_px: int, seed: int) -> Batch:
    return degrade(random_crops(examples, size_px, seed), seed)


def degrade(batch: Batch, seed: int) -> Batch:
    chance = Chance(len(batch.tau), seed, batch.tau.device)
    seen = _coverage(batch.whole.shape[2], batch.whole.shape[3], chance)
    batch = _film(batch, chance)
    # Counts that a calibration has resampled are shared between neighbours.
    share = chance.flag(0.35, 1, 1, 1) * chance.uniform(0.1, 0.5, 1, 1, 1) * seen.new_tensor([1, 1, 0, 0]).view(4, 1, 1)
    whole, before = _misregistered(torch.cat([batch.whole, batch.before], 1), chance).chunk(2, 1)
    for axis, way in enumerate((1, -1) if seed % 2 else (-1, 1), 2):
        whole, before = (torch.lerp(x, x.roll(way, axis), share) for x in (whole, before))
    return batch._replace(whole=whole * seen, before=before * seen)


def _misregistered(events: Tensor, chance: Chance) -> Tensor:
    """Registration leaves a side-by-side rig's events off by about a pixel, and differently from place to place."""
    reach_px = chance.flag(0.25, 1, 1, 1) * chance.spread(0.4, 1.6, 1, 1, 1)
    shifts = (chance.normal(2, 1, 1) + chance.normal(2, 4, 4)) * (reach_px * 0.5**0.5)
    grid = sampling_grid(F.interpolate(shifts, events.shape[2:], mode="bilinear"), 1)
    return F.grid_sample(events, grid.permute(0, 2, 3, 1), "nearest", align_corners=False)


def _film(batch: Batch, chance: Chance) -> Batch:
    """Clean frames get sharpness, exposure, fixed-pattern noise and grain. The true frame gets all but the grain."""
    size, each = batch.i0.shape[2:], (1, 1, 1, 1)
    clean, grey = batch.clean[:, None], chance.flag(0.4, *each)
    frames = torch.stack([batch.i0, batch.i1, batch.target], 1)
    saturation = (1 - grey) * (1 - clean * chance.uniform(-0.6, 0.7, *each).clamp(min=0))
    frames = torch.lerp(luma(frames.flatten(0, 1)).unflatten(0, (-1, 3)), frames, saturation)
    # Sampling a texture softens it, and the network would take all detail as fine as a pixel for noise.
    around = frames.roll(1, 3) + frames.roll(-1, 3) + frames.roll(1, 4) + frames.roll(-1, 4)
    sharpening = chance.flag(0.45, *each) * chance.uniform(0.5, 3, *each) * batch.rendered[:, None]
    frames = torch.lerp(frames, around / 4, -sharpening)
    gain = chance.spread(0.65, 1.5, *each) * (1 - chance.flag(0.3, *each) * chance.uniform(0.3, 0.85, *each))
    gain = gain * (1 + chance.flag(0.15, *each) * chance.uniform(0.3, 1.5, *each))  # highlights clip, and events go on
    pattern = chance.noise(1, 1, *size) + chance.normal(1, 1, 1, size[1]) * chance.uniform(0, 0.7, *each)
    pattern = pattern * (chance.flag(0.35, *each) * chance.spread(0.001, 0.02, *each) * clean)
    frames = torch.addcmul(pattern, frames, gain**clean)

    grain = torch.lerp(
        chance.noise(2, 3, *size), chance.noise(2, 1, *size), grey.maximum(chance.uniform(0.2, 0.9, *each))
    )
    softness = chance.flag(0.5, *each) * chance.uniform(0, 1, *each)  # from demosaicing and resampling
    for axis in (-1, -2):
        grain = torch.addcmul(grain, grain.roll(1, axis), softness) / (1 + softness**2).sqrt()
    shot = torch.lerp(
        torch.ones_like(grey), (frames[:, :2].clamp(min=0) * 2.5 + 0.1).sqrt(), chance.uniform(0, 1, *each)
    )
    ends = torch.addcmul(frames[:, :2], grain * shot, chance.spread(0.001, 0.025, *each) * clean)
    i0, i1 = ((ends.clamp(0, 1) * 255).round() / 255).unbind(1)
    return batch._replace(i0=i0, i1=i1, target=frames[:, 2].clamp(0, 1))


def _coverage(height: int, width: int, chance: Chance) -> Tensor:
    """1 where events arrive. A sensor may be dead, see only a part of the frame, or have coarser pixels than it."""
    each = (1, 1, 1)
    y, x = torch.arange(height, device=chance.device)[:, None], torch.arange(width, device=chance.device)
    gaps, lean = chance.flag(0.05, *each) * chance.spread(0.03, 0.5, *each), chance.normal(*each) * 0.02
    rows, columns = ((a + b * lean) * gaps + chance.uniform(0, 1, *each) for a, b in ((y, x), (x, -y)))
    angle = chance.uniform(0, 6.3, *each)
    beyond = (x / width - 0.5) * angle.cos() + (y / height - 0.5) * angle.sin() > chance.uniform(-0.3, 0.3, *each)
    return (
        (rows % 1 >= gaps) * (columns % 1 >= gaps) * (1 - beyond * chance.flag(0.06, *each)) * chance.flag(0.94, *each)
    )
