"""The two graphs that every back end runs: `pair` once per frame pair, `between` per batch of new frames."""

import copy
from functools import cached_property

import torch
from torch import Tensor, nn

from a2of_stream.model.layers import LEAK, Residual, UNet, pad_to_multiple
from a2of_stream.model.network import Network
from a2of_stream.records import FrameFormat


class PairGraph(nn.Module):
    """Two uint8 (H, W, C) frames and the pair's event tensor → the network's context."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, frame0: Tensor, frame1: Tensor, whole: Tensor) -> tuple[Tensor, ...]:
        i0, i1 = (
            pad_to_multiple(frame.float().permute(2, 0, 1)[None] * (1 / 255), self.network.size_multiple, "replicate")
            for frame in (frame0, frame1)
        )
        return self.network.pair(i0, i1, whole)


class BetweenGraph(nn.Module):
    """Event tensors, times and a context → uint8 (B, H, W, C) frames, their flows and their mean brightness.

    The mean is there to show a NaN, which the conversion to uint8 would hide.
    """

    def __init__(self, network: Network, frame_format: FrameFormat, level_dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.level_dtype = network, level_dtype
        self.height, self.width, _ = frame_format

    def forward(self, whole: Tensor, before: Tensor, tau: Tensor, *context: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        frames, flows = self.network.between(context, whole, before, tau)
        levels = (frames.clamp(0, 1) * 255).round()[:, :, : self.height, : self.width]
        return levels.permute(0, 2, 3, 1).to(self.level_dtype), flows[-1], frames.mean((1, 2, 3))


class Graphs:
    """Both graphs for one frame format, with convolutions in `precision`, on `device`."""

    def __init__(
        self,
        network: Network,
        frame_format: FrameFormat,
        precision: str,
        device: str = "cpu",
        level_dtype: torch.dtype = torch.uint8,
    ) -> None:
        network = _rearranged(copy.deepcopy(network)).to(device, getattr(torch, precision))
        self.pair = PairGraph(network).eval()
        self.between = BetweenGraph(network, frame_format, level_dtype).eval()
        self.frame_format, self.device = frame_format, device
        self.padded_size = padded_size(frame_format, network.size_multiple)

    def pair_inputs(self) -> tuple[Tensor, ...]:
        frames = (torch.zeros(self.frame_format, dtype=torch.uint8, device=self.device) for _ in range(2))
        return *frames, torch.zeros(1, 4, *self.padded_size, device=self.device)

    def between_inputs(self, batch: int) -> tuple[Tensor, ...]:
        whole = self.pair_inputs()[-1]
        context = (torch.zeros(x.shape, dtype=x.dtype, device=self.device) for x in self._context)
        return whole, whole.repeat(batch, 1, 1, 1), torch.full((batch, 1, 1, 1), 0.5, device=self.device), *context

    @cached_property
    def _context(self) -> list[Tensor]:
        """Only its shapes and types."""
        pair, inputs = self.pair, self.pair_inputs()
        if self.device == "cpu" and next(pair.parameters()).dtype == torch.float16:  # which a CPU runs very slowly
            pair, inputs = copy.deepcopy(pair).to("meta"), tuple(x.to("meta") for x in inputs)
        return [x.to("meta") for x in pair(*inputs)]


class _BlockShuffle(nn.Module):
    """A pixel shuffle that moves whole runs of channels, which lie together in a runtime's memory."""

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = map(int, x.shape)
        cells = x.reshape(batch, 2, 2, channels // 4, height, width).permute(0, 3, 4, 1, 5, 2)
        return cells.reshape(batch, channels // 4, 2 * height, 2 * width)


def _rearranged(network: Network) -> Network:
    """The same function, in forms that run faster."""
    for name, block in list(network.named_modules()):
        if isinstance(block, UNet):
            for parameter in block.up.parameters():
                parameter.data = parameter.data.unflatten(0, (-1, 4)).transpose(0, 1).flatten(0, 1).contiguous()
            block.up[1] = _BlockShuffle()
        elif isinstance(block, Residual):
            # x + conv(x) is a convolution with 1 added to its centre taps, which then fuses with the activation.
            block.conv.weight.data[:, :, 1, 1] += torch.eye(block.conv.in_channels)
            network.set_submodule(name, nn.Sequential(block.conv, nn.LeakyReLU(LEAK)))
    return network


def padded_size(frame_format: FrameFormat, multiple: int) -> tuple[int, int]:
    return frame_format.height + -frame_format.height % multiple, frame_format.width + -frame_format.width % multiple
