"""Building blocks of the networks. Flows are (x, y) in full-resolution pixels at every scale."""

import torch
import torch.nn.functional as F
from torch import Tensor, log, nn
from torch.overrides import handle_torch_function, has_torch_function

DARK = 0.04  # keeps the log of black finite
LEAK = 0.1
RED_LUMA, GREEN_LUMA, BLUE_LUMA = 0.299, 0.587, 0.114
LEVEL_GAIN = 4  # brings intensities to the range that a convolution expects
ERROR_GAIN = 8  # and their differences
DETAIL_GAIN = 0.1


class _Conv(nn.Conv2d):
    """Its first inputs may be colour images. Given them in grey, it adds up their kernels rather than copy them."""

    def forward(self, x: Tensor) -> Tensor:
        kernel, colours = self.weight, (self.in_channels - int(x.shape[1])) // 2 * 3
        if colours:
            kernel = torch.cat([kernel[:, :colours].unflatten(1, (-1, 3)).sum(2), kernel[:, colours:]], 1)
        return self._conv_forward(x, kernel, self.bias)


def conv(inputs: int, outputs: int, stride: int = 1, reach: int = 1) -> nn.Module:
    """Each output sees its own cell of the input, and `reach` pixels around it."""
    return nn.Sequential(_Conv(inputs, outputs, stride + 2 * reach, stride, reach), nn.LeakyReLU(LEAK))


class Head(nn.Sequential):
    """An output layer that starts at zero, so that an untrained block changes nothing."""

    def __init__(self, inputs: int, outputs: int, upscale: int = 1, kernel: int = 3) -> None:
        layer = nn.Conv2d(inputs, outputs * upscale**2, kernel, 1, kernel // 2)
        for parameter in layer.parameters():
            nn.init.zeros_(parameter)
        super().__init__(layer)
        if upscale > 1:
            self.append(nn.PixelShuffle(upscale))


def join(*maps: Tensor) -> Tensor:
    """Along the channels. A map with a batch of 1 serves the whole batch."""
    batch = max(len(x) for x in maps)
    return torch.cat([x if len(x) == batch else x.expand(batch, -1, -1, -1) for x in maps], 1)


def pack(consumer: nn.Module, *maps: Tensor) -> Tensor:
    """Join maps in the precision of the layers that they feed. Flows stay float32 outside."""
    device = "cuda" if maps[0].is_cuda else "cpu"
    if torch.is_autocast_enabled(device):
        packed = join(*(x.to(torch.get_autocast_dtype(device)) for x in maps))
        return packed.contiguous(memory_format=torch.channels_last)
    return join(*(x.to(next(consumer.parameters()).dtype) for x in maps))


def luma(image: Tensor) -> Tensor:
    if image.shape[1] == 1:
        return image
    return luma_of(*image.split(1, 1))


def luma_of(red: Tensor, green: Tensor, blue: Tensor) -> Tensor:
    return RED_LUMA * red + GREEN_LUMA * green + BLUE_LUMA * blue


def centred(intensity: Tensor) -> Tensor:
    return intensity * LEVEL_GAIN - LEVEL_GAIN / 2


def log_error(mismatch: Tensor, learned: Tensor) -> Tensor:
    """The error to expect in a frame: a first guess from how far its sources disagree, and a learned factor."""
    return log(mismatch * 0.25 + 0.008) + learned * 2.0


def as_rgb(image: Tensor) -> Tensor:
    return image.expand(-1, 3, -1, -1)


def enlarge(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2.0, mode="bilinear")


def halve(x: Tensor) -> Tensor:
    return F.avg_pool2d(x, 2)


def resize(x: Tensor, factor: float) -> Tensor:
    if factor < 1:
        return F.avg_pool2d(x, round(1 / factor))
    return F.interpolate(x, scale_factor=float(factor), mode="bilinear") if factor > 1 else x


def box(x: Tensor, side: int) -> Tensor:
    """The mean of a square around each cell, with zeros beyond the border."""
    if x.requires_grad:  # CUDA's gradient is wrong if it pads channels-last input itself (pytorch/pytorch#188344)
        return F.avg_pool2d(F.pad(x, [side // 2] * 4), side, 1)
    return F.avg_pool2d(x, side, 1, side // 2)


def laplacian(x: Tensor) -> Tensor:
    padded = F.pad(x, [1] * 4, "replicate")
    up, down, left, right = padded[..., :-2, 1:-1], padded[..., 2:, 1:-1], padded[..., 1:-1, :-2], padded[..., 1:-1, 2:]
    return less_neighbours(x, up, down, left, right)


def less_neighbours(centre: Tensor, up: Tensor, down: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return centre - (up + down + left + right) / 4.0


def pad_to_multiple(x: Tensor, multiple: int, mode: str) -> Tensor:
    below, right = -x.shape[2] % multiple, -x.shape[3] % multiple
    return F.pad(x, [0, right, 0, below], mode) if below or right else x


def sampling_grid(flow: Tensor, stride: int) -> Tensor:
    """Where `flow` points, as (B, 2, H, W) from −1 to 1. It is float32: half precision cannot address a large frame."""
    height, width = flow.shape[2:]
    columns, rows = ((torch.arange(side, device=flow.device) + 0.5) * (2 / side) - 1 for side in (width, height))
    centres = torch.stack([columns.expand(height, -1), rows[:, None].expand(-1, width)])
    per_px = torch.stack([flow.new_full((1, 1), 2 / side / stride) for side in (width, height)])
    return flow * per_px + centres


def sample(x: Tensor, grid: Tensor) -> Tensor:
    """Bilinear, at a `grid` of (B, H, W, 2), repeating the border."""
    maps = x.float().expand(len(grid), -1, -1, -1)
    return F.grid_sample(maps, grid, padding_mode="border", align_corners=False).to(x.dtype)


def warp(x: Tensor, flow: Tensor, stride: int = 1) -> Tensor:
    """Backward warping: out(p) = x(p + flow(p) / stride). An `x` with a batch of 1 serves every flow."""
    if has_torch_function((x, flow)):  # so that a back end can put its own form in place of this one
        return handle_torch_function(warp, (x, flow), x, flow, stride)
    return sample(x, sampling_grid(flow, stride).permute(0, 2, 3, 1))


def warp_each(x: Tensor, flows: Tensor, stride: int) -> Tensor:
    """One map (B, 1, H, W) warped by each of K flows (B, 2K, H, W)."""
    return torch.cat([warp(x, flow, stride) for flow in flows.split(2, 1)], 1)


class Residual(nn.Module):
    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, 1, dilation, dilation)

    def forward(self, x: Tensor) -> Tensor:
        return F.leaky_relu(x + self.conv(x), LEAK)


class UNet(nn.Module):
    """Halves its input, visits one coarser level, and returns features at half the input's size."""

    def __init__(
        self, inputs: int, width: int, deep: int, depth: int, hint: int = 0, side: int = 0, down_reach: int = 1
    ) -> None:
        super().__init__()
        self.enter = conv(inputs, width, 2)
        self.side = nn.Conv2d(side, width, 1) if side else None
        self.down = conv(width, deep, 2, down_reach)
        self.hint = nn.Conv2d(hint, deep, 1) if hint else None
        self.middle = nn.Sequential(*(Residual(deep) for _ in range(depth)))
        self.up = nn.Sequential(nn.Conv2d(deep, width * 4, 1), nn.PixelShuffle(2))
        self.leave = Residual(width)

    def forward(self, x: Tensor, hint: Tensor | None = None, side: Tensor | None = None) -> Tensor:
        """`side` is an input of half the size of `x`, and `hint` one of a quarter."""
        x = self.enter(x)
        if self.side is not None:
            x = x + self.side(side)
        low = self.down(x)
        if self.hint is not None:
            low = low + self.hint(hint)
        return self.leave(x + self.up(self.middle(low)))
