"""Random numbers for a batch, from a generator of its own so that a run can be repeated."""

import functools
import math

import torch
from torch import Tensor


@functools.lru_cache(8)
def _long_draw(count: int) -> Tensor:
    return torch.randn(2 * count, generator=torch.Generator().manual_seed(count))


class Chance:
    """Every draw has the shape (batch, *shape)."""

    def __init__(self, batch: int, seed: int, device: torch.device | str = "cpu") -> None:
        self.batch, self.device = batch, device
        self.generator = torch.Generator(device).manual_seed(seed)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(self.batch, *shape, device=self.device).uniform_(low, high, generator=self.generator)

    def spread(self, low: float, high: float, *shape: int) -> Tensor:
        """Uniform in the logarithm."""
        return self.uniform(math.log(low), math.log(high), *shape).exp()

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(self.batch, *shape, device=self.device, generator=self.generator)

    def noise(self, *shape: int) -> Tensor:
        """As `normal`, for large maps. A CPU draws slowly, so there they are windows of one long draw."""
        if self.generator.device.type != "cpu":
            return self.normal(*shape)
        count = self.batch * math.prod(shape)
        start = int(torch.randint(count, (), generator=self.generator))
        return _long_draw(count)[start : start + count].view(self.batch, *shape)

    def flag(self, probability: float, *shape: int) -> Tensor:
        return (self.uniform(0, 1, *shape) < probability).float()
