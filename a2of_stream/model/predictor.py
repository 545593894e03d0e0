"""The causal network: the picture now, from the last two captured frames and the events since.

`i0` is the frame before last, `i1` the last, and `whole` the events between them. At a stream's start `i0` is `i1`, and
`whole` is empty. `tau` is (now − t1) / (t1 − t0). `before` holds the events since `i1`, with times scaled so that
their span is (0, 1]. That span may end a little before now, since a sensor answers late.

The last pair's flow is carried on, and corrected until the warped `i1` matches the event-integrated intensity. The
events then supply what no warp can, such as uncovered background.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from a2of_stream.model.architecture import Architecture
from a2of_stream.model.integration import changed_by, contrast_steps, frame_change
from a2of_stream.model.layers import (
    BLUE_LUMA,
    DETAIL_GAIN,
    ERROR_GAIN,
    GREEN_LUMA,
    RED_LUMA,
    Head,
    UNet,
    box,
    centred,
    conv,
    enlarge,
    halve,
    join,
    log_error,
    luma,
    pack,
    resize,
    warp,
    warp_each,
)
from a2of_stream.model.motion import dilated, leaves_frame, lucas_kanade, splat, splat_sources, squash
from a2of_stream.model.network import A2OF, Estimate
from a2of_stream.model.pwc import Level, PwcNet

LEAST_TAU, MOST_TAU = 0.01, 4.0  # no motion is carried on further than that
NOISE_LOG_CHANGE, CLEAR_LOG_CHANGE = 0.03, 0.13  # between two frames
SPEED_FACTORS = (0.0, 0.55, 1.5)  # of the carried flow, as further candidates
CANDIDATES = 3 + len(SPEED_FACTORS)
PAIR_FEATURES = 16


def _log_change(counts: Tensor, steps: Tensor) -> Tensor:
    on_step, off_step = steps.to(counts.dtype).split(1, 1)
    return on_step * counts[:, :1] - off_step * counts[:, 1:2]


def _activity(events: Tensor) -> Tensor:
    """An event tensor as a network's input."""
    counts, latest = events.split(2, 1)
    return torch.cat([counts.log1p(), latest * 2], 1)


def _fit_sensor(lumas: Tensor, counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The contrast steps, the log change that they leave unexplained, and the share that they explain (R²).

    Only pixels that changed count. Noise in a still scene would otherwise bring the steps down to nothing.
    """
    change = frame_change(lumas)
    weight = ((change.abs() - NOISE_LOG_CHANGE) / (CLEAR_LOG_CHANGE - NOISE_LOG_CHANGE)).clamp(0, 1)
    steps = contrast_steps(change * weight, counts * weight)
    unexplained = (change - _log_change(counts, steps)).clamp(-2, 2)
    left, total = ((x * weight * ERROR_GAIN).float().square().mean((2, 3), True) + 1e-3 for x in (unexplained, change))
    return steps, unexplained, (1 - left / total).relu()


def _matching_cost(source: Tensor, target: Tensor, candidates: Tensor) -> Tensor:
    """The log error of `source` warped by each of K flows (B, 2K, h, w), at 1/4."""
    return (box((warp_each(source, candidates.detach(), 4) - target).abs(), 3) + 0.005).log()


def _mix(candidates: Tensor, weights: Tensor) -> Tensor:
    return (candidates.unflatten(1, (-1, 2)) * weights[:, :, None]).sum(1)


def _sharpened(flow: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """PWC-Net's flow at 1/4, where each cell has the one nearby that matches best."""
    candidates = enlarge(torch.cat([flow, dilated(flow, 3), dilated(flow, 5), flow * 1.3], 1))
    return _mix(candidates, (_matching_cost(source, target, candidates).float() * -4).softmax(1))


class _FlowStep(nn.Module):
    """Improves a flow by learned shares of two Lucas–Kanade steps, and a free correction."""

    def __init__(self, stride: int, inputs: int, deep: int, hint: int = 32, side: int = 0, reach: int = 1) -> None:
        super().__init__()
        self.stride = stride
        self.net = UNet(inputs + 2, 32, deep, 2, hint=hint, side=4 + side, down_reach=reach)
        self.out, self.gates = Head(32, 2, 2, kernel=1), Head(32, 2, kernel=1)

    def step(
        self, flow: Tensor, shifts: Tensor, maps: Sequence[Tensor], hint: Tensor | None, *side: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The flow, and features at half its size."""
        hidden = self.net(pack(self, *maps, squash(flow.detach())), hint, pack(self, shifts * 2, *side))
        step = _mix(shifts, self.gates(hidden).float() + 0.5)
        return flow + (enlarge(step) + self.out(hidden).float() / 2) * self.stride, hidden


class _PairStep(_FlowStep):
    """For the flow from `i1` to `i0`. Its second step is at half the size, and reaches twice as far."""

    def __init__(self) -> None:
        super().__init__(4, 7, 48, hint=0, side=5)

    def forward(self, lumas: Tensor, activity: Tensor, flow: Tensor, *side: Tensor) -> tuple[Tensor, Tensor]:
        earlier, last = lumas.split(1, 1)
        moved = warp(earlier, flow, self.stride)
        mean, residual = (last + moved) / 2, last - moved
        shifts = torch.cat([lucas_kanade(mean, residual), enlarge(lucas_kanade(halve(mean), halve(residual)))], 1)
        maps = centred(last), residual * ERROR_GAIN, (last - earlier) * ERROR_GAIN, activity
        return self.step(flow, shifts, maps, None, *side)


class _TickStep(_FlowStep):
    """For the flow from now to `i1`.

    One step brings `i1` onto the event-integrated intensity. The other brings it onto `i0`, as if the motion were
    steady: where it is, that is far more exact than the events.
    """

    def __init__(self, stride: int, deep: int, reach: int) -> None:
        super().__init__(stride, 8, deep, reach=reach)

    def forward(
        self, lumas: Tensor, integrated: Tensor, activity: Tensor, flow: Tensor, ahead: Tensor, hint: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The flow, features at half its size, and the residual before the step."""
        (earlier, last), fixed = lumas.split(1, 1), flow.detach()
        moved = warp(last, fixed, self.stride)
        residual = integrated - moved
        unsteadiness = moved - warp(earlier, fixed * (1 + 1 / ahead), self.stride)
        by_events, by_frames = lucas_kanade(moved - unsteadiness / 4, residual, unsteadiness).split(2, 1)
        shifts = torch.cat([by_events, by_frames * ahead.clamp(max=1.5)], 1)
        differences = (x * ERROR_GAIN for x in (residual, unsteadiness, last - earlier))
        return *self.step(flow, shifts, [centred(moved), *differences, activity], hint), residual


class _Extrapolation(nn.Module):
    """Picks each pixel's flow from ways to carry the last pair's on, by how well they explain the events."""

    def __init__(self) -> None:
        super().__init__()
        self.net = UNet(11, 32, 48, 3, side=CANDIDATES + 1 + PAIR_FEATURES)
        self.out = Head(32, CANDIDATES + 2)

    def forward(
        self, lumas: Tensor, integrated: Tensor, activity: Tensor, pair: Sequence[Tensor], ahead: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """From maps at 1/4: the flow to `i1`, the flow on from there to `i0`, and features at 1/8."""
        (backward, sources, features), last = pair, lumas[:, 1:]
        origins = -ahead * splat(sources, 1 + ahead, features, 8)
        # A turning wheel or a stream keeps its flow in place, while a ball takes it along.
        in_place, (onward, wide) = backward[:, :2], warp(backward, enlarge(origins), 4).split(2, 1)
        candidates = join(in_place, onward, wide, *(onward * factor for factor in SPEED_FACTORS)) * ahead
        cost = _matching_cost(last, integrated, candidates)
        mean_cost = cost.mean(1, True)
        cost = (cost - mean_cost) * 3

        time = ahead.log().expand_as(integrated) * 0.7
        flows = squash(candidates[:, :4].detach())
        x = pack(self, centred(last), (integrated - last) * ERROR_GAIN, activity, flows, time)
        hidden = self.net(x, side=pack(self, halve(cost), halve(mean_cost) + 3, warp(features, origins, 8)))
        logits, strictness, speed = enlarge(self.out(hidden).float()).split([CANDIDATES, 1, 1], 1)
        weights = (logits * 2 - cost * (strictness * 2 + 1)).softmax(1)
        return _mix(candidates, weights) * (1 + speed / 2), onward, hidden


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
        green = red * (-RED_LUMA / GREEN_LUMA) - blue * (BLUE_LUMA / GREEN_LUMA)
        tint = DETAIL_GAIN * torch.cat([red, green, blue], 1)
        return blend + correction + (blend - brightness) * saturation + tint, error_factor


class PredictorA2OF(A2OF):
    size_multiple = 16
    predicts = True
    flow: PwcNet

    def __init__(self, architecture: Architecture | None = None) -> None:
        super().__init__(architecture or Architecture(network="predictor"))
        self.flow = PwcNet(self.architecture.pwc or "small")
        self.pair_step, self.pair_features = _PairStep(), conv(32, PAIR_FEATURES)
        self.extrapolation = _Extrapolation()
        self.coarse, self.fine = _TickStep(4, deep=48, reach=1), _TickStep(2, deep=32, reach=0)
        self.fusion = _Fusion()

    def pair_with_levels(self, i0: Tensor, i1: Tensor, whole: Tensor) -> tuple[tuple[Tensor, ...], list[Level]]:
        luma0, luma1 = luma(i0), luma(i1)
        half, half_events = halve(torch.cat([luma0, luma1], 1)), halve(whole)
        quarter, activity = halve(half), _activity(halve(half_events))
        steps, unexplained, explained = _fit_sensor(half, half_events[:, :2])
        levels = self.flow(i0, i1, whole)
        # Detached: PWC-Net comes trained from an interpolator, and stays as it is.
        f01, f10 = resize(levels[-1].flow.detach(), levels[-1].stride / 8).chunk(2)
        errors = halve(unexplained) * 4
        sensor = torch.cat([steps * 4, explained * 2], 1).expand(-1, -1, *f10.shape[2:])
        start = _sharpened(f10, quarter[:, :1], quarter[:, 1:])
        refined, hidden = self.pair_step(quarter, activity, start, halve(errors), halve(errors.abs()), sensor)
        backward = torch.cat([refined, dilated(refined.detach(), 5)], 1)
        motion = backward, splat_sources(f01, f10, 8), self.pair_features(hidden).to(i1.dtype)
        return (i0, i1, luma1, luma0 - luma1, half, quarter, unexplained, steps, f01, *motion), levels

    def estimate(self, context: Sequence[Tensor], whole: Tensor, before: Tensor, tau: Tensor) -> Estimate:
        i0, i1, luma1, pair_change, half_lumas, quarter_lumas, unexplained, steps, f01, *motion = context
        ahead = tau.clamp(LEAST_TAU, MOST_TAU)
        integrated = changed_by(luma1, _log_change(before, steps))
        half_integrated, half_events = halve(integrated), halve(before)
        half = half_lumas, half_integrated, _activity(half_events)
        quarter = quarter_lumas, halve(half_integrated), _activity(halve(half_events))
        carried, onward, hidden = self.extrapolation(*quarter, motion, ahead)
        coarse, hidden, _ = self.coarse(*quarter, carried, ahead, halve(hidden))
        fine, hidden, residual = self.fine(*half, enlarge(coarse), ahead, hidden)

        warped, fixed = warp(i1, enlarge(fine)), fine.detach()
        side = unexplained * 4, leaves_frame(fixed, 2), squash(fixed)
        frame, error_factor = self.fusion((warped, i0, i1), pair_change, integrated, _activity(before), hidden, *side)
        stages = (carried, onward), (coarse, onward), (fine, enlarge(onward.detach()))
        flows = [torch.cat([(to_last + to_earlier).detach(), to_last], 1) for to_last, to_earlier in stages]
        pair_flow = torch.cat([enlarge(f01), motion[0][:, :2]], 1)
        expected = log_error(residual.detach().abs().float(), error_factor)
        return Estimate(frame, flows, pair_flow, (warped, warped), (frame, frame), expected)
