"""Equal forms of the operations that OpenVINO runs slowly or inexactly on a CPU. They apply only while exporting."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

VECTOR_CHANNELS = 8  # its kernels work on blocks of this many channels, and pad smaller maps


def _log1p(x: Tensor) -> Tensor:
    """Its logarithm is not vectorised. This Padé form is within 0.5% for counts up to 1,000."""
    root = (x + 1).sqrt().sqrt()
    return 24 * (root - 1) / (1 + root + 4 * root.sqrt())


def _pixel_shuffle(x: Tensor, factor: int) -> Tensor:
    batch, channels, height, width = x.shape
    if factor != 2 or channels >= 4 * VECTOR_CHANNELS:
        return F.pixel_shuffle(x, factor)
    cells = x.permute(0, 2, 3, 1).reshape(batch * height, width, channels // 4, 2, 2)
    return cells.permute(2, 0, 3, 1, 4).reshape(channels // 4, batch, 2 * height, 2 * width).transpose(0, 1)


def _interpolate(
    x: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest", **options: Any
) -> Tensor:
    """Its resizing puts the channels last, which then slows all that follows. Its sampling leaves them first."""
    plain = mode == "bilinear" and isinstance(scale_factor, int | float) and not any(options.values())
    if not plain or x.shape[1] >= 2 * VECTOR_CHANNELS or any(int(side) * scale_factor % 1 for side in x.shape[2:]):
        return F.interpolate(x, size, scale_factor, mode, **options)
    if scale_factor == 1:
        return x
    height, width = (int(int(side) * scale_factor) for side in x.shape[2:])
    centres = np.meshgrid(*((np.arange(side) + 0.5) * (2 / side) - 1 for side in (width, height)))
    grid = torch.from_numpy(np.stack(centres, -1).astype(np.float32)).expand(int(x.shape[0]), -1, -1, -1)
    return F.grid_sample(x.float(), grid, padding_mode="border", align_corners=False).to(x.dtype)


def _avg_pool2d(x: Tensor, side: int, *others: Any, **options: Any) -> Tensor:
    uneven = not isinstance(side, int) or side & (side - 1) or x.shape[2] % side or x.shape[3] % side
    if uneven or others or options or x.shape[1] >= VECTOR_CHANNELS:
        return F.avg_pool2d(x, side, *others, **options)
    for _ in range(side.bit_length() - 1):
        x = _interpolate(x, scale_factor=0.5, mode="bilinear")
    return x


_REWRITES: dict[object, Callable[..., Tensor]] = {
    Tensor.log1p: _log1p,
    F.pixel_shuffle: _pixel_shuffle,
    F.interpolate: _interpolate,
    F.avg_pool2d: _avg_pool2d,
}


class CpuRewrites(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _REWRITES.get(func, func)(*args, **kwargs or {})
