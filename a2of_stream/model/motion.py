"""The arithmetic of flow that needs no learning."""

import torch
import torch.nn.functional as F
from torch import Tensor

from a2of_stream.model.layers import box, halve, pad_to_multiple, warp

MOST_SPLAT_CELLS = 4096  # the cost of a splat is the square of this
PATH_NOISE = 0.04  # of a pair's motion: how far a sensor's uneven delay seems to take things off an even path


def pair_motion(f01: Tensor, f10: Tensor, tau: Tensor) -> Tensor:
    """The motion over the whole pair of what is at each pixel at `tau`, as Super SloMo approximates it."""
    return (1 - tau) * f01 - tau * f10


def adjusted_flows(motion: Tensor, omega: Tensor) -> Tensor:
    """The flows to frame 0 and to frame 1, when the share `omega` of the motion is done. It may differ by axis."""
    return torch.cat([-omega * motion, (1 - omega) * motion], 1)


def straightened(flows: Tensor, tau: Tensor) -> Tensor:
    """The flows to both frames, less any departure from even motion that is within the noise of the events' timing.

    That noise grows with speed, so a vibration on the spot is kept however small it is.
    """
    to_first, to_second = flows.split(2, 1)
    departure = torch.lerp(to_first, to_second, tau)
    size, noise = (x.square().sum(1, True).square() for x in (departure, (to_second - to_first) * PATH_NOISE))
    removed = departure * (noise / (size + noise + 1e-8))
    return torch.cat([to_first - removed, to_second - removed], 1)


def squash(flow: Tensor) -> Tensor:
    """A flow as a network's input. It grows as a root, so that motion larger than any in training looks familiar."""
    return flow * (flow.abs() * 16 + 64).rsqrt()


def _length(flow: Tensor) -> Tensor:
    return flow.abs().sum(1, True)


def dilated(flow: Tensor, side: int) -> Tensor:
    """Each cell takes the flow nearby that stands out most. A coarse flow fades towards a small object's edges."""
    weight = (_length(flow - flow.mean((2, 3), True)) + 0.3).square().square()
    return box(flow * weight, side) / box(weight, side)


def splat_sources(f01: Tensor, f10: Tensor, stride: int) -> Tensor:
    """(B, 6, h, w) for `splat`: the forward motion of each coarse cell of each frame, and its weight.

    What stands out from the common motion is taken to be in front. What the opposite flow does not confirm is likely
    to be hidden in the other frame, and counts for little.
    """
    sources = []
    for flow, opposite, sign in ((f01, f10, 1), (f10, f01, -1)):
        inconsistency = _length(flow + warp(opposite, flow, stride)) / (4 + 0.2 * _length(flow))
        weight = (_length(flow - flow.mean((2, 3), True)) / 8 + 0.1) / (1 + inconsistency * inconsistency) + 1e-3
        sources += [flow * weight * sign, weight]
    pooled = torch.cat(sources, 1)
    for _ in range(_splat_halvings(f01)):
        pooled = halve(pad_to_multiple(pooled, 2, "replicate"))
    moved0, weight0, moved1, weight1 = pooled.split([2, 1, 2, 1], 1)
    return torch.cat([moved0 / weight0, weight0, moved1 / weight1, weight1], 1)


def _splat_halvings(flow: Tensor) -> int:
    return next(n for n in range(1, 8) if flow.shape[2] * flow.shape[3] <= MOST_SPLAT_CELLS * 4**n)


def _linear_weights(positions: Tensor, axis: Tensor) -> Tensor:
    """(B, cells of the axis, positions): the share of each position that falls on each cell."""
    return (1 - (positions.flatten(1)[:, None] - axis[:, None]).abs()).relu()


def splat(sources: Tensor, tau: Tensor, like: Tensor, stride: int) -> Tensor:
    """Carry the motion of both frames to where it is at `tau`, on the grid of `like`.

    A fast limb is at neither of its end positions then, so the flows read in place miss it altogether. The bilinear
    kernel is separable, which makes the splat a matrix product: unlike a scatter, it is deterministic and exportable.
    """
    height, width = sources.shape[2:]
    scale = 1 << _splat_halvings(like)
    rows, columns = (torch.arange(side, device=tau.device, dtype=torch.float32) for side in (height, width))
    x, y, weight = sources.unflatten(1, (2, 3)).unbind(2)
    cells_per_px = torch.cat([tau, tau - 1], 1) / (stride * scale)
    column_weights = _linear_weights(columns + x * cells_per_px, columns)
    row_weights = _linear_weights(rows[:, None] + y * cells_per_px, rows)
    values = torch.stack([x * weight, y * weight, weight], 1).flatten(2)
    by_row = (values[:, :, None] * row_weights[:, None]).flatten(1, 2)
    sums = (by_row @ column_weights.transpose(1, 2)).float().unflatten(1, (3, height))
    motion = F.interpolate(sums[:, :2] / (sums[:, 2:] + 1e-3), scale_factor=float(scale), mode="bilinear")
    return motion[:, :, : like.shape[2], : like.shape[3]]


def lucas_kanade(image: Tensor, *residuals: Tensor) -> Tensor:
    """For each residual r, the shift d (in cells, at most 2) with ∇image · d ≈ r, at half the size of the maps.

    It solves (Σ ∇∇ᵀ + ridge) d = Σ ∇ r over a 6×6 window.
    """
    padded = F.pad(image, [1] * 4, "replicate")
    gx, gy = padded[:, :, 1:-1, 2:] - padded[:, :, 1:-1, :-2], padded[:, :, 2:, 1:-1] - padded[:, :, :-2, 1:-1]
    products = [gx * gx, gx * gy, gy * gy, *(g * r for r in residuals for g in (gx, gy))]
    xx, xy, yy, *sums = box(torch.cat([halve(x) for x in products], 1), 3).float().split(1, 1)
    norm = 1 / ((xx + yy) * 1.1 + 2e-3)  # keeps the determinant within the range of half precision
    ridge = 0.5 - 0.5 * (xx + yy) * norm
    xx, xy, yy = xx * norm + ridge, xy * norm, yy * norm + ridge
    gain = 2 * norm / (xx * yy - xy * xy)  # the differences span two cells
    shifts = []
    for x, y in zip(sums[::2], sums[1::2]):  # Cramer's rule
        shifts += [yy * x - xy * y, xx * y - xy * x]
    return (torch.cat(shifts, 1) * gain).clamp(-2, 2)


def leaves_frame(flow: Tensor, stride: int) -> Tensor:
    """For each flow, 1 where it points beyond the frame, 0 well inside it."""
    height, width = flow.shape[2:]
    columns, rows = (torch.arange(side, device=flow.device) - (side - 1) / 2 for side in (width, height))
    x, y = (flow / stride).unflatten(1, (-1, 2)).unbind(2)
    beyond = torch.maximum((x + columns).abs() - (width - 1) / 2, (y + rows[:, None]).abs() - (height - 1) / 2)
    return beyond.clamp(0, 1)
