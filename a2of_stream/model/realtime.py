"""Real-time A²OF: PWC-Net once per frame pair, and light event-driven work per in-between frame.

`brightness` below is four maps: what the events tell of the brightness at τ from each end, then the two ends.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from a2of_stream.model.architecture import Architecture
from a2of_stream.model.layers import DARK, Head, UNet, box, enlarge, halve, luma, pack, resize, warp, warp_each
from a2of_stream.model.motion import adjusted_flows, leaves_frame, lucas_kanade, splat, splat_sources, squash
from a2of_stream.model.network import A2OF, Estimate
from a2of_stream.model.pwc import Level, PwcNet

# The reach of the kernels in the fine flow step and in the fusion, and the channels of the fusion's coarse level.
_LAST_STAGES = {"full": (1, 1, 48), "light": (1, 0, 48), "slim": (0, 0, 32)}


def contrast_steps(log_change: Tensor, counts: Tensor) -> Tensor:
    """Fit the sensor's ON and OFF steps to one pair: change ≈ on·ON − off·OFF, pulled toward 0.2."""
    change, counts = halve(log_change), halve(counts.clamp(max=24))
    p, n, ridge = counts[:, :1], counts[:, 1:], 2e-3
    pp, nn, pn, pd, nd = (x.mean((2, 3), True) for x in (p * p, n * n, p * n, p * change, n * change))
    pp, nn, pd, nd = pp + ridge, nn + ridge, pd + 0.2 * ridge, 0.2 * ridge - nd
    steps = torch.cat([nn * pd + pn * nd, pn * pd + pp * nd], 1) / (pp * nn - pn * pn).clamp(min=ridge**2)
    return steps.clamp(0.02, 1.0)


def _read_events(ends: Tensor, earlier: Tensor, counts: Tensor, steps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The brightness at τ as the events alone tell it from each end, and how many came before τ and after."""
    later = counts - earlier
    (on, off), (earlier_on, earlier_off), (later_on, later_off) = (x.split(1, 1) for x in (steps, earlier, later))
    change = torch.cat([on * earlier_on - off * earlier_off, off * later_off - on * later_on], 1)
    return ((ends + DARK) * change.clamp(-4, 4).exp() - DARK).clamp(0, 1), earlier.log1p(), later.relu().log1p()


class _Mask(nn.Module):
    """Picks each pixel's motion from four candidates, and finds the share of it done by τ: the paper's mask ω."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.masks = architecture.masks
        self.net, self.choice, self.share = UNet(14, 32, 48, 3, side=7), Head(32, 4), Head(32, 2)
        self.strictness = nn.Parameter(torch.tensor(1.0))

    def forward(
        self, brightness: Tensor, activity: Tensor, f01: Tensor, f10: Tensor, sources: Tensor, tau: Tensor, on: Tensor
    ) -> tuple[Tensor, Tensor]:
        """From maps at 1/4 and flows at 1/8, the flows at 1/4 and features at 1/8."""
        seed = splat(sources, tau, f01, 8)
        stacked = enlarge(torch.cat([f01, -f10, warp(f01, -tau * seed, 8), -warp(f10, (1 - tau) * seed, 8)], 1))
        candidates = stacked.unflatten(1, (4, 2))
        told0, told1, end0, end1 = brightness.split(1, 1)
        moved0, moved1 = warp_each(end0, stacked.detach() * -tau, 4), warp_each(end1, stacked.detach() * (1 - tau), 4)
        misfit = box((moved0 - moved1).abs() + ((told0 - moved0).abs() + (told1 - moved1).abs()) * 0.5, 3)
        misfit = (misfit + 0.01).log()
        typical = misfit.mean(1, True)
        misfit = (misfit - typical) * 2

        clock = tau.expand_as(told0) * 2 - 1
        lines = squash(stacked[:, :4].detach())
        x = pack(self, brightness * 4 - 2, activity, lines, clock, on.expand_as(clock) * 4)
        hidden = self.net(x, side=pack(self, halve(misfit), halve(typical) + 3, squash(seed)))
        nearness = torch.cat([1 - tau, tau, 1 - tau, tau], 1).log()
        odds = (enlarge(self.choice(hidden).float() * 2) - misfit * (self.strictness * 2) + nearness).softmax(1)
        omega = tau
        if self.masks != "linear":
            shift = enlarge(self.share(hidden).float())
            omega = torch.sigmoid((shift.mean(1, True) if self.masks == "scalar" else shift) + (tau / (1 - tau)).log())
        return adjusted_flows((candidates * odds[:, :, None]).sum(1), omega), hidden


class _FlowStep(nn.Module):
    """Improves both flows at one scale, by a learned share of two Lucas–Kanade steps and a free correction.

    One step brings the two ends onto each other, and the other brings both onto the brightness that the events tell.
    """

    def __init__(self, stride: int, notes: int = 0, reach: int = 1) -> None:
        super().__init__()
        self.stride = stride
        self.net = UNet(14, 32, 48, 2, hint=32, side=4 + notes, down_reach=reach)
        self.out = Head(32, 4, 2, 1 + 2 * reach)
        self.gates = Head(32, 2, kernel=1)

    def forward(
        self, brightness: Tensor, activity: Tensor, flow: Tensor, tau: Tensor, hint: Tensor, *notes: Tensor
    ) -> tuple[Tensor, Tensor]:
        told, end0, end1 = brightness.split([2, 1, 1], 1)
        fixed = flow.detach()
        moved0, moved1 = warp(end0, fixed[:, :2], self.stride), warp(end1, fixed[:, 2:], self.stride)
        moved, apart = torch.cat([moved0, moved1], 1), moved0 - moved1
        missing = told - moved
        shifts = lucas_kanade((moved0 + moved1) / 2, apart, torch.lerp(missing[:, :1], missing[:, 1:], tau))
        x = pack(self, moved * 4 - 2, missing * 8, apart * 8, activity, squash(fixed), tau.expand_as(apart) * 2 - 1)
        hidden = self.net(x, hint, pack(self, shifts * 2, *notes))
        stretch_gate, shift_gate = (self.gates(hidden).float() * self.stride).split(1, 1)
        stretch, shift = shifts[:, :2] * (stretch_gate + self.stride / 2), shifts[:, 2:] * shift_gate
        step = torch.cat([shift - tau * stretch, shift + (1 - tau) * stretch], 1)
        return flow + enlarge(step) + self.out(hidden).float() * (self.stride / 2), hidden


class RealtimeA2OF(A2OF):
    size_multiple = 16
    flow: PwcNet

    def __init__(self, architecture: Architecture | None = None) -> None:
        super().__init__(architecture or Architecture())
        self.flow = PwcNet(self.architecture.pwc or "small")
        self.mask = _Mask(self.architecture)
        fine_reach, reach, deep = _LAST_STAGES[self.architecture.fusion]
        self.coarse, self.fine = _FlowStep(4), _FlowStep(2, notes=2, reach=fine_reach)
        self.refine, self.refine_out = UNet(16, 32, deep, 2, hint=32, down_reach=reach), Head(32, 6, 2, 1 + 2 * reach)

    def pair_with_levels(self, i0: Tensor, i1: Tensor, whole: Tensor) -> tuple[tuple[Tensor, ...], list[Level]]:
        ends = torch.cat([luma(i0), luma(i1)], 1)
        half_ends, half_counts = halve(ends), halve(whole)[:, :2]
        steps = contrast_steps(((half_ends[:, 1:] + DARK) / (half_ends[:, :1] + DARK)).log(), half_counts)
        levels = self.flow(i0, i1, whole)
        f01, f10 = resize(levels[-1].flow, levels[-1].stride / 8).chunk(2)
        sources = splat_sources(f01.detach(), f10.detach(), 8)
        return (i0, i1, ends, half_ends, half_counts, f01, f10, sources, steps), levels

    def estimate(self, context: Sequence[Tensor], whole: Tensor, before: Tensor, tau: Tensor) -> Estimate:
        i0, i1, ends, half_ends, half_counts, f01, f10, sources, steps = (
            x.expand(len(tau), -1, -1, -1) for x in context
        )
        earlier, latest = before.split(2, 1)
        half_told, *half_activity = _read_events(half_ends, halve(earlier), half_counts, steps)
        half = torch.cat([half_told, half_ends], 1), torch.cat(half_activity, 1)
        quarter = [halve(x) for x in half]
        masked, hidden = self.mask(*quarter, f01, f10, sources, tau, steps[:, :1])
        coarse, hidden = self.coarse(*quarter, masked, tau, halve(hidden))
        fine, hidden = self.fine(*half, enlarge(coarse), tau, hidden, leaves_frame(coarse.detach(), 4))

        flow0, flow1 = enlarge(fine).split(2, 1)
        w0, w1 = warp(i0, flow0), warp(i1, flow1)
        told, *activity = _read_events(ends, earlier, whole.split(2, 1)[0], steps)
        activity.append((1 + (latest - tau) * 3).relu().square() * (latest * 256).clamp(max=1))  # how recent
        missing = told - torch.cat([luma(w0), luma(w1)], 1)
        x = pack(self, (w0 + w1) * 2 - 2, (w0 - w1) * 8, missing * 8, (told - ends) * 4, *activity)
        sight, trust0, trust1, *detail = self._fusion_maps(self.refine(x, hidden), i0.shape[1] == 1).float().split(1, 1)
        missing0, missing1 = missing.split(1, 1)
        visible = torch.sigmoid(sight * 2 + ((1 - tau) / tau).log())
        detail_map = 0.1 * torch.cat(detail, 1)
        refined0, refined1 = w0 + trust0 * missing0, w1 + trust1 * missing1
        frame = refined1 + visible * (refined0 - refined1) + detail_map
        refined = refined0 + detail_map, refined1 + detail_map
        return Estimate(frame, [masked, coarse, fine], torch.cat([f01, f10], 1), (w0, w1), refined)

    def _fusion_maps(self, features: Tensor, grey: bool) -> Tensor:
        """Three maps and the detail. For grey, the mean of the three colours' kernels gives their mean at once."""
        if not grey:
            return self.refine_out(features)
        kernel, bias = (torch.cat([x[:12], x[12:].unflatten(0, (3, 4)).mean(0)]) for x in self.refine_out.parameters())
        return F.pixel_shuffle(F.conv2d(features, kernel, bias, padding=int(kernel.shape[2]) // 2), 2)
