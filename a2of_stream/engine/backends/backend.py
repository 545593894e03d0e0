"""What a runtime must offer to run the two graphs."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor, nn

from a2of_stream.common.cuda import Launch, why_no_gpu
from a2of_stream.engine.settings import EngineSettings
from a2of_stream.errors import EngineError


class Program(ABC):
    """One compiled graph with fixed shapes."""

    outputs: Sequence[Tensor]  # valid once it has been bound; each launch overwrites them
    threads = 1  # of the CPU that a launch takes

    @abstractmethod
    def bind(self, inputs: Sequence[Tensor]) -> Launch:
        """The launch reads `inputs` where they lie. On a GPU it only queues work on the current stream."""

    def twice(self) -> "Program | None":
        """A batch of two from this graph for one, if running it twice side by side is faster."""
        return None


class Backend(ABC):
    """Creating one raises `EngineError` if this machine cannot even build for it."""

    name: str
    device = "cpu"
    precisions: Sequence[str]  # the fastest first
    version: str
    hardware: str  # what its engines are specific to
    cannot_run: str | None = None  # why, on a machine that can only build
    level_dtype = torch.uint8  # in which the graph returns frames

    def __init__(self, settings: EngineSettings) -> None:
        self.settings = settings

    def build(self, graph: nn.Module, inputs: Sequence[Tensor], stem: Path) -> None:  # noqa: B027 (optional)
        """Write what `load` needs to files named `stem` and a suffix."""

    @abstractmethod
    def load(self, graph: nn.Module, stem: Path) -> Program: ...

    def divided(self, most: int) -> "tuple[int, Backend]":
        """Into how many equal shares of its hardware, up to `most`, it is best divided, and a back end for one."""
        return 1, self


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise EngineError(f"{error}; install it with: pip install 'a2of-stream[{extra}]'") from error


def gpu_name() -> str:
    if reason := why_no_gpu():
        raise EngineError(reason)
    return torch.cuda.get_device_name()
