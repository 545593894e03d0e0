"""What every interpolation network offers to the engines."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import Tensor, nn


class Network(nn.Module, ABC):
    """Frames are (B, 1 or 3, H, W) in [0, 1], and event tensors (B, 4, H, W), as `events.tensor` defines them."""

    size_multiple: int  # of H and W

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
