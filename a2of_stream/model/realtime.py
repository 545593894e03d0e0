"""Real-time A²OF: PWC-Net once per frame pair, and light event-driven work per in-between frame.

`intensity` below is four maps: the event-integrated intensity at τ from each end of the pair, then the two ends.
`activity` is four too: the logarithms of the ON and OFF counts before τ, and after it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from a2of_stream.model import fusion
from a2of_stream.model.architecture import Architecture
from a2of_stream.model.integration import changed_by, contrast_steps, frame_change, log_activity, log_change
from a2of_stream.model.layers import (
    ERROR_GAIN,
    Head,
    UNet,
    box,
    centred,
    enlarge,
    halve,
    join,
    laplacian,
    log_error,
    luma,
    pack,
    resize,
    warp,
    warp_each,
)
from a2of_stream.model.motion import (
    adjusted_flows,
    leaves_frame,
    lucas_kanade,
    splat,
    splat_sources,
    squash,
    straightened,
)
from a2of_stream.model.network import A2OF, Estimate
from a2of_stream.model.pwc import Level, PwcNet

# The reach of the kernels in the fine flow step and in the fusion, and the channels of the fusion's coarse level.
_LAST_STAGES = {"full": (1, 1, 48), "light": (1, 0, 48), "slim": (0, 0, 32)}
HINT_CHANNELS = 32  # of the features that each stage hands to the next


class Context(NamedTuple):
    i0: Tensor
    i1: Tensor
    ends: Tensor  # their luma
    half_ends: Tensor
    half_counts: Tensor
    f01: Tensor
    f10: Tensor
    sources: Tensor  # for `splat`
    steps: Tensor


def fusion_channels(image_channels: int) -> int:
    """Of the fusion's input: the warped ends' mean and gap, two residuals, and eight maps from the events."""
    return 2 * image_channels + 10


def _integrate_events(ends: Tensor, earlier: Tensor, counts: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
    """The intensity at τ from each end, I(τ) = I(end) · exp(±Σ steps), and the activity."""
    later, both_steps = counts - earlier, steps.to(ends.dtype).split(1, 1)
    forward, backward = (log_change(*x.split(1, 1), *both_steps) for x in (earlier, later))
    activity = torch.cat([log_activity(earlier), log_activity(later)], 1)
    return changed_by(ends, torch.cat([forward, -backward], 1)), activity


def half_size_maps(pair: Context, before: Tensor) -> tuple[Tensor, Tensor]:
    """The intensity and the activity that the motion is found from."""
    integrated, activity = _integrate_events(pair.half_ends, halve(before)[:, :2], pair.half_counts, pair.steps)
    return join(integrated, pair.half_ends), activity


class _Mask(nn.Module):
    """Picks each pixel's motion from four candidates, and finds the share of it done by τ: the paper's mask ω."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.masks = architecture.masks
        self.net, self.choice, self.share = UNet(14, 32, 48, 3, side=7), Head(32, 4), Head(32, 2)
        self.strictness = nn.Parameter(torch.tensor(1.0))

    def forward(
        self,
        intensity: Tensor,
        activity: Tensor,
        f01: Tensor,
        f10: Tensor,
        sources: Tensor,
        tau: Tensor,
        on_step: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """From maps at 1/4 and flows at 1/8, the flows at 1/4 and features at 1/8."""
        splatted = splat(sources, tau, f01, 8)
        carried0, carried1 = warp(f01, -tau * splatted, 8), warp(f10, (1 - tau) * splatted, 8)
        candidates = enlarge(join(f01, -f10, carried0, -carried1))
        cost, mean_cost = self._photometric_cost(intensity, candidates.detach(), tau)

        size = intensity.shape[2:]
        time, step = tau.expand(-1, -1, *size) * 2 - 1, on_step.expand(-1, -1, *size) * 4
        x = pack(self, centred(intensity), activity, squash(candidates[:, :4].detach()), time, step)
        hidden = self.net(x, side=pack(self, halve(cost), halve(mean_cost) + 3, squash(splatted)))
        prior = torch.cat([1 - tau, tau, 1 - tau, tau], 1).log()
        weights = (enlarge(self.choice(hidden).float() * 2) - cost * (self.strictness * 2) + prior).softmax(1)
        motion = (candidates.unflatten(1, (4, 2)) * weights[:, :, None]).sum(1)
        return adjusted_flows(motion, self._omega(hidden, tau)), hidden

    @staticmethod
    def _photometric_cost(intensity: Tensor, candidates: Tensor, tau: Tensor) -> tuple[Tensor, Tensor]:
        """The log error of each candidate, relative to the mean of the four, and that mean."""
        integrated0, integrated1, end0, end1 = intensity.split(1, 1)
        moved0, moved1 = warp_each(end0, candidates * -tau, 4), warp_each(end1, candidates * (1 - tau), 4)
        event_error = (integrated0 - moved0).abs() + (integrated1 - moved1).abs()
        cost = (box((moved0 - moved1).abs() + event_error * 0.5, 3) + 0.01).log()
        mean_cost = cost.mean(1, True)
        return (cost - mean_cost) * 2, mean_cost

    def _omega(self, hidden: Tensor, tau: Tensor) -> Tensor:
        if self.masks == "linear":
            return tau
        logit = enlarge(self.share(hidden).float())
        if self.masks == "scalar":
            logit = logit.mean(1, True)
        return torch.sigmoid(logit + (tau / (1 - tau)).log())


class _FlowStep(nn.Module):
    """Improves both flows at one scale, by a learned share of two Lucas–Kanade steps and a free correction.

    One step brings the two ends onto each other, and the other brings both onto the event-integrated intensity.
    """

    def __init__(self, stride: int, extra_inputs: int = 0, reach: int = 1) -> None:
        super().__init__()
        self.stride = stride
        self.net = UNet(14, 32, 48, 2, hint=HINT_CHANNELS, side=4 + extra_inputs, down_reach=reach)
        self.out = Head(32, 4, 2, 1 + 2 * reach)
        self.gates = Head(32, 2, kernel=1)

    def forward(
        self, intensity: Tensor, activity: Tensor, flow: Tensor, tau: Tensor, hint: Tensor, *extra: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The flows and the features."""
        integrated, end0, end1 = intensity.split([2, 1, 1], 1)
        fixed = flow.detach()
        moved0, moved1 = warp(end0, fixed[:, :2], self.stride), warp(end1, fixed[:, 2:], self.stride)
        moved, difference = torch.cat([moved0, moved1], 1), moved0 - moved1
        residual = integrated - moved
        mean_residual = torch.lerp(residual[:, :1], residual[:, 1:], tau.to(residual.dtype))
        shifts = lucas_kanade((moved0 + moved1) / 2, difference, mean_residual)

        time = tau.expand_as(difference) * 2 - 1
        x = pack(self, centred(moved), residual * ERROR_GAIN, difference * ERROR_GAIN, activity, squash(fixed), time)
        hidden = self.net(x, hint, pack(self, shifts * 2, *extra))
        stretch_gate, shift_gate = (self.gates(hidden).float() * self.stride).split(1, 1)
        stretch, shift = shifts[:, :2] * (stretch_gate + self.stride / 2), shifts[:, 2:] * shift_gate
        step = torch.cat([shift - tau * stretch, shift + (1 - tau) * stretch], 1)
        return flow + enlarge(step.to(intensity.dtype)) + self.out(hidden).float() * (self.stride / 2), hidden


class RealtimeA2OF(A2OF):
    size_multiple = 16
    flow: PwcNet

    def __init__(self, architecture: Architecture | None = None) -> None:
        super().__init__(architecture or Architecture())
        self.flow = PwcNet(self.architecture.pwc or "small")
        self.mask = _Mask(self.architecture)
        fine_reach, reach, deep = _LAST_STAGES[self.architecture.fusion]
        self.coarse, self.fine = _FlowStep(4), _FlowStep(2, extra_inputs=2, reach=fine_reach)
        self.refine, self.refine_out = (
            UNet(fusion_channels(3), 32, deep, 2, hint=HINT_CHANNELS, down_reach=reach),
            Head(32, 6, 2, 1 + 2 * reach),
        )
        self.chroma_out, self.error_out = Head(32, 1, 2, 1 + 2 * reach), Head(32, 1, kernel=1 + 2 * reach)
        self.sharpness_out = Head(32, 1, 2, 1 + 2 * reach)

    def pair_with_levels(self, i0: Tensor, i1: Tensor, whole: Tensor) -> tuple[tuple[Tensor, ...], list[Level]]:
        flows, levels = self.start_flows(i0, i1, whole)
        return self.context(i0, i1, whole, flows), levels

    def start_flows(self, i0: Tensor, i1: Tensor, whole: Tensor) -> tuple[Tensor, list[Level]]:
        """PWC-Net's flows (B, 4, H/8, W/8), 0→1 and 1→0, and its levels."""
        levels = self.flow(i0, i1, whole)
        return torch.cat(resize(levels[-1].flow, levels[-1].stride / 8).chunk(2), 1), levels

    def context(self, i0: Tensor, i1: Tensor, whole: Tensor, flows: Tensor) -> tuple[Tensor, ...]:
        """With start flows from PWC-Net or from `engine.dis`."""
        ends = torch.cat([luma(i0), luma(i1)], 1)
        half_ends, half_counts = halve(ends), halve(whole)[:, :2]
        steps = contrast_steps(frame_change(half_ends), half_counts)
        f01, f10 = flows.split(2, 1)
        sources = splat_sources(f01.detach(), f10.detach(), 8)
        return tuple(Context(i0, i1, ends, half_ends, half_counts, f01, f10, sources, steps))

    def estimate(self, context: Sequence[Tensor], whole: Tensor, before: Tensor, tau: Tensor) -> Estimate:
        pair = Context(*context)
        flows, hint = self.motion(pair, half_size_maps(pair, before), tau)
        flow0, flow1 = enlarge(flows[-1]).split(2, 1)
        warped = warp(fusion.unclipped(pair.i0), flow0), warp(fusion.unclipped(pair.i1), flow1)
        earlier, latest = before[:, :2], before[:, 2:]
        integrated, activity = _integrate_events(pair.ends, earlier, whole[:, :2], pair.steps)
        from_events = fusion.brightening(integrated, pair.ends), activity, fusion.recency(latest, tau.to(latest.dtype))
        frame, refined, expected = self._fuse(warped, integrated, from_events, hint, tau)
        return Estimate(frame, flows, torch.cat([pair.f01, pair.f10], 1), warped, refined, expected)

    def motion(self, pair: Context, half: Sequence[Tensor], tau: Tensor) -> tuple[list[Tensor], Tensor]:
        """The flows after each stage, the last at half size, and features at a quarter. Both change slowly with τ."""
        quarter = [halve(x) for x in half]
        masked, hidden = self.mask(*quarter, pair.f01, pair.f10, pair.sources, tau, pair.steps[:, :1])
        coarse, hidden = self.coarse(*quarter, masked, tau, halve(hidden))
        fine, hidden = self.fine(*half, enlarge(coarse), tau, hidden, leaves_frame(coarse.detach(), 4))
        return [masked, coarse, straightened(fine, tau)], hidden

    def fusion_heads(self, x: Tensor, hint: Tensor) -> Tensor:
        """At half size, four pixels each of the sharpening, visibility, two trusts, detail, chroma and error.

        For grey there is no chroma, and the mean of the three colours' kernels gives the mean of their detail at once.
        """
        parameters, heads = [], (self.sharpness_out, self.refine_out, self.chroma_out, self.error_out)
        is_grey = x.shape[1] == fusion_channels(1)
        for sharpness, main, chroma, error in zip(*(head.parameters() for head in heads)):
            rows = [main[:12], main[12:].unflatten(0, (3, 4)).mean(0)] if is_grey else [main, chroma]
            parameters.append(torch.cat([sharpness, *rows, *[error] * 4]))
        kernel, bias = parameters
        return F.conv2d(self.refine(x, hint), kernel, bias, padding=int(kernel.shape[2]) // 2)

    def _fuse(
        self,
        warped: tuple[Tensor, Tensor],
        integrated: Tensor,
        from_events: Sequence[Tensor],
        hint: Tensor,
        tau: Tensor,
    ) -> tuple[Tensor, tuple[Tensor, Tensor], Tensor]:
        channels, (mean, gap) = int(warped[0].shape[1]), fusion.mean_and_gap(*warped)
        residual0, residual1 = fusion.residuals(integrated[:, :1], integrated[:, 1:], luma(mean), luma(gap))
        x = pack(self, mean, gap, residual0, residual1, *from_events)

        sharpness, *maps, learned = F.pixel_shuffle(self.fusion_heads(x, hint), 2).split(1, 1)
        logit, trust0, trust1, *detail = (x.float() for x in maps)
        visibility = fusion.visibility(logit, ((1 - tau) / tau).log())
        correction0, correction1 = fusion.trusted(residual0.float(), trust0), fusion.trusted(residual1.float(), trust1)
        correction, details = fusion.mixed(correction0, correction1, visibility), torch.cat(detail[:channels], 1)
        blend = fusion.blend(mean.float(), gap.float(), visibility)
        frame = fusion.refined(blend, correction, details)
        if channels > 1:
            frame = frame + fusion.chroma_change(blend, luma(blend), correction, detail[-1])
        edges = laplacian(frame := frame.to(mean.dtype))
        doubt = fusion.doubt(halve(fusion.disagreement(correction, luma(gap))), halve(luma(edges).abs()).float())
        refined = fusion.refined(warped[0], correction0, details), fusion.refined(warped[1], correction1, details)
        return fusion.sharpened(frame, edges, sharpness), refined, log_error(doubt.detach(), halve(learned).float())
