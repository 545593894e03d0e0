"""The one form in which every source of training data hands over its pairs."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

TARGETS = 3  # true frames in each pair


class Examples(NamedTuple):
    """Pairs with K true frames between their ends, packed small so that thousands fit in memory."""

    frames: Tensor  # uint8 (B, 2 + K, 3, H, W): both ends, then the true frames
    events: Tensor  # (B, 1 + K, 4, H, W): the pair's tensor, then those up to each true frame; times × 255
    tau: Tensor  # (B, K)
    flows: Tensor  # float16 (B, 1 + K, 4, H/2, W/2): 0→1 and 1→0, then τ→0 and τ→1 for each true frame
    rendered: Tensor  # bool (B,): the flows are known
    clean: Tensor  # bool (B,): the frames are free of noise, and the events were simulated

    @classmethod
    def pack(
        cls, frames: Tensor, events: Tensor, tau: Tensor, flows: Tensor | None = None, clean: bool = True
    ) -> "Examples":
        """From frames in [0, 1] and event tensors as `events.tensor` defines them."""
        counts, times = events.split(2, 2)
        events = torch.cat([counts.clamp(max=255), (times * 255).ceil()], 2)
        events = events.to(torch.uint8) if clean else events.half()  # resampled counts are not whole
        flags = (torch.full((len(tau),), flag, device=tau.device) for flag in (flows is not None, clean))
        flows = torch.zeros_like(events[..., ::2, ::2]) if flows is None else flows
        return cls((frames.clamp(0, 1) * 255).round().to(torch.uint8), events, tau, flows.half(), *flags)

    @classmethod
    def join(cls, parts: Sequence["Examples"]) -> "Examples":
        return cls(*(torch.cat(field) for field in zip(*parts)))

    def to(self, device: torch.device | str) -> "Examples":
        return Examples(*(field.to(device) for field in self))

    def each(self) -> list["Examples"]:
        return [Examples(*fields) for fields in zip(*(field.split(1) for field in self))]
