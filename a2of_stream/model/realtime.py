"""Real-time A²OF: PWC-style flow once per frame pair, and light event-driven work per in-between frame."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from a2of_stream.model.layers import FLOW_UNIT_PX, UNet, as_rgb, enlarge, halve, head, luma, pack, warp
from a2of_stream.model.network import Network
from a2of_stream.model.pwc import PairFlow

DARK = 0.04  # keeps the log of black finite


def contrast_steps(log_change: Tensor, counts: Tensor) -> Tensor:
    """Fit the sensor's ON and OFF steps to one pair: change ≈ on·ON − off·OFF, pulled toward 0.2."""
    change, counts = F.avg_pool2d(log_change, 4), F.avg_pool2d(counts.clamp(max=24), 4)
    p, n, ridge = counts[:, :1], counts[:, 1:], 2e-3
    pp, nn, pn, pd, nd = (x.mean((2, 3), True) for x in (p * p, n * n, p * n, p * change, n * change))
    pp, nn, pd, nd = pp + ridge, nn + ridge, pd + 0.2 * ridge, 0.2 * ridge - nd
    steps = torch.cat([nn * pd + pn * nd, pn * pd + pp * nd], 1) / (pp * nn - pn * pn).clamp(min=ridge**2)
    return steps.clamp(0.02, 1.0)


def _evidence(brightness: Tensor, flow: Tensor, stride: int) -> list[Tensor]:
    """How well `flow` brings both ends onto the brightness that the events tell."""
    told, end0, end1 = brightness.split([2, 1, 1], 1)
    flow0, flow1 = flow.detach().split(2, 1)
    moved0, moved1 = warp(end0, flow0, stride), warp(end1, flow1, stride)
    moved = torch.cat([moved0, moved1], 1)
    return [moved * 4 - 2, (told - moved) * 8, (moved0 - moved1) * 8]


class RealtimeA2OF(Network):
    size_multiple = 16

    def __init__(self) -> None:
        super().__init__()
        self.flow = PairFlow()
        self.mask, self.mask_out = UNet(16, 32, 48, 3), head(32, 2)
        self.coarse, self.coarse_out = UNet(24, 48, 80, 4), head(48, 4, 2)
        self.fine, self.fine_out = UNet(16, 32, 48, 2, hint=48), head(32, 4, 2)
        self.refine, self.refine_out = UNet(16, 32, 48, 2, hint=32), head(32, 6, 2)

    def pair(self, i0: Tensor, i1: Tensor, whole: Tensor) -> tuple[Tensor, ...]:
        luma0, luma1 = luma(i0), luma(i1)
        steps = contrast_steps(((luma1 + DARK) / (luma0 + DARK)).log(), whole[:, :2])
        f01, f10 = self.flow(i0, i1, whole)[-1][:, :, : i0.shape[2] // 8, : i0.shape[3] // 8].chunk(2)
        return i0, i1, torch.cat([luma0, luma1], 1), f01, f10, steps

    def between(
        self, context: Sequence[Tensor], whole: Tensor, before: Tensor, tau: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        i0, i1, ends, f01, f10, steps = (x.expand(len(tau), -1, -1, -1) for x in context)
        earlier, latest = before.split(2, 1)
        later = whole.split(2, 1)[0] - earlier
        on, off = steps.split(1, 1)
        (earlier_on, earlier_off), (later_on, later_off) = earlier.split(1, 1), later.split(1, 1)
        change = torch.cat([on * earlier_on - off * earlier_off, off * later_off - on * later_on], 1)
        # Brightness at tau as the events alone tell it, from each end.
        told = ((ends + DARK) * change.clamp(-4, 4).exp() - DARK).clamp(0, 1)
        activity = [earlier.log1p(), later.log1p(), ((latest - tau) * 8).exp() * (latest > 0)]
        half_brightness = torch.cat([halve(told), halve(ends)], 1)
        half_activity = torch.cat([halve(x) for x in activity], 1)
        quarter_brightness, quarter_activity = halve(half_brightness), halve(half_activity)

        # The paper's event-driven mask: the share of the pair's motion done by tau, per axis.
        clock = tau.expand_as(quarter_activity[:, :1]) * 2 - 1
        line = enlarge(torch.cat([f01, f10], 1)) / FLOW_UNIT_PX
        brightness = quarter_brightness * 4 - 2
        x = pack(self, brightness, quarter_activity, line, clock, on.expand_as(clock) * 4)
        omega = torch.sigmoid(self.mask_out(self.mask(x)).float() + (tau / (1 - tau)).log())
        motion = (1 - tau) * f01 - tau * f10
        flows = [torch.cat([-omega * motion, (1 - omega) * motion], 1)]

        flow = enlarge(flows[-1])
        x = *_evidence(quarter_brightness, flow, 4), quarter_activity, flow.detach() / FLOW_UNIT_PX
        hidden = self.coarse(pack(self, *x, brightness, line, clock))
        flows.append(flow + self.coarse_out(hidden).float() * 2)

        flow = enlarge(flows[-1])
        x = *_evidence(half_brightness, flow, 2), half_activity, flow.detach() / FLOW_UNIT_PX
        hidden = self.fine(pack(self, *x, tau.expand_as(flow[:, :1]) * 2 - 1), hidden)
        flows.append(flow + self.fine_out(hidden).float())

        flow0, flow1 = enlarge(flows[-1]).split(2, 1)
        w0, w1 = warp(i0, flow0), warp(i1, flow1)
        missing = told - torch.cat([luma(w0), luma(w1)], 1)
        x = pack(self, as_rgb((w0 + w1) * 2 - 2), as_rgb((w0 - w1) * 8), missing * 8, (told - ends) * 4, *activity)
        sight, trust0, trust1, *detail = self.refine_out(self.refine(x, hidden)).float().split(1, 1)
        missing0, missing1 = missing.split(1, 1)
        visible = torch.sigmoid(sight * 2 + ((1 - tau) / tau).log())
        fused = visible * (w0 + trust0 * missing0) + (1 - visible) * (w1 + trust1 * missing1)
        return fused + 0.1 * (torch.cat(detail, 1) if i0.shape[1] == 3 else sum(detail) / 3), flows
