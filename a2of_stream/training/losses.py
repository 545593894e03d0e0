"""The losses. Frames, flows and event tensors are as `model.network.Network` has them."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from a2of_stream.model.layers import DARK, luma, resize, warp
from a2of_stream.model.network import Estimate
from a2of_stream.model.pwc import Level

SOFT_THRESHOLD = 0.05  # in log brightness: the width of the step whose slope stands in for the sign function's
PUBLISHED_LEVEL_WEIGHTS = {64: 0.32, 32: 0.08, 16: 0.02, 8: 0.01, 4: 0.005}  # PWC-Net's, by stride
MATCH_WEIGHT = 0.3


def reconstruction(frame: Tensor, truth: Tensor) -> Tensor:
    """In grey levels, as Super SloMo has it: the paper's weights presume that scale."""
    return (frame - truth).abs().mean() * 255


def log_error(frame: Tensor, truth: Tensor) -> Tensor:
    squared = (frame - truth).square()
    mean_squared, mean_absolute = squared.mean((1, 2, 3)), (squared + 4e-6).sqrt().mean((1, 2, 3))
    return 0.35 * (mean_squared + 3e-5).log().mean() + 0.3 * (mean_absolute + 2e-3).log().mean()


def confidence(estimate: Estimate, truth: Tensor) -> Tensor:
    """The negative log-likelihood of the frame's error, under a Laplace distribution of the predicted scale."""
    squared = (estimate.frame.detach() - truth).square().mean(1, True)
    error = resize(squared, estimate.log_error.shape[2] / truth.shape[2]).sqrt() + 1e-3
    return (error * (-estimate.log_error).exp() + estimate.log_error).mean()


def warping(estimate: Estimate, i0: Tensor, i1: Tensor, truth: Tensor) -> Tensor:
    """Super SloMo's: each end warped onto the other, and both onto the true frame."""
    f01, f10 = resize(estimate.pair_flow, i0.shape[2] / estimate.pair_flow.shape[2]).split(2, 1)
    pairs = (warp(i1, f01), i0), (warp(i0, f10), i1), (estimate.warped[0], truth), (estimate.warped[1], truth)
    return torch.stack([reconstruction(*pair) for pair in pairs]).sum()


def smoothness(flow: Tensor, stride: int) -> Tensor:
    """The mean slope of a flow, in pixels a pixel."""
    return (flow.diff(dim=2).abs().mean() + flow.diff(dim=3).abs().mean()) / stride


def _gaussian_blur(maps: Tensor) -> Tensor:
    channels = maps.shape[1]
    # Filled on the device, since a CUDA graph cannot hold a copy from a list.
    taps = torch.cat([maps.new_full((channels, 1, 1, 1), tap / 16) for tap in (1, 4, 6, 4, 1)], 3)
    return F.conv2d(F.conv2d(maps, taps, padding=(0, 2), groups=channels), taps.mT, padding=(2, 0), groups=channels)


def motion_consistency(earlier: Tensor, later: Tensor, counts: Tensor) -> Tensor:
    """How far the pixels that brighten and darken most are from those with ON and OFF events.

    As many are marked as have events, so the sensor's contrast step need not be known.
    """
    change = ((luma(later).clamp(min=0) + DARK) / (luma(earlier).clamp(min=0) + DARK)).log()
    change, real = torch.cat([change, -change], 1), (counts > 0).float()
    ranked = change.detach().flatten(2).sort(descending=True).values
    marked = real.sum((2, 3)).long().clamp(max=ranked.shape[2] - 1)
    above = change - ranked.gather(2, marked[..., None])[..., None]
    soft = (above / SOFT_THRESHOLD).sigmoid()
    estimated = (above > 0).float() + (soft - soft.detach())
    return _gaussian_blur(estimated - real).abs().mean()


def _distance(flow: Tensor, truth: Tensor, unit_px: float) -> Tensor:
    """Less than linear in the error, so that pixels whose motion cannot be known do not outweigh the rest."""
    gap = (flow - resize(truth, flow.shape[2] / truth.shape[2])).unflatten(1, (-1, 2)) / unit_px
    return (gap.square().sum(2, True) + 0.01).pow(0.3).mean(1)


def tau_flow(flows: Sequence[Tensor], truth: Tensor, known: Tensor) -> Tensor:
    return torch.stack([(_distance(flow, truth, 1) * known).mean() for flow in flows]).mean()


def _mismatch(cost: Tensor, shift_cells: Tensor) -> Tensor:
    """The cross-entropy of a cost volume with the true shift, which counts for nothing where that is out of reach."""
    radius = round(cost.shape[1] ** 0.5) // 2
    cells = torch.arange(-radius, radius + 1, device=cost.device).view(-1, 1, 1)
    along, down = (1 - (shift_cells[:, :, None] - cells).abs()).relu().unbind(1)
    return -((down[:, :, None] * along[:, None]).flatten(1, 2) * cost.float().log_softmax(1)).sum(1, True)


def pair_flow(levels: Sequence[Level], truth: Tensor, known: Tensor) -> Tensor:
    """PWC-Net's multi-scale loss. The published size has its own; the small one also learns its cost volumes."""
    truth, known, terms = torch.cat(truth.chunk(2, 1)), known.repeat(2, 1, 1, 1), []
    for level in levels:
        pooled = F.avg_pool2d(truth, level.stride // 2, ceil_mode=True)
        if level.cost is None or level.start is None:
            # Its sum over the cells is taken as if the crop were 128², so that the rate need not follow the size.
            distance = ((level.flow - pooled).square().sum(1, True) + 1e-4).sqrt() / 20
            term = distance * PUBLISHED_LEVEL_WEIGHTS[level.stride] * (128 / level.stride) ** 2
        else:
            mismatch = _mismatch(level.cost, (pooled - level.start) / level.stride)
            term = (_distance(level.flow, pooled, level.stride / 8) + MATCH_WEIGHT * mismatch) * 8 / level.stride
        terms.append((term * known).mean())
    return torch.stack(terms).sum()
