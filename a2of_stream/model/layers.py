"""Building blocks of the networks. Flows are (x, y) in full-resolution pixels at every scale."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

FLOW_UNIT_PX = 16.0  # the scale of a flow that is a network's input
LEAK = 0.1


def conv(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    kernel = 4 if stride == 2 else 3
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, 1), nn.LeakyReLU(LEAK))


def head(inputs: int, outputs: int, upscale: int = 1) -> nn.Module:
    """An output layer that starts at zero, so that an untrained block changes nothing."""
    layer = nn.Conv2d(inputs, outputs * upscale**2, 3, 1, 1)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return nn.Sequential(layer, nn.PixelShuffle(upscale)) if upscale > 1 else nn.Sequential(layer)


def pack(consumer: nn.Module, *maps: Tensor) -> Tensor:
    """Join maps in the precision of the layers that they feed. Flows and warps stay float32 outside."""
    dtype = next(consumer.parameters()).dtype
    return torch.cat([x.to(dtype) for x in maps], 1)


def luma(image: Tensor) -> Tensor:
    if image.shape[1] == 1:
        return image
    red, green, blue = image.split(1, 1)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def as_rgb(image: Tensor) -> Tensor:
    return image.expand(-1, 3, -1, -1)


def enlarge(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2.0, mode="bilinear")


def halve(x: Tensor) -> Tensor:
    return F.avg_pool2d(x, 2)


def pad_to_multiple(x: Tensor, multiple: int, mode: str) -> Tensor:
    below, right = -x.shape[2] % multiple, -x.shape[3] % multiple
    return F.pad(x, [0, right, 0, below], mode) if below or right else x


def warp(x: Tensor, flow: Tensor, stride: int = 1) -> Tensor:
    """Sample `x` where `flow` points. Always float32: half precision cannot address a large frame."""
    height, width = x.shape[2:]
    columns, rows = ((torch.arange(side, device=x.device) + 0.5) * (2 / side) - 1 for side in (width, height))
    centres = torch.stack([columns.expand(height, -1), rows[:, None].expand(-1, width)])
    per_px = torch.stack([flow.new_full((1, 1), 2 / side / stride) for side in (width, height)])
    grid = (flow * per_px + centres).permute(0, 2, 3, 1)
    return F.grid_sample(x.float().expand(len(flow), -1, -1, -1), grid, padding_mode="border", align_corners=False)


class Residual(nn.Module):
    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, 1, dilation, dilation)

    def forward(self, x: Tensor) -> Tensor:
        return F.leaky_relu(x + self.conv(x), LEAK)


class UNet(nn.Module):
    """Halves its input, visits one coarser level, and returns features at half the input's size."""

    def __init__(self, inputs: int, width: int, deep: int, depth: int, hint: int = 0) -> None:
        super().__init__()
        self.enter = conv(inputs, width, 2)
        self.down = conv(width, deep, 2)
        self.hint = nn.Conv2d(hint, deep, 1) if hint else None
        self.middle = nn.Sequential(*(Residual(deep) for _ in range(depth)))
        self.up = nn.Sequential(nn.Conv2d(deep, width * 4, 1), nn.PixelShuffle(2))
        self.leave = Residual(width)

    def forward(self, x: Tensor, hint: Tensor | None = None) -> Tensor:
        x = self.enter(x)
        low = self.down(x)
        if self.hint is not None:
            low = low + self.hint(hint)
        return self.leave(x + self.up(self.middle(low)))
