"""A²OF as published (Wu et al., ECCV 2022): event-driven masks, a four-block IFNet, a refinement U-Net and fusion.

The paper gives no layer sizes. Those of IFNet follow RIFE's, and those of the refinement follow Super SloMo's.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from a2of_stream.model.architecture import Architecture, Masks
from a2of_stream.model.layers import (
    Head,
    Residual,
    as_rgb,
    box,
    conv,
    enlarge,
    halve,
    log_error,
    luma,
    pack,
    resize,
    warp,
)
from a2of_stream.model.motion import adjusted_flows, pair_motion, squash
from a2of_stream.model.network import A2OF, Estimate
from a2of_stream.model.pwc import Level, PwcNet

PRIOR_EVENTS = 0.05  # the weight of constant speed in a mask, so that no events give τ rather than 0/0
MASK_WIDTHS = (16, 32, 64, 128)
IFNET_WIDTHS = {8: 192, 4: 128, 2: 96, 1: 64}  # by the scale at which each block looks
REFINE_WIDTHS = (32, 64, 128, 256, 512, 512)


def _scaled(channels: int, width: float) -> int:
    return max(8, round(channels * width / 8) * 8)


def _compress(events: Tensor) -> Tensor:
    return torch.cat([events[:, :2].log1p(), events[:, 2:]], 1)


class _UNet(nn.Module):
    """An encoder for each width, one decoder fewer, and skips between them."""

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        steps = enumerate(pairwise([inputs, *widths]))
        self.encoders = nn.ModuleList(nn.Sequential(conv(a, b, 2 if n else 1), Residual(b)) for n, (a, b) in steps)
        self.decoders = nn.ModuleList(nn.Sequential(conv(a + b, b), Residual(b)) for a, b in pairwise(widths[::-1]))
        self.out = Head(widths[0], outputs)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for encoder in self.encoders:
            x = encoder(x)
            skips.append(x)
        for decoder, skip in zip(self.decoders, skips[-2::-1]):
            x = decoder(torch.cat([enlarge(x), skip], 1))
        return self.out(x).float()


class EventMask(nn.Module):
    """ω0 = c(0→τ) / (c(0→τ) + c(τ→1)) for x and for y, where c is a U-Net's non-negative reading of the events."""

    def __init__(self, masks: Masks, width: float) -> None:
        super().__init__()
        self.axes = {"anisotropic": 2, "scalar": 1, "linear": 0}[masks]
        if self.axes:
            self.net = _UNet(8, 2 * self.axes, [_scaled(w, width) for w in MASK_WIDTHS])

    def forward(self, whole: Tensor, before: Tensor, tau: Tensor) -> Tensor:
        if not self.axes:
            return tau.expand_as(before[:, :2])
        later = whole[:, :2] - before[:, :2]
        after = torch.cat([later, whole[:, 2:] * (later > 0)], 1)
        gains = (self.net(pack(self, _compress(before), _compress(after))).clamp(-6, 6).exp()).chunk(2, 1)
        # Each reading scales the events nearby, so where there are none it is exactly 0.
        early, late = (gain * box(x.sum(1, True), 7) for gain, x in zip(gains, (before[:, :2], later)))
        return ((early + PRIOR_EVENTS * tau) / (early + late + PRIOR_EVENTS)).expand_as(later)


class _IFBlock(nn.Module):
    def __init__(self, inputs: int, channels: int, scale: int) -> None:
        super().__init__()
        self.scale = scale
        body = (Residual(channels) for _ in range(8))
        self.net = nn.Sequential(conv(inputs, channels // 2, 2), conv(channels // 2, channels, 2), *body)
        self.out = Head(channels, 4, 2)

    def forward(self, x: Tensor) -> Tensor:
        """What to add to F01 and F10."""
        return resize(self.out(self.net(resize(x, 1 / self.scale))).float() * (2 * self.scale), 2 * self.scale)


class PaperA2OF(A2OF):
    size_multiple = 32

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        width = architecture.width
        self.flow = PwcNet(architecture.pwc) if architecture.pwc else None
        self.mask = EventMask(architecture.masks, width)
        self.blocks = nn.ModuleList(_IFBlock(24, _scaled(w, width), scale) for scale, w in IFNET_WIDTHS.items())
        self.refine = _UNet(20, 7, [_scaled(w, width) for w in REFINE_WIDTHS])

    def pair_with_levels(self, i0: Tensor, i1: Tensor, whole: Tensor) -> tuple[tuple[Tensor, ...], list[Level]]:
        """The masks go into every block of IFNet, so only a start from PWC-Net can be shared by a pair's frames."""
        if self.flow is None:
            return (i0, i1), []
        levels = self.flow(i0, i1, whole)
        return (i0, i1, resize(torch.cat(levels[-1].flow.chunk(2), 1), levels[-1].stride)), levels

    def estimate(self, context: Sequence[Tensor], whole: Tensor, before: Tensor, tau: Tensor) -> Estimate:
        i0, i1, *start = (x.expand(len(tau), -1, -1, -1) for x in context)
        whole = whole.expand_as(before)
        omega = self.mask(whole, before, tau)
        given = pack(self, as_rgb(i0) * 2 - 1, as_rgb(i1) * 2 - 1, _compress(whole))

        def rough_warps(both: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            flow = adjusted_flows(pair_motion(both[:, :2], both[:, 2:], tau), omega)
            return flow, warp(i0, flow[:, :2]), warp(i1, flow[:, 2:])

        both, flows = start[0] if start else torch.zeros_like(before, dtype=torch.float32), []
        w0, w1 = rough_warps(both)[1:] if start else (i0, i1)
        for block in self.blocks:
            state = as_rgb(w0) * 2 - 1, as_rgb(w1) * 2 - 1, squash(both)
            both = both + block(pack(self, given, *state, omega, 1 - omega))
            flow, w0, w1 = rough_warps(both)
            flows.append(halve(flow))

        out = self.refine(pack(self, given, as_rgb(w0) * 2 - 1, as_rgb(w1) * 2 - 1, squash(both)))
        detail0, detail1, visibility_logit = out.split([3, 3, 1], 1)
        if i0.shape[1] == 1:
            detail0, detail1 = detail0.mean(1, True), detail1.mean(1, True)
        refined0, refined1 = w0 + 0.1 * detail0, w1 + 0.1 * detail1
        visible = torch.sigmoid(visibility_logit + ((1 - tau) / tau).log())
        mismatch = halve(luma(refined0 - refined1).abs()).detach().float()
        expected = log_error(mismatch, torch.zeros_like(mismatch))
        return Estimate(
            visible * refined0 + (1 - visible) * refined1, flows, both, (w0, w1), (refined0, refined1), expected
        )
