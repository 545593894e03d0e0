"""Compiles a formula for tensors into one for single float32 numbers, which a kernel's loop vectorises."""

import sys
from collections.abc import Callable
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
import torch

from a2of_stream.common.jit import kernel

_LN_2, _MANTISSA_BITS, _EXPONENT_BIAS = 0.6931472, np.uint32(23), np.uint32(127)
_SQRT_HALF_BITS = np.float32(0.5**0.5).view(np.int32)
# Rounding may differ a little, but a NaN must stay one: it is how a failed engine is noticed.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract", "arcp", "nsz"}, "error_model": "numpy"}


def per_pixel(formula: Any) -> Any:
    """It may call other such formulas, and the torch functions in `_SCALAR_FORMS`. Its constants become float32."""
    code, names = formula.__code__, formula.__globals__
    used = {name: _single(names[name]) for name in code.co_names if name in names}
    used["__name__"] = formula.__module__
    defaults = tuple(map(_single, formula.__defaults__ or ()))
    single = FunctionType(code.replace(co_consts=tuple(map(_single, code.co_consts))), used, argdefs=defaults)
    return _inlined(single)


def kernel_with(*formulas: ModuleType) -> Callable[[Callable[..., Any]], Any]:
    """For a kernel that calls the formulas of these modules."""
    return partial(kernel, also_from=[*formulas, sys.modules[__name__]], **_OPTIONS)


def _single(value: Any) -> Any:
    """Numba would widen all that touches a Python number to 64 bits."""
    if type(value) in (int, float):
        return np.float32(value)
    if callable(value) and value in _SCALAR_FORMS:
        value = _SCALAR_FORMS[value]
    return per_pixel(value) if isinstance(value, FunctionType) else value


def _clamp(x: float, low: float, high: float) -> float:
    x = low if x < low else x
    return high if x > high else x


def _relu(x: float) -> float:
    return 0.0 if x < 0.0 else x


def _exp(x: float) -> float:
    """A power of two, times a series for the rest. The C library's would be a call for each pixel."""
    x = _clamp(x, -80.0, 80.0)
    power = np.rint(x / _LN_2)
    rest = x - power * _LN_2
    series = 1.0 + rest * (1.0 + rest * (0.5 + rest * (1 / 6 + rest * (1 / 24 + rest * (1 / 120)))))
    return series * np.uint32((np.int32(power) + _EXPONENT_BIAS) << _MANTISSA_BITS).view(np.float32)


def _log(x: float) -> Any:
    """Of a positive number: its power of two, and a series for the rest."""
    bits = np.float32(x).view(np.int32)
    power = np.int32(np.int32(bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS)
    rest = np.int32(bits - (power << _MANTISSA_BITS)).view(np.float32)
    z = (rest - 1.0) / (rest + 1.0)
    return np.float32(power) * _LN_2 + z * (2.0 + z * z * (2 / 3 + z * z * 0.4))


def _log1p(x: float) -> float:
    return _log(x + 1.0)


def _sigmoid(x: float) -> float:
    return 1.0 / (1.0 + _exp(-x))


_inlined = partial(numba.njit, forceinline=True, **_OPTIONS)
_SCALAR_FORMS: dict[object, Callable[..., Any]] = {
    torch.clamp: _clamp,
    torch.relu: _relu,
    torch.sqrt: np.sqrt,
    torch.exp: _exp,
    torch.log: _log,
    torch.log1p: _log1p,
    torch.sigmoid: _sigmoid,
}
