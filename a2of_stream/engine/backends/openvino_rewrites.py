"""Equal forms of the operations that OpenVINO runs slowly or inexactly on a CPU. They apply only while exporting."""

import copy
import math
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from a2of_stream.model.layers import UNet, sample, sampling_grid, warp

VECTOR_CHANNELS = 8  # its kernels work on blocks of this many channels, and pad smaller maps
VECTOR_LANES = 16


def _log1p(x: Tensor) -> Tensor:
    """Its logarithm is not vectorised. This Padé form is within 0.5% for counts up to 1,000."""
    root = (x + 1).sqrt().sqrt()
    return 24 * (root - 1) / (1 + root + 4 * root.sqrt())


def _along_rows(x: Tensor, kernel: Tensor, padding: int = 0) -> Tensor:
    """Convolves (B, R, W) with runs of pixels as the channels, which fills the vectors and moves nothing in memory."""
    batch, rows, _ = map(int, x.shape)
    runs = x.reshape(batch, rows, -1, int(kernel.shape[1])).permute(0, 3, 1, 2)
    return F.conv2d(runs, kernel, padding=(0, padding)).permute(0, 2, 3, 1).flatten(2)


def _interleaved(planes: Tensor) -> Tensor:
    """(B, 2, N) → (B, 1, 2N). A transposition would move one number at a time."""
    run = math.gcd(int(planes.shape[2]), VECTOR_LANES // 2)
    return _along_rows(planes, torch.eye(2 * run, dtype=planes.dtype).reshape(2 * run, run, 2, 1))


def _pixel_shuffle(x: Tensor, factor: int) -> Tensor:
    batch, channels, height, width = map(int, x.shape)
    if factor != 2 or channels >= 4 * VECTOR_CHANNELS:
        return F.pixel_shuffle(x, factor)
    rows = _interleaved(x.reshape(-1, 2, height * width)).reshape(-1, 2, height, 2 * width)
    return rows.transpose(1, 2).reshape(batch, channels // 4, 2 * height, 2 * width)


def _resize_rows(x: Tensor, factor: float) -> Tensor:
    batch, channels, height, width = map(int, x.shape)
    run = math.gcd(width, round(max(VECTOR_LANES / factor, 1)))
    resized, reach = round(run * factor), int(factor > 1)
    # Each tap is what the resizing makes of one pixel in a row of runs.
    pixels = np.eye(run * (1 + 2 * reach), dtype=np.float32)
    taps = cv2.resize(pixels, None, fx=factor, fy=1)[:, reach * resized :][:, :resized]
    kernel = torch.tensor(taps.reshape(-1, run, 1, resized).transpose(3, 1, 2, 0).copy())
    rows = _along_rows(x.reshape(1, -1, width), kernel, reach).reshape(batch, channels, height, -1)
    if not reach:
        return rows
    # The convolution saw zeros beyond the ends, where the resizing repeats the last pixel.
    seen = cv2.resize(np.pad(np.ones((1, width), np.float32), [(0, 0), (1, 1)]), None, fx=factor, fy=1)
    return rows * torch.tensor(1 / seen[:, round(factor) : -round(factor)])


def _resize_columns(x: Tensor, factor: float) -> Tensor:
    """With each whole row as the channels of one pixel."""
    batch, channels, height, width = map(int, x.shape)
    columns = x.reshape(-1, height, 1, width).permute(0, 3, 1, 2)
    columns = F.interpolate(columns, (round(height * factor), 1), mode="bilinear")
    return columns.permute(0, 2, 3, 1).reshape(batch, channels, -1, width)


def _interpolate(
    x: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest", **options: Any
) -> Tensor:
    """Its resizing puts the channels last, which is slow for few of them and then slows all that follows."""
    plain = mode == "bilinear" and isinstance(scale_factor, int | float) and not any(options.values())
    plain = plain and math.log2(scale_factor).is_integer() and x.shape[1] < VECTOR_LANES
    if not plain or any(int(side) * scale_factor % 1 for side in x.shape[2:]):
        return F.interpolate(x, size, scale_factor, mode, **options)
    if scale_factor == 1:
        return x
    first, second = (_resize_rows, _resize_columns) if scale_factor > 1 else (_resize_columns, _resize_rows)
    return second(first(x.float(), scale_factor), scale_factor).to(x.dtype)


def _avg_pool2d(x: Tensor, side: int, *others: Any, **options: Any) -> Tensor:
    uneven = not isinstance(side, int) or side & (side - 1) or x.shape[2] % side or x.shape[3] % side
    if uneven or others or options or x.shape[1] >= VECTOR_CHANNELS:
        return F.avg_pool2d(x, side, *others, **options)
    for _ in range(side.bit_length() - 1):
        x = _interpolate(x, scale_factor=0.5, mode="bilinear")
    return x


def _warp(x: Tensor, flow: Tensor, stride: int) -> Tensor:
    """A grid is made as two planes, which have to be interleaved."""
    batch, _, height, width = map(int, flow.shape)
    planes = sampling_grid(flow, stride).reshape(batch, 2, -1)
    return sample(x, _interleaved(planes).reshape(batch, height, width, 2))


def _split(x: Tensor, sizes: int | list[int], dim: int = 0) -> tuple[Tensor, ...]:
    """With a list of sizes it becomes one operation that copies nothing, and without it a slice for each part."""
    if isinstance(sizes, int):
        sizes = [min(sizes, x.shape[dim] - start) for start in range(0, x.shape[dim], sizes)]
    return x.split_with_sizes(sizes, dim)


_REWRITES: dict[object, Callable[..., Any]] = {
    Tensor.split: _split,
    Tensor.log1p: _log1p,
    torch.log1p: _log1p,
    F.pixel_shuffle: _pixel_shuffle,
    F.interpolate: _interpolate,
    F.avg_pool2d: _avg_pool2d,
    warp: _warp,
}


class CpuRewrites(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _REWRITES.get(func, func)(*args, **kwargs or {})


class _BlockShuffle(nn.Module):
    """A pixel shuffle that moves whole runs of channels, which lie together in OpenVINO's memory."""

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = map(int, x.shape)
        cells = x.reshape(batch, 2, 2, channels // 4, height, width).permute(0, 3, 4, 1, 5, 2)
        return cells.reshape(batch, channels // 4, 2 * height, 2 * width)


class ForOpenVino(nn.Module):
    def __init__(self, graph: nn.Module) -> None:
        super().__init__()
        self.inner = copy.deepcopy(graph)
        for block in self.inner.modules():
            if isinstance(block, UNet):
                for parameter in block.up.parameters():
                    parameter.data = parameter.data.unflatten(0, (-1, 4)).transpose(0, 1).flatten(0, 1).contiguous()
                block.up[1] = _BlockShuffle()
        self.eval()

    def forward(self, *inputs: Tensor) -> Any:
        with CpuRewrites():
            # Each output must be a tensor of its own, and the converter takes a clone for the same one.
            return tuple(x * 1 for x in self.inner(*inputs))
