"""The graphs that a back end runs: `pair` once per frame pair, `between` per batch of new frames.

For the real-time network, a CPU runs `pwc` and `context` in place of `pair`, so that it can do without the first. In
place of `between` it runs `motion` and `fusion`, with kernels around the second.
"""

import copy
import math
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn

from a2of_stream.engine.dis import START_STRIDE
from a2of_stream.engine.grain import detail_energy, with_grain
from a2of_stream.engine.runner import Layout
from a2of_stream.model.layers import LEAK, Residual, pad_to_multiple
from a2of_stream.model.network import A2OF, Network
from a2of_stream.model.realtime import HINT_CHANNELS, Context, RealtimeA2OF, fusion_channels, half_size_maps
from a2of_stream.packets import FrameFormat

LEAST_SURE_LEVELS = 64  # the expected error at a confidence of 0. At 255 it is one level, and between them geometric.
_LOG_WHITE, _LOG_LEAST_SURE = math.log(255), math.log(LEAST_SURE_LEVELS)


def confidence(log_error: Tensor) -> Tensor:
    return 1.0 - (log_error + _LOG_WHITE) / _LOG_LEAST_SURE


def _images(frame0: Tensor, frame1: Tensor, dtype: torch.dtype, network: Network) -> list[Tensor]:
    images = (frame.to(dtype).permute(2, 0, 1)[None] * (1 / 255) for frame in (frame0, frame1))
    return [pad_to_multiple(image, network.size_multiple, "replicate") for image in images]


class PairGraph(nn.Module):
    """Two uint8 (H, W, C) frames and the pair's event tensor → the network's context."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, frame0: Tensor, frame1: Tensor, whole: Tensor) -> tuple[Tensor, ...]:
        i0, i1 = _images(frame0, frame1, whole.dtype, self.network)
        context = self.network.pair(i0, i1, whole)
        return (*context, detail_energy(i0), detail_energy(i1)) if isinstance(self.network, A2OF) else context


class BetweenGraph(nn.Module):
    """Event tensors, controls and a context → uint8 (B, H, W, C) frames, their flows, a mean and their confidence.

    The controls (B, 2, 1, 1) are τ, and 1 to keep the grain or 0 not to. The mean is there to show a NaN, which the
    conversion to uint8 would hide. A peer's network gets no grain, and its confidence is 0.
    """

    def __init__(self, network: Network, frame_format: FrameFormat, level_dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.level_dtype = network, level_dtype
        self.height, self.width, _ = frame_format

    def forward(self, whole: Tensor, before: Tensor, controls: Tensor, *context: Tensor) -> tuple[Tensor, ...]:
        tau, grain = controls.split(1, 1)
        if isinstance(self.network, A2OF):
            *own_context, energy0, energy1 = context
            estimate = self.network.estimate(own_context, whole, before, tau)
            energy = energy1 if self.network.predicts else energy0 + (energy1 - energy0) * tau
            frames, witness = with_grain(estimate.frame.to(whole.dtype), energy, grain, self.network.predicts)
            flows, sureness = estimate.flows, confidence(estimate.log_error[:, 0])
        else:
            frames, flows = self.network.between(context, whole, before, tau)
            witness, sureness = frames, flows[-1][:, 0] * 0
        levels = (frames * 255).to(whole.dtype)[:, :, : self.height, : self.width].permute(0, 2, 3, 1)
        return self._rounded(levels), flows[-1], witness.flatten(1).float().mean(1), self._rounded(sureness * 255)

    def _rounded(self, levels: Tensor) -> Tensor:
        return levels.clamp(0, 255).round().to(self.level_dtype)


class _RealtimeGraph(nn.Module):
    """On a CPU it pays to take the counts out of an event tensor at once. On a GPU that would be a copy."""

    def __init__(self, network: RealtimeA2OF) -> None:
        super().__init__()
        self.network = network


class PwcGraph(_RealtimeGraph):
    """What `pair` takes → PWC-Net's start flows."""

    def forward(self, frame0: Tensor, frame1: Tensor, whole: Tensor) -> tuple[Tensor, ...]:
        i0, i1 = _images(frame0, frame1, whole.dtype, self.network)
        return (self.network.start_flows(i0, i1, whole)[0],)


class ContextGraph(_RealtimeGraph):
    """What `pair` takes, and the start flows → what it gives."""

    def forward(self, frame0: Tensor, frame1: Tensor, whole: Tensor, flows: Tensor) -> tuple[Tensor, ...]:
        i0, i1 = _images(frame0, frame1, whole.dtype, self.network)
        return *self.network.context(i0, i1, whole[:, :2], flows), detail_energy(i0), detail_energy(i1)


class MotionGraph(_RealtimeGraph):
    """What `between` takes → the flows, the fusion's hint with its channels last, and the intensity at half size."""

    def forward(self, whole: Tensor, before: Tensor, controls: Tensor, *context: Tensor) -> tuple[Tensor, ...]:
        pair = Context(*context[:-2])
        half = half_size_maps(pair, before[:, :2])
        flows, hint = self.network.motion(pair, half, controls[:, :1])
        return flows[-1], hint.permute(0, 2, 3, 1).float(), half[0]


class FusionGraph(_RealtimeGraph):
    """The fusion's input and hint → its heads. All have their channels last, as a CPU's convolutions do."""

    def forward(self, x: Tensor, hint: Tensor) -> tuple[Tensor, ...]:
        heads = self.network.fusion_heads(x.permute(0, 3, 1, 2), hint.to(x.dtype).permute(0, 3, 1, 2))
        return (heads.permute(0, 2, 3, 1),)


class SplitGraphs(NamedTuple):
    pwc: PwcGraph
    context: ContextGraph
    motion: MotionGraph
    fusion: FusionGraph

    @classmethod
    def of(cls, network: RealtimeA2OF) -> "SplitGraphs":
        return cls(PwcGraph(network), ContextGraph(network), MotionGraph(network), FusionGraph(network))


class Graphs:
    """The graphs for one frame format, with convolutions in `precision`, on `device`."""

    def __init__(
        self,
        network: Network,
        frame_format: FrameFormat,
        precision: str,
        device: str = "cpu",
        level_dtype: torch.dtype = torch.uint8,
    ) -> None:
        network = _with_folded_residuals(copy.deepcopy(network)).to(device, getattr(torch, precision))
        self.pair = PairGraph(network).eval()
        self.between = BetweenGraph(network, frame_format, level_dtype).eval()
        self.split = SplitGraphs.of(network) if isinstance(network, RealtimeA2OF) else None
        self.frame_format, self.device = frame_format, device
        # Of images and event tensors. float16 holds a level to a sixteenth, and bfloat16 not even to one.
        self.map_dtype = torch.float16 if precision == "float16" else torch.float32
        self.padded_size = padded_size(frame_format, network.size_multiple)
        self.layout = Layout(frame_format, self.padded_size, self.map_dtype, device, getattr(torch, precision))

    def pair_inputs(self) -> tuple[Tensor, ...]:
        frames = (torch.zeros(self.frame_format, dtype=torch.uint8, device=self.device) for _ in range(2))
        return *frames, torch.zeros(1, 4, *self.padded_size, dtype=self.map_dtype, device=self.device)

    def context_inputs(self) -> tuple[Tensor, ...]:
        return *self.pair_inputs(), torch.zeros(1, 4, *(side // START_STRIDE for side in self.padded_size))

    def between_inputs(self, batch: int) -> tuple[Tensor, ...]:
        whole = self.pair_inputs()[-1]
        context = (torch.zeros(x.shape, dtype=x.dtype, device=self.device) for x in self._context)
        return whole, whole.repeat(batch, 1, 1, 1), torch.full((batch, 2, 1, 1), 0.5, device=self.device), *context

    def fusion_inputs(self) -> tuple[Tensor, ...]:
        (height, width), channels = self.padded_size, fusion_channels(self.frame_format.channels)
        hint = torch.zeros(1, height // 4, width // 4, HINT_CHANNELS)
        return torch.zeros(1, height, width, channels, dtype=self.layout.precision), hint

    @cached_property
    def _context(self) -> list[Tensor]:
        """Only its shapes and types."""
        pair, inputs = self.pair, self.pair_inputs()
        if self.device == "cpu" and self.map_dtype == torch.float16:  # which a CPU runs very slowly
            pair, inputs = copy.deepcopy(pair).to("meta"), tuple(x.to("meta") for x in inputs)
        return [x.to("meta") for x in pair(*inputs)]


def _with_folded_residuals(network: Network) -> Network:
    """x + conv(x) is a convolution with 1 added to its centre taps, which then fuses with the activation."""
    for parent in list(network.modules()):
        for name, block in list(parent.named_children()):
            if isinstance(block, Residual):
                block.conv.weight.data[:, :, 1, 1] += torch.eye(block.conv.in_channels)
                setattr(parent, name, nn.Sequential(block.conv, nn.LeakyReLU(LEAK)))
    return network


def padded_size(frame_format: FrameFormat, multiple: int) -> tuple[int, int]:
    return frame_format.height + -frame_format.height % multiple, frame_format.width + -frame_format.width % multiple
