"""PWC-Net: feature pyramid, warping, partial cost volume, estimator and context network, in two sizes."""

from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from a2of_stream.model.architecture import PwcSize
from a2of_stream.model.layers import LEAK, Head, Residual, box, conv, enlarge, halve, pack, pad_to_multiple, warp

MOST_RUN_CELLS = 48  # the products of a cost volume grow as the square of this


class Level(NamedTuple):
    """One step from coarse to fine. Each map is (2B, C, h, w): 0→1 stacked on 1→0."""

    flow: Tensor
    stride: int
    cost: Tensor | None = None  # the cost volume, where it is meant to be read as the logits of a match
    start: Tensor | None = None  # the flow that it is centred on


def cost_volume(here: Tensor, there: Tensor, radius: int) -> Tensor:
    """Channel dy·(2r + 1) + dx holds the product of `here` with `there` moved by (dx − r, dy − r).

    Each run of a row meets each nearby row in one matrix product. Reading the result with one more column a row shears
    its diagonals into columns. That is quicker to run and to export than a product for each shift.
    """
    batch, _, height, width = map(int, here.shape)
    span, runs = 2 * radius + 1, -(-width // MOST_RUN_CELLS)
    run = -(-width // runs)
    spare = runs * run - width
    here, there = F.pad(here, [0, spare]), F.pad(there, [radius, radius + spare, radius, radius])
    rows = torch.cat(here.split(run, 3)).permute(0, 2, 3, 1)
    others = torch.cat([there[..., n * run : (n + 1) * run + 2 * radius] for n in range(runs)]).permute(0, 2, 1, 3)
    bands = []
    for dy in range(span):
        products = F.pad((rows @ others[:, dy : dy + height]).flatten(2), [0, run])
        bands.append(products.unflatten(2, (run, run + span))[..., :span])
    return torch.cat(torch.cat(bands, 3).split(batch), 2)[:, :, :width].permute(0, 3, 1, 2)


class _SmallParts(nn.Module):
    """One encoder and one estimator serve every level of an image pyramid, from 1/8 to as far as 1/64.

    So what is learned from small motion in small crops holds for large motion in large frames. The estimator's dilated
    layers are its context network.
    """

    radius = 3
    sharpness = 12.0  # from the cosine of two features to the logit of their match
    fewest_cells = 5  # across a level that is worth matching

    def __init__(self) -> None:
        super().__init__()
        self.encode = nn.Sequential(conv(3, 16, 2), conv(16, 32, 2), conv(32, 48, 2), Residual(48))
        self.match = nn.Conv2d(48, 32, 1)
        layers = (Residual(48, dilation) for dilation in (1, 2, 4, 1))
        self.estimator = nn.Sequential(nn.Conv2d(112, 48, 1), nn.LeakyReLU(LEAK), *layers, Head(48, 8))
        cells = torch.arange(-self.radius, self.radius + 1.0)
        self.register_buffer("shifts", torch.cartesian_prod(cells, cells).flip(1).T.contiguous(), False)

    def pyramid(self, frames: Tensor, events: Tensor) -> list[tuple[int, Tensor, Tensor]]:
        counts, times = F.avg_pool2d(halve(events), 4).split(2, 1)
        activity = torch.cat([counts.log1p(), times], 1)
        sign = torch.ones_like(activity[:, :1])
        activity = torch.cat([torch.cat([activity, sign], 1), torch.cat([activity, -sign], 1)])
        levels = []
        for stride in (8, 16, 32, 64):
            features = self.encode(pack(self, frames))
            key = F.normalize(self.match(features).float(), dim=1, eps=1e-3)
            levels.append((stride, key, pack(self, features, activity)))
            if min(features.shape[2:]) < 2 * self.fewest_cells:
                break
            frames = halve(pad_to_multiple(frames, 16, "replicate"))
            activity = halve(pad_to_multiple(activity, 2, "replicate"))
        return levels[::-1]

    def estimate(
        self, stride: int, cost: Tensor, features: Tensor, start: Tensor, hidden: Tensor | None
    ) -> tuple[Level, Tensor]:
        """The layers only weigh up candidates, which is learned far sooner than reading a flow off the costs."""
        shifts = self.get_buffer("shifts")[..., None, None]
        softmax_weights = [(x * self.sharpness).softmax(1) for x in (cost, box(cost, 3) * 2)]
        own, shared = (F.conv2d(x, shifts).float() for x in softmax_weights)  # soft argmax, alone and with neighbours
        flow = start / stride
        to_local_mean = box(flow, 3) / box(torch.ones_like(flow), 3) - flow
        peaks = [x.amax(1, True) * 2 for x in softmax_weights]
        x = pack(self, cost * 2, features, own, shared, *peaks, to_local_mean * 2, flow.tanh())
        out = self.estimator(x).float()
        own_gate, shared_gate, smoothing_gate, forget_gate, confidence, fill_logit = out[:, 2:].split(1, 1)
        flow = flow * (1 - forget_gate) + own * own_gate + shared * (shared_gate + 0.5)
        flow = flow + to_local_mean * smoothing_gate + out[:, :2] / 2
        # Normalised convolution: an unsure cell takes the flow of the confident ones nearby.
        weight = (confidence * 2).clamp(-4, 4).exp()
        flow = torch.lerp(flow, box(flow * weight, 5) / box(weight, 5), (fill_logit * 2).sigmoid())
        return Level(flow * stride, stride, cost * self.sharpness, start), out


class _PublishedParts(nn.Module):
    """The sizes of Sun et al. (CVPR 2018): six levels, and dense estimators from 1/64 to 1/4. It ignores events."""

    radius = 4
    flow_unit_px = 20.0

    def __init__(self) -> None:
        super().__init__()
        widths, dense = (3, 16, 32, 64, 96, 128, 196), (128, 128, 96, 64, 32)
        self.encoders = nn.ModuleList(
            nn.Sequential(_plain(a, b, stride=2), _plain(b, b), _plain(b, b)) for a, b in pairwise(widths)
        )
        self.estimators, self.heads, self.handovers = nn.ModuleDict(), nn.ModuleDict(), nn.ModuleDict()
        for level in range(6, 1, -1):
            inputs, key = (2 * self.radius + 1) ** 2 + (widths[level] + 4 if level < 6 else 0), str(1 << level)
            self.estimators[key] = nn.ModuleList(_plain(inputs + sum(dense[:n]), w) for n, w in enumerate(dense))
            self.heads[key] = Head(inputs + sum(dense), 2)
            if level > 2:
                self.handovers[key] = nn.ConvTranspose2d(inputs + sum(dense), 2, 4, 2, 1)
        context = zip(pairwise((inputs + sum(dense), 128, 128, 128, 96, 64, 32)), (1, 2, 4, 8, 16, 1))
        self.context = nn.Sequential(*(_plain(a, b, dilation=d) for (a, b), d in context), Head(32, 2))

    def pyramid(self, frames: Tensor, events: Tensor) -> list[tuple[int, Tensor, Tensor]]:
        x, levels = pack(self, frames.expand(-1, 3, -1, -1)), []
        for level, encoder in enumerate(self.encoders, 1):
            x = encoder(x)
            # Features of unit variance, over the root of their count. Raw ones leave training stuck at no motion.
            key = F.normalize(x.float() - x.float().mean((2, 3), True), dim=1, eps=1e-3)
            levels.append((1 << level, key, x))
        return levels[:0:-1]

    def estimate(
        self, stride: int, cost: Tensor, features: Tensor, start: Tensor, hidden: Tensor | None
    ) -> tuple[Level, Tensor]:
        key, maps = str(stride), [F.leaky_relu(cost, LEAK)]
        if hidden is not None:
            maps += [features, start / self.flow_unit_px, hidden[:, :, : cost.shape[2], : cost.shape[3]]]
        x = pack(self, *maps)
        for layer in self.estimators[key].children():
            x = torch.cat([layer(x), x], 1)
        flow = start + self.heads[key](x).float() * self.flow_unit_px
        if key in self.handovers:
            return Level(flow, stride), self.handovers[key](x)
        return Level(flow + self.context(x).float() * self.flow_unit_px, stride), x


def _plain(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation)
    nn.init.kaiming_normal_(layer.weight, LEAK)
    return nn.Sequential(layer, nn.LeakyReLU(LEAK))


class PwcNet(nn.Module):
    def __init__(self, size: PwcSize = "small") -> None:
        super().__init__()
        self.size = size
        self.parts = _SmallParts() if size == "small" else _PublishedParts()

    def forward(self, i0: Tensor, i1: Tensor, events: Tensor) -> list[Level]:
        """The flows in both directions, from coarse to fine. The frames' sides are multiples of 8."""
        levels: list[Level] = []
        hidden = None
        for stride, here, features in self.parts.pyramid(torch.cat([i0, i1]) * 2 - 1, events):
            there = torch.cat(here.chunk(2)[::-1])
            if levels:
                start = enlarge(levels[-1].flow.detach())[:, :, : here.shape[2], : here.shape[3]]
                there = warp(there, start, stride)
            else:
                start = torch.zeros_like(here[:, :2], dtype=torch.float32)
            cost = cost_volume(here.to(features.dtype), there.to(features.dtype), self.parts.radius)
            level, hidden = self.parts.estimate(stride, cost, features, start, hidden)
            levels.append(level)
        return levels
