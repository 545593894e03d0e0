"""Real-time A²OF: PWC-Net once per frame pair, and light event-driven work per in-between frame.

`intensity` below is four maps: the event-integrated intensity at τ from each end of the pair, then the two ends.
`activity` is four too: the logarithms of the ON and OFF counts before τ, and after it.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from a2of_stream.model.architecture import Architecture
from a2of_stream.model.integration import changed_by, contrast_steps
from a2of_stream.model.layers import (
    DARK,
    DETAIL_GAIN,
    ERROR_GAIN,
    LEVEL_GAIN,
    Head,
    UNet,
    box,
    centred,
    enlarge,
    halve,
    join,
    luma,
    mismatch_as_log_error,
    pack,
    resize,
    warp,
    warp_each,
)
from a2of_stream.model.motion import adjusted_flows, leaves_frame, lucas_kanade, splat, splat_sources, squash
from a2of_stream.model.network import A2OF, Estimate
from a2of_stream.model.pwc import Level, PwcNet

# The reach of the kernels in the fine flow step and in the fusion, and the channels of the fusion's coarse level.
_LAST_STAGES = {"full": (1, 1, 48), "light": (1, 0, 48), "slim": (0, 0, 32)}


def _integrate_events(ends: Tensor, earlier: Tensor, counts: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
    """The intensity at τ from each end, I(τ) = I(end) · exp(±Σ steps), and the activity."""
    later = counts - earlier
    on_step, off_step = steps.to(ends.dtype).split(1, 1)
    forward = on_step * earlier[:, :1] - off_step * earlier[:, 1:]
    backward = off_step * later[:, 1:] - on_step * later[:, :1]
    integrated = changed_by(ends, torch.cat([forward, backward], 1))
    return integrated, torch.cat([earlier.log1p(), later.relu().log1p()], 1)


def _recency(latest: Tensor, tau: Tensor) -> Tensor:
    """1 for an event at τ, falling to 0 a third of a pair before it, and 0 for no event."""
    has_event = (latest * 256).clamp(max=1)
    return (1 + (latest - tau.to(latest.dtype)) * 3).relu().square() * has_event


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
        self.net = UNet(14, 32, 48, 2, hint=32, side=4 + extra_inputs, down_reach=reach)
        self.out = Head(32, 4, 2, 1 + 2 * reach)
        self.gates = Head(32, 2, kernel=1)

    def forward(
        self, intensity: Tensor, activity: Tensor, flow: Tensor, tau: Tensor, hint: Tensor, *extra: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The flows, the features, and how far the two ends disagreed before."""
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
        return flow + enlarge(step) + self.out(hidden).float() * (self.stride / 2), hidden, difference.abs()


class RealtimeA2OF(A2OF):
    size_multiple = 16
    flow: PwcNet

    def __init__(self, architecture: Architecture | None = None) -> None:
        super().__init__(architecture or Architecture())
        self.flow = PwcNet(self.architecture.pwc or "small")
        self.mask = _Mask(self.architecture)
        fine_reach, reach, deep = _LAST_STAGES[self.architecture.fusion]
        self.coarse, self.fine = _FlowStep(4), _FlowStep(2, extra_inputs=2, reach=fine_reach)
        self.refine, self.refine_out = UNet(16, 32, deep, 2, hint=32, down_reach=reach), Head(32, 6, 2, 1 + 2 * reach)
        self.chroma_out, self.error_out = Head(32, 1, 2, 1 + 2 * reach), Head(32, 1, kernel=1 + 2 * reach)

    def pair_with_levels(self, i0: Tensor, i1: Tensor, whole: Tensor) -> tuple[tuple[Tensor, ...], list[Level]]:
        ends = torch.cat([luma(i0), luma(i1)], 1)
        half_ends, half_counts = halve(ends), halve(whole)[:, :2]
        steps = contrast_steps(((half_ends[:, 1:] + DARK) / (half_ends[:, :1] + DARK)).log(), half_counts)
        levels = self.flow(i0, i1, whole)
        f01, f10 = resize(levels[-1].flow, levels[-1].stride / 8).chunk(2)
        sources = splat_sources(f01.detach(), f10.detach(), 8)
        return (i0, i1, ends, half_ends, half_counts, f01, f10, sources, steps), levels

    def estimate(self, context: Sequence[Tensor], whole: Tensor, before: Tensor, tau: Tensor) -> Estimate:
        i0, i1, ends, half_ends, half_counts, f01, f10, sources, steps = context
        half_integrated, half_activity = _integrate_events(half_ends, halve(before)[:, :2], half_counts, steps)
        half = join(half_integrated, half_ends), half_activity
        quarter = [halve(x) for x in half]
        masked, hidden = self.mask(*quarter, f01, f10, sources, tau, steps[:, :1])
        coarse, hidden, _ = self.coarse(*quarter, masked, tau, halve(hidden))
        fine, hidden, mismatch = self.fine(*half, enlarge(coarse), tau, hidden, leaves_frame(coarse.detach(), 4))

        flow0, flow1 = enlarge(fine).split(2, 1)
        warped = warp(i0, flow0), warp(i1, flow1)
        earlier, latest = before.split(2, 1)
        integrated, activity = _integrate_events(ends, earlier, whole.split(2, 1)[0], steps)
        from_events = (integrated - ends) * LEVEL_GAIN, activity, _recency(latest, tau)
        frame, refined, error_factor = self._fuse(warped, integrated, from_events, hidden, tau)
        log_error = mismatch_as_log_error(mismatch) + error_factor.float() * 2
        return Estimate(frame, [masked, coarse, fine], torch.cat([f01, f10], 1), warped, refined, log_error)

    def _fuse(
        self,
        warped: tuple[Tensor, Tensor],
        integrated: Tensor,
        from_events: Sequence[Tensor],
        hint: Tensor,
        tau: Tensor,
    ) -> tuple[Tensor, tuple[Tensor, Tensor], Tensor]:
        """frame = V · refined0 + (1 − V) · refined1, where refined = warped + trust · residual + detail.

        It is written in the terms of the U-Net's own input, so that in float16 nothing else need be kept at full size.
        """
        channels = int(warped[0].shape[1])
        mean = (warped[0] + warped[1]) * (LEVEL_GAIN / 2) - LEVEL_GAIN / 2
        difference = (warped[0] - warped[1]) * ERROR_GAIN
        mean_luma, half_gap = (luma(mean) / LEVEL_GAIN + 0.5) * ERROR_GAIN, luma(difference) / 2
        residual = integrated * ERROR_GAIN - torch.cat([mean_luma + half_gap, mean_luma - half_gap], 1)
        x = pack(self, mean, difference, residual, *from_events)
        if x.dtype == mean.dtype == torch.float16:
            mean, difference, residual, _ = x.split([channels, channels, 2, 8], 1)

        maps, error_factor = self._fusion_maps(self.refine(x, hint), channels == 1)
        logit, trust0, trust1, *detail = maps.split(1, 1)
        visibility = torch.sigmoid(logit.float() * 2 + ((1 - tau) / tau).log())
        residual0, residual1 = (residual.float() / ERROR_GAIN).split(1, 1)
        correction0, correction1 = trust0.float() * residual0, trust1.float() * residual1
        detail_map = DETAIL_GAIN * torch.cat(detail[:channels], 1).float()
        correction = correction1 + visibility * (correction0 - correction1)
        blend = mean.float() / LEVEL_GAIN + difference.float() * ((visibility - 0.5) / ERROR_GAIN) + 0.5
        frame = blend + correction + detail_map
        if channels > 1:  # a change of light scales colour with brightness, where adding to it would turn it grey
            brightness = luma(blend)
            frame = frame + (blend - brightness) * (
                detail[-1].float() * (correction / (brightness + DARK)).clamp(-1, 1)
            )
        return frame, (warped[0] + correction0 + detail_map, warped[1] + correction1 + detail_map), error_factor

    def _fusion_maps(self, features: Tensor, grey: bool) -> tuple[Tensor, Tensor]:
        """All heads in one convolution: three maps, the detail and the chroma's gate; and at half size the error.

        For grey, the mean of the three colours' kernels gives the mean of their detail at once.
        """
        parameters = []
        for main, chroma, error in zip(*(x.parameters() for x in (self.refine_out, self.chroma_out, self.error_out))):
            rows = [main[:12], main[12:].unflatten(0, (3, 4)).mean(0)] if grey else [main, chroma]
            parameters.append(torch.cat([*rows, error]))
        kernel, bias = parameters
        out = F.conv2d(features, kernel, bias, padding=int(kernel.shape[2]) // 2)
        # Flat, or OpenVINO splits them with their channels last, one number at a time.
        maps, error = (x.unflatten(2, out.shape[2:]) for x in out.flatten(2).split([len(bias) - 1, 1], 1))
        return F.pixel_shuffle(maps, 2), error
