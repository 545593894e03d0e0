"""Numba kernels that release the GIL, and whose cache on disk can only ever save time."""

import inspect
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
from numba.core.caching import FunctionCache


class _OptionalCache(FunctionCache):
    def __init__(self, function: Callable[..., Any], also_from: Sequence[ModuleType]) -> None:
        super().__init__(function)
        self._sources = [Path(inspect.getfile(module)) for module in also_from]

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(signature, codegen), *(zlib.crc32(path.read_bytes()) for path in self._sources)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a file that was cut short fails in many ways
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # a full disk, or a damaged index that cannot be replaced
            super().save_overload(signature, compiled)


def kernel(function: Callable[..., Any], also_from: Sequence[ModuleType] = (), **options: Any) -> Any:
    """Numba watches only the function's own file for changes. `also_from` are others whose code it takes in."""
    dispatcher = numba.njit(nogil=True, **options)(function)
    with suppress(RuntimeError):  # neither the package's folder nor the user's cache can be written
        dispatcher._cache = _OptionalCache(function, also_from)
    return dispatcher


def bounds_checked_kernel(function: Callable[..., Any]) -> Any:
    """For indices that come from a file."""
    return kernel(function, boundscheck=True)
