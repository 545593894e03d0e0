"""Equal forms of the operations that TensorRT does not fuse with their neighbours. They apply only while exporting.

It ends a kernel at each GridSample, pooling and inner concatenation, and so writes maps of the frame's size to memory
only to read them back. Here a thin map is a list of planes until a convolution needs it whole, and what joins planes
in vain is dropped as dead code.
"""

import copy
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from a2of_stream.model.layers import UNet, warp

MOST_PLANES = 6  # in a thin map
CHANNEL_BLOCK = 8  # tensor cores take channels in blocks of this many
_ARITHMETIC = {"add", "sub", "__rsub__", "mul", "div", "__rdiv__", "neg", "abs", "square", "lerp", "clamp", "relu"}
_ELEMENTWISE = _ARITHMETIC | {"exp", "log", "log1p", "rsqrt", "sigmoid", "to", "float", "detach"}


def _is_thin(x: Any) -> bool:
    return isinstance(x, Tensor) and x.ndim == 4 and x.shape[1] <= MOST_PLANES


def _warp(planes: Sequence[Tensor], flow_x: Tensor, flow_y: Tensor, stride: int) -> list[Tensor]:
    """By four gathers, which unlike GridSample take float32 positions on float16 planes."""
    batch, _, height, width = planes[0].shape
    columns, rows = (torch.arange(side, dtype=torch.float32, device=flow_x.device) for side in (width, height))
    x = (flow_x / stride + columns).clamp(0, width - 1)
    y = (flow_y / stride + rows[:, None]).clamp(0, height - 1)
    left, top = x.floor().clamp(max=width - 2), y.floor().clamp(max=height - 2)
    corner = top.int() * width + left.int()
    if batch > 1:
        corner = corner + torch.arange(batch, dtype=torch.int32, device=x.device).view(-1, 1, 1, 1) * (height * width)
    neighbours = [(corner + step).flatten() for step in (0, 1, width, width + 1)]
    warped = []
    for plane in planes:
        right, down = (x - left).to(plane.dtype), (y - top).to(plane.dtype)
        a, b, c, d = (plane.flatten().index_select(0, index).view(corner.shape) for index in neighbours)
        upper, lower = a + right * (b - a), c + right * (d - c)
        warped.append(upper + down * (lower - upper))
    return warped


class TensorRtRewrites(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._known: dict[int, tuple[Tensor, list[Tensor]]] = {}  # by id; holding the map keeps that unique

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        tensors = [x for x in args if isinstance(x, Tensor) and x.ndim]
        if name in _ELEMENTWISE and tensors and all(map(_is_thin, tensors)):
            return self._joined(self._plane_by_plane(func, args, kwargs), *tensors)
        if func is torch.cat and args[1:] == (1,) and all(map(_is_thin, args[0])):
            return self._joined([plane for x in args[0] for plane in self._planes(x)], *args[0])
        if func is F.avg_pool2d and args[1:] == (2,) and not (kwargs or args[0].shape[2] % 2 or args[0].shape[3] % 2):
            batch, channels, height, width = args[0].shape
            return args[0].reshape(batch, channels, height // 2, 2, width // 2, 2).mean((3, 5))
        if args and _is_thin(x := args[0]):
            if func is warp and min(x.shape[2:]) > 1:
                flow_x, flow_y = self._planes(args[1])
                return self._joined(_warp(self._planes(x), flow_x, flow_y, args[2]), args[1])
            if func is F.pad and len(args[1]) == 4:
                return self._joined([func(plane, *args[1:], **kwargs) for plane in self._planes(x)], x)
            if name == "__getitem__" and isinstance(args[1], tuple) and args[1][0] is Ellipsis and len(args[1]) == 3:
                return self._joined([plane[args[1]] for plane in self._planes(x)], x)
            if name == "split" and kwargs.get("dim", args[-1]) == 1:
                ends = list(accumulate(part.shape[1] for part in func(*args, **kwargs)))
                return tuple(self._joined(self._planes(x)[start:end], x) for start, end in zip([0, *ends], ends))
            if name == "__getitem__" and _is_channel_slice(args[1]) and (planes := self._planes(x)[args[1][1]]):
                return self._joined(planes, x)
            if name == "expand" and args[2:] == (-1, -1, -1):
                return self._remember(func(*args), self._planes(x))  # the planes broadcast by themselves
        return func(*args, **kwargs)

    def _plane_by_plane(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
        columns = [self._planes(x) if _is_thin(x) else [x] for x in args]
        return [func(*(column[n % len(column)] for column in columns), **kwargs) for n in range(max(map(len, columns)))]

    def _planes(self, x: Tensor) -> list[Tensor]:
        if id(x) not in self._known:
            self._remember(x, list(x.split(1, 1)) if x.shape[1] > 1 else [x])
        return self._known[id(x)][1]

    def _joined(self, planes: list[Tensor], *operands: Tensor) -> Tensor:
        batch = max(len(x) for x in operands)
        whole = [x if len(x) == batch else x.expand(batch, -1, -1, -1) for x in planes]
        return self._remember(torch.cat(whole, 1) if len(whole) > 1 else whole[0], planes)

    def _remember(self, x: Tensor, planes: list[Tensor]) -> Tensor:
        self._known[id(x)] = x, planes
        return x


def _is_channel_slice(index: Any) -> bool:
    return isinstance(index, tuple) and [type(part) for part in index] == [slice, slice] and index[0] == slice(None)


class _Deconvolution(nn.Module):
    """A 1×1 convolution and a pixel shuffle in one. The bias differs by position, so it is a channel of ones."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        assert conv.bias is not None
        bias = F.pad(conv.bias.view(-1, 1, 1, 1), [0, 0, 0, 0, 0, CHANNEL_BLOCK - 1])
        kernel = torch.cat([conv.weight, bias], 1).transpose(0, 1)
        self.kernel = nn.Parameter(kernel.reshape(len(kernel), -1, 2, 2), requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        return F.conv_transpose2d(F.pad(x, [0, 0, 0, 0, 0, CHANNEL_BLOCK], value=1), self.kernel, stride=2)


class ForTensorRt(nn.Module):
    def __init__(self, graph: nn.Module) -> None:
        super().__init__()
        self.inner = copy.deepcopy(graph)
        for block in self.inner.modules():
            if isinstance(block, UNet) and isinstance(conv := block.up[0], nn.Conv2d):
                block.up = nn.Sequential(_Deconvolution(conv))
        self.eval()

    def forward(self, *inputs: Tensor) -> Any:
        with TensorRtRewrites():
            return self.inner(*inputs)
