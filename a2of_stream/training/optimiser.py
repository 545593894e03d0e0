"""Muon for the hidden kernels and Adam for the rest. On these networks it needs far fewer steps than Adam alone."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from a2of_stream.model.layers import Head


class Muon(torch.optim.Optimizer):
    """Orthogonalised momentum. `torch.optim.Muon` takes only matrices, not the kernels of convolutions."""

    def __init__(self, kernels: Iterable[nn.Parameter], lr: float = 1e-3) -> None:
        super().__init__(kernels, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for kernel in group["params"]:
                if kernel.grad is not None:
                    momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
                    update = _orthogonalise(kernel.grad.lerp(momentum.lerp_(kernel.grad, 0.05), 0.95).flatten(1))
                    size = 0.2 * max(update.shape) ** 0.5 * group["lr"]
                    kernel.mul_(1 - 0.03 * group["lr"]).sub_(update.reshape(kernel.shape), alpha=size)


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
