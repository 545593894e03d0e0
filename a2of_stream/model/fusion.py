"""The arithmetic around the real-time network's fusion U-Net.

frame = V · refined0 + (1 − V) · refined1, sharpened or smoothed, where refined = warped + trust · residual + detail.
It is written in the terms of the U-Net's own input, so that little else need be kept at full size. Each
formula is per pixel: it serves whole tensors as it stands, and `engine.per_pixel` compiles it into the CPU's kernels.
"""

from torch import Tensor, clamp, relu, sigmoid

from a2of_stream.model.layers import DARK, DETAIL_GAIN, ERROR_GAIN, LEVEL_GAIN

# How much the gap between the warped ends, and fine detail, add to the expected error, beside the events' correction.
GAP_DOUBT, EDGE_DOUBT = 0.4, 1.5
OVEREXPOSURE = 0.12  # how far above white a clipped pixel is taken to be


def unclipped(level: Tensor) -> Tensor:
    """Only the finished frame is clipped again. Otherwise a highlight would shrink and dim with each warp."""
    return level + clamp((level - 0.998) * 1000.0, 0.0, 1.0) * OVEREXPOSURE


def mean_and_gap(warped0: Tensor, warped1: Tensor) -> tuple[Tensor, Tensor]:
    return (warped0 + warped1) * (LEVEL_GAIN / 2.0) - LEVEL_GAIN / 2.0, (warped0 - warped1) * ERROR_GAIN


def residuals(integrated0: Tensor, integrated1: Tensor, mean_luma: Tensor, gap_luma: Tensor) -> tuple[Tensor, Tensor]:
    """What the events give from each end, less that end warped."""
    middle, half_gap = (mean_luma / LEVEL_GAIN + 0.5) * ERROR_GAIN, gap_luma / 2.0
    return integrated0 * ERROR_GAIN - (middle + half_gap), integrated1 * ERROR_GAIN - (middle - half_gap)


def brightening(integrated: Tensor, end: Tensor) -> Tensor:
    return (integrated - end) * LEVEL_GAIN


def recency(latest: Tensor, tau: Tensor) -> Tensor:
    """1 for an event at τ, falling to 0 a third of a pair before it, and 0 for no event."""
    nearness = relu(1.0 + (latest - tau) * 3.0)
    return nearness * nearness * clamp(latest * 256.0, 0.0, 1.0)


def visibility(logit: Tensor, prior_logit: Tensor) -> Tensor:
    """V, the first frame's share."""
    return sigmoid(logit * 2.0 + prior_logit)


def trusted(residual: Tensor, trust: Tensor) -> Tensor:
    return trust * (residual / ERROR_GAIN)


def mixed(first: Tensor, second: Tensor, first_share: Tensor) -> Tensor:
    return second + first_share * (first - second)


def blend(mean: Tensor, gap: Tensor, first_share: Tensor) -> Tensor:
    return mean / LEVEL_GAIN + gap * ((first_share - 0.5) / ERROR_GAIN) + 0.5


def refined(image: Tensor, correction: Tensor, detail: Tensor) -> Tensor:
    return image + correction + DETAIL_GAIN * detail


def chroma_change(colour: Tensor, brightness: Tensor, correction: Tensor, gate: Tensor) -> Tensor:
    """A change of light scales colour with brightness, where adding to it would turn it grey."""
    return (colour - brightness) * (gate * clamp(correction / (brightness + DARK), -1.0, 1.0))


def sharpened(image: Tensor, edges: Tensor, amount: Tensor) -> Tensor:
    return image + edges * amount


def disagreement(correction: Tensor, gap_luma: Tensor) -> Tensor:
    return abs(correction) + abs(gap_luma) * (GAP_DOUBT / ERROR_GAIN)


def doubt(disagreement: Tensor, edge_size: Tensor) -> Tensor:
    return disagreement + edge_size * EDGE_DOUBT
