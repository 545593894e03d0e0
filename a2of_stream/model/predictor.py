"""The causal network: the picture now, from the last two captured frames and the events since.

`i0` is the frame before last, `i1` the last, and `whole` the events between them. At a stream's start `i0` is `i1`, and
`whole` is empty. `tau` is (now − t1) / (t1 − t0). `before` holds the events since `i1`, with times scaled so that
(t1, now] is (0, 1]. Those of the last moments may be missing, since a sensor answers late.

The last pair's flow is carried on, and corrected until the warped `i1` matches the event-integrated intensity. The
events then supply what no warp can, such as uncovered background.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from a2of_stream.model.architecture import Architecture
from a2of_stream.model.integration import changed_by, contrast_steps
from a2of_stream.model.layers import (
    DETAIL_GAIN,
    ERROR_GAIN,
    LUMA_WEIGHTS,
    Head,
    UNet,
    box,
    centred,
    conv,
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
from a2of_stream.model.motion import leaves_frame, lucas_kanade, splat, splat_sources, squash
from a2of_stream.model.network import A2OF, Estimate
from a2of_stream.model.pwc import Level, PwcNet

MOST_EXTRAPOLATION = 4.0  # in pairs: no motion is carried on further
LEAST_TAU = 0.03  # that the layers can tell from a smaller one
SENSOR_DARK = 0.12  # real sensors respond less in the dark than a logarithm does
NOISE_LOG_CHANGE, CLEAR_LOG_CHANGE = 0.03, 0.13  # between two frames
SPEED_FACTORS = (0.0, 0.55, 1.5)  # of the carried flow, as further candidates
CANDIDATES = 2 + len(SPEED_FACTORS)
PAIR_FEATURES = 16


def _log_change(counts: Tensor, steps: Tensor) -> Tensor:
    on_step, off_step = steps.to(counts.dtype).split(1, 1)
    return on_step * counts[:, :1] - off_step * counts[:, 1:2]


def _activity(events: Tensor) -> Tensor:
    """An event tensor as a network's input."""
    counts, latest = events.split(2, 1)
    return torch.cat([counts.log1p(), latest * 2], 1)


def _fit_sensor(luma0: Tensor, luma1: Tensor, counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The contrast steps, the log change that they leave unexplained, and the share that they explain (R²).

    Only pixels that changed count. Noise in a still scene would otherwise bring the steps down to nothing.
    """
    change = ((luma1 + SENSOR_DARK) / (luma0 + SENSOR_DARK)).log()
    weight = ((change.abs() - NOISE_LOG_CHANGE) / (CLEAR_LOG_CHANGE - NOISE_LOG_CHANGE)).clamp(0, 1)
    steps = contrast_steps(change * weight, counts * weight)
    unexplained = (change - _log_change(counts, steps)).clamp(-2, 2)
    left, total = ((x * weight * ERROR_GAIN).float().square().mean((2, 3), True) + 1e-3 for x in (unexplained, change))
    return steps, unexplained, (1 - left / total).relu()


class _FlowStep(nn.Module):
    """Improves the flow from `target` to `source`, by a learned share of Lucas–Kanade steps and a free correction."""

    def __init__(self, stride: int, deep: int, hint: int = 32, extra_inputs: int = 0, wide: bool = False) -> None:
        """`wide` adds a step at half the size, which reaches twice as far."""
        super().__init__()
        self.stride, self.wide = stride, wide
        shifts, reach = (2, 1) if wide else (1, 0)
        self.net = UNet(9, 32, deep, 2, hint=hint, side=2 * shifts + extra_inputs, down_reach=reach)
        self.out, self.gates = Head(32, 2, 2, kernel=1), Head(32, shifts, kernel=1)

    def forward(
        self, source: Tensor, target: Tensor, activity: Tensor, flow: Tensor, hint: Tensor | None, *extra: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The flow, features at half its size, and the residual before the step."""
        fixed = flow.detach()
        moved = warp(source, fixed, self.stride)
        residual = target - moved
        shifts = [lucas_kanade(moved + residual / 4, residual)]
        if self.wide:
            shifts.append(enlarge(lucas_kanade(halve(moved + residual / 2), halve(residual))) * 2)
        x = pack(self, centred(moved), residual * ERROR_GAIN, (target - source) * ERROR_GAIN, activity, squash(fixed))
        hidden = self.net(x, hint, pack(self, torch.cat(shifts, 1) * 2, *extra))
        gates = self.gates(hidden).float()
        step = shifts[0] * (gates[:, :1] + 0.5)
        if self.wide:
            step = step + shifts[1] * gates[:, 1:]
        return flow + (enlarge(step) + self.out(hidden).float() / 2) * self.stride, hidden, residual


class _Extrapolation(nn.Module):
    """Picks each pixel's flow from ways to carry the last pair's on, by how well they explain the events."""

    def __init__(self) -> None:
        super().__init__()
        self.net = UNet(11, 32, 48, 3, side=CANDIDATES + 1 + PAIR_FEATURES)
        self.out = Head(32, CANDIDATES + 2)

    def forward(
        self, last: Tensor, integrated: Tensor, activity: Tensor, pair: Sequence[Tensor], tau: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """From maps at 1/4: the flow to `i1`, the flow on from there to `i0`, and features at 1/8."""
        f10, sources, features = pair
        ahead = tau.clamp(max=MOST_EXTRAPOLATION)
        origins = -ahead * splat(sources, 1 + ahead, features, 8)
        # A turning wheel or a stream keeps its flow in place, while a ball takes it along.
        onward = warp(f10, enlarge(origins), 4)
        in_place, carried = f10 * ahead, onward * ahead
        candidates = torch.cat([in_place, carried, *(carried * factor for factor in SPEED_FACTORS)], 1)
        fixed = candidates.detach()
        cost = (box(halve((warp_each(last, fixed, 4) - integrated).abs()), 3) + 0.005).log()
        mean_cost = cost.mean(1, True)
        cost = (cost - mean_cost) * 3

        time = ahead.clamp(min=LEAST_TAU).log().expand_as(integrated) * 0.7
        x = pack(self, centred(last), (integrated - last) * ERROR_GAIN, activity, squash(fixed[:, :4]), time)
        hidden = self.net(x, side=pack(self, cost, mean_cost + 3, warp(features, origins, 8)))
        logits, strictness, speed = self.out(hidden).float().split([CANDIDATES, 1, 1], 1)
        weights = enlarge((logits * 2 - cost * (strictness * 2 + 1)).softmax(1) * (1 + speed / 2))
        return (candidates.unflatten(1, (CANDIDATES, 2)) * weights[:, :, None]).sum(1), onward, hidden


class _Fusion(nn.Module):
    """frame = warped + shares of the two frames in place + trust · what the events say is still missing + detail.

    In place, the frames supply still background: `i0` shows some of what `i1` hides.
    """

    def __init__(self) -> None:
        super().__init__()
        self.net = UNet(12, 32, 32, 2, hint=32, side=4, down_reach=0)
        self.out, self.colour_out = Head(32, 4, 2, kernel=1), Head(32, 3, 2, kernel=1)
        self.half_out = Head(32, 2, kernel=1)

    def forward(
        self,
        images: Sequence[Tensor],
        pair_change: Tensor,
        integrated: Tensor,
        activity: Tensor,
        hint: Tensor,
        *side: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The frame, and at half size the log of its error's factor."""
        warped, i0, i1 = images
        to_last, residual = i1 - warped, integrated - luma(warped)
        differences = (x * ERROR_GAIN for x in (to_last, residual, pair_change))
        hidden = self.net(pack(self, centred(warped), *differences, activity), hint, pack(self, *side))
        last_share, earlier_share, trust, detail = self.out(hidden).float().split(1, 1)
        smooth_trust, error_factor = self.half_out(hidden).float().split(1, 1)
        blend = warped + last_share * to_last + earlier_share * (i0 - warped)
        brightness = luma(blend)
        missing = integrated - brightness
        correction = (trust + 0.2) * missing + enlarge((smooth_trust + 0.2) * halve(missing)) + DETAIL_GAIN * detail
        if warped.shape[1] == 1:
            return blend + correction, error_factor
        # Events know no colour. These terms leave luma alone, so that grey frames can do without them.
        saturation, red, blue = self.colour_out(hidden).float().split(1, 1)
        red_weight, green_weight, blue_weight = LUMA_WEIGHTS
        green = red * (-red_weight / green_weight) - blue * (blue_weight / green_weight)
        tint = DETAIL_GAIN * torch.cat([red, green, blue], 1)
        return blend + correction + (blend - brightness) * saturation + tint, error_factor


class PredictorA2OF(A2OF):
    size_multiple = 16
    predicts = True
    flow: PwcNet

    def __init__(self, architecture: Architecture | None = None) -> None:
        super().__init__(architecture or Architecture(network="predictor"))
        self.flow = PwcNet(self.architecture.pwc or "small")
        self.pair_step = _FlowStep(4, 48, hint=0, extra_inputs=5, wide=True)
        self.pair_features = conv(32, PAIR_FEATURES)
        self.extrapolation = _Extrapolation()
        self.coarse, self.fine = _FlowStep(4, 48, wide=True), _FlowStep(2, 32)
        self.fusion = _Fusion()

    def pair_with_levels(self, i0: Tensor, i1: Tensor, whole: Tensor) -> tuple[tuple[Tensor, ...], list[Level]]:
        luma0, luma1 = luma(i0), luma(i1)
        half0, half1, half_events = halve(luma0), halve(luma1), halve(whole)
        steps, unexplained, explained = _fit_sensor(half0, half1, half_events[:, :2])
        levels = self.flow(i0, i1, whole)
        # Detached: PWC-Net comes trained from an interpolator, and only `pair_flow` trains it further.
        f01, f10 = resize(levels[-1].flow.detach(), levels[-1].stride / 8).chunk(2)
        errors = halve(unexplained) * 4
        sensor = torch.cat([steps * 4, explained * 2], 1).expand(-1, -1, *f10.shape[2:])
        quarter0, quarter1, activity = halve(half0), halve(half1), _activity(halve(half_events))
        side = halve(errors), halve(errors.abs()), sensor
        refined, hidden, _ = self.pair_step(quarter0, quarter1, activity, enlarge(f10), None, *side)
        features = self.pair_features(hidden).to(i1.dtype)
        maps = luma1, luma0 - luma1, half1, quarter1, unexplained
        return (i0, i1, *maps, steps, f01, refined, splat_sources(f01, f10, 8), features), levels

    def estimate(self, context: Sequence[Tensor], whole: Tensor, before: Tensor, tau: Tensor) -> Estimate:
        i0, i1, luma1, pair_change, half1, quarter1, unexplained, steps, f01, *pair = context
        integrated = changed_by(luma1, _log_change(before, steps), SENSOR_DARK)
        half_integrated, half_events = halve(integrated), halve(before)
        quarter = quarter1, halve(half_integrated), _activity(halve(half_events))
        carried, onward, hidden = self.extrapolation(*quarter, pair, tau)
        coarse, hidden, _ = self.coarse(*quarter, carried, halve(hidden))
        fine, hidden, residual = self.fine(half1, half_integrated, _activity(half_events), enlarge(coarse), hidden)

        warped, fixed = warp(i1, enlarge(fine)), fine.detach()
        side = unexplained * 4, leaves_frame(fixed, 2), squash(fixed)
        frame, error_factor = self.fusion((warped, i0, i1), pair_change, integrated, _activity(before), hidden, *side)
        stages = (carried, onward), (coarse, onward), (fine, enlarge(onward.detach()))
        flows = [torch.cat([(to_last + to_earlier).detach(), to_last], 1) for to_last, to_earlier in stages]
        log_error = mismatch_as_log_error(residual.abs()) + error_factor * 2
        return Estimate(frame, flows, join(enlarge(f01), pair[0]), (warped, warped), (frame, frame), log_error)
