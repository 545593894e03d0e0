"""Muon for the hidden kernels and Adam for the rest. On these networks it needs far fewer steps than Adam alone."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from a2of_stream.common.cuda import GraphPool, Launch
from a2of_stream.model.layers import Head

MOMENTUM = 0.95
WEIGHT_DECAY = 0.03
UPDATE_RMS = 0.2  # as Adam's, so that the two take like rates


class Muon(torch.optim.Optimizer):
    """Orthogonalised momentum. `torch.optim.Muon` takes only matrices, not the kernels of convolutions."""

    def __init__(self, kernels: Iterable[nn.Parameter], lr: float = 1e-3) -> None:
        super().__init__(kernels, {"lr": lr})
        self._rate = self.param_groups[0]["params"][0].new_zeros(())  # a tensor, so that a graph can follow it
        self._launch: Launch = self._update

    def step(self) -> None:  # type: ignore[override]
        self._rate.fill_(self.param_groups[0]["lr"])
        self._launch()

    def capture(self, pool: GraphPool) -> None:
        """After a first step, if the gradients stay where they are."""
        self._launch = pool.capture(self._update, warm_up=lambda: None)

    @torch.no_grad()
    def _update(self) -> None:
        decay = 1 - WEIGHT_DECAY * self._rate
        for kernel in self.param_groups[0]["params"]:
            if kernel.grad is None:
                continue
            if "momentum" not in self.state[kernel]:
                self.state[kernel]["momentum"] = torch.zeros_like(kernel)
            momentum = self.state[kernel]["momentum"].lerp_(kernel.grad, 1 - MOMENTUM)
            update = _orthogonalise(kernel.grad.lerp(momentum, MOMENTUM).flatten(1))
            size = UPDATE_RMS * max(update.shape) ** 0.5
            kernel.mul_(decay).addcmul_(update.reshape(kernel.shape), self._rate, value=-size)


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Five Newton–Schulz steps, which bring every singular value near to 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        square = x @ x.T
        x = torch.addmm(x, torch.addmm(square, square, square, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def make_optimisers(module: nn.Module, kind: str) -> list[tuple[torch.optim.Optimizer, float]]:
    """Each with its share of the stage's rate."""
    weights = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
    if kind == "adam":
        return [(torch.optim.Adam(weights.values(), fused=True), 1.0)]
    heads = {f"{name}.0.weight" for name, part in module.named_modules() if isinstance(part, Head)}
    hidden = {name: weight for name, weight in weights.items() if weight.ndim == 4 and name not in heads}
    rest = [weight for name, weight in weights.items() if name not in hidden]
    return [(Muon(hidden.values()), 1.0), (torch.optim.Adam(rest, betas=(0.9, 0.99), fused=True), 0.4)]
