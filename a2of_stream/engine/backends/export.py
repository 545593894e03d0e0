"""A graph traced with fixed shapes, for the runtimes that compile it."""

from collections.abc import Sequence

import torch
from numba.core.compiler_lock import global_compiler_lock
from torch import Tensor, nn


def export(graph: nn.Module, inputs: Sequence[Tensor]) -> torch.export.ExportedProgram:
    # Meanwhile torch replaces `min` and `max` for every thread, and Numba could not compile a kernel that uses them.
    with global_compiler_lock:
        return torch.export.export(graph, tuple(inputs), strict=False)  # a strict export may pass over rewrites
