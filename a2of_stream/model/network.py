"""What every network offers to the engines."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from a2of_stream.model.architecture import Architecture
from a2of_stream.model.pwc import Level, PwcNet


class Network(nn.Module, ABC):
    """Frames are (B, 1 or 3, H, W) in [0, 1], and event tensors (B, 4, H, W), as `events.tensor` defines them."""

    size_multiple: int  # of H and W
    predicts = False  # if so, its frames lie after the pair: `predictor` says what `before` and `tau` then mean

    @abstractmethod
    def pair(self, i0: Tensor, i1: Tensor, whole: Tensor) -> tuple[Tensor, ...]:
        """The context: all that the frames of one pair have in common."""

    @abstractmethod
    def between(
        self, context: Sequence[Tensor], whole: Tensor, before: Tensor, tau: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """The unclamped frames at `tau` (B, 1, 1, 1), and after each stage their flows to frame 0 and to frame 1.

        `before` holds the events up to each `tau`. The context and `whole` have a batch of B, or of 1 for all.
        """


class Estimate(NamedTuple):
    """All that the losses look at. The pairs of images come from frame 0 and from frame 1."""

    frame: Tensor
    flows: list[Tensor]
    pair_flow: Tensor  # 0→1 and 1→0
    warped: tuple[Tensor, Tensor]
    refined: tuple[Tensor, Tensor]
    log_error: Tensor  # (B, 1, H/2, W/2): the logarithm of the error that it expects, where 1 is black to white


class A2OF(Network):
    """A network of our own, which can be trained, saved and loaded."""

    flow: PwcNet | None

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture

    @abstractmethod
    def pair_with_levels(self, i0: Tensor, i1: Tensor, whole: Tensor) -> tuple[tuple[Tensor, ...], list[Level]]:
        """The context, and the PWC-Net flows that went into it."""

    @abstractmethod
    def estimate(self, context: Sequence[Tensor], whole: Tensor, before: Tensor, tau: Tensor) -> Estimate: ...

    def pair(self, i0: Tensor, i1: Tensor, whole: Tensor) -> tuple[Tensor, ...]:
        return self.pair_with_levels(i0, i1, whole)[0]

    def between(
        self, context: Sequence[Tensor], whole: Tensor, before: Tensor, tau: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        estimate = self.estimate(context, whole, before, tau)
        return estimate.frame, estimate.flows
