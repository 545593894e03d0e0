"""One step's work: a network and its weighted losses, in mixed precision, and the update of its weights."""

from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from a2of_stream.model.network import A2OF
from a2of_stream.training import losses
from a2of_stream.training.augment import Batch
from a2of_stream.training.optimiser import make_optimisers
from a2of_stream.training.perceptual import Perceptual
from a2of_stream.training.recipe import LossWeights, Stage


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    if name != "auto":
        return getattr(torch, name)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


class Objective(nn.Module):
    def __init__(self, network: A2OF, weights: LossWeights, precision: torch.dtype, features: Path | None) -> None:
        super().__init__()
        self.network, self.precision = network, precision
        self.weights = {name: weight for name, weight in weights if weight}
        self.needs_frames = weights.needs_frames()
        self.perceptual = Perceptual(features) if weights.perceptual else None

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Each loss that has a weight, times that weight."""
        i0, i1, truth, whole, before, tau = batch[:6]
        terms = {}
        with torch.autocast(tau.device.type, self.precision, enabled=self.precision != torch.float32):
            if self.needs_frames:
                context, levels = self.network.pair_with_levels(i0, i1, whole)
                estimate = self.network.estimate(context, whole, before, tau)
            elif self.network.flow is not None:
                levels = self.network.flow(i0, i1, whole)
            if self.perceptual is not None:
                terms["perceptual"] = self.perceptual(estimate.frame, truth)
        if "consistency" in self.weights:
            first = losses.motion_consistency(i0, estimate.refined[0], before[:, :2])
            second = losses.motion_consistency(estimate.refined[1], i1, whole[:, :2] - before[:, :2])
            terms["consistency"] = first + second
        if "reconstruction" in self.weights:
            terms["reconstruction"] = losses.reconstruction(estimate.frame, truth)
        if "warping" in self.weights:
            terms["warping"] = losses.warping(estimate, i0, i1, truth)
        if "smoothness" in self.weights:
            terms["smoothness"] = losses.smoothness(estimate.pair_flow, i0.shape[2] // estimate.pair_flow.shape[2])
        if "log_error" in self.weights:
            terms["log_error"] = losses.log_error(estimate.frame, truth)
        if "tau_flow" in self.weights:
            terms["tau_flow"] = losses.tau_flow(estimate.flows, batch.tau_flow, batch.rendered)
        if "pair_flow" in self.weights:
            terms["pair_flow"] = losses.pair_flow(levels, batch.pair_flow, batch.rendered)
        return {name: term * self.weights[name] for name, term in terms.items()}


class Learner:
    """Trains `network` in place through one stage, together with the other processes of a torchrun."""

    def __init__(
        self, network: A2OF, stage: Stage, precision: str = "auto", compile: bool = False, features: Path | None = None
    ) -> None:
        device = next(network.parameters()).device
        network.to(memory_format=torch.channels_last).requires_grad_(False)  # type: ignore[call-overload]
        self.trained = network.flow if network.flow is not None and not stage.losses.needs_frames() else network
        self.trained.requires_grad_(True)
        self.stage, dtype = stage, choose_precision(precision, device)
        self.objective: nn.Module = Objective(network, stage.losses, dtype, features).to(device)
        if compile:
            self.objective.compile(dynamic=False)
        if dist.is_initialized():
            self.objective = DistributedDataParallel(self.objective, find_unused_parameters=True)
        self.optimisers = make_optimisers(self.trained, stage.optimiser)
        self.scaler = torch.GradScaler(device.type, enabled=dtype == torch.float16)

    def step(self, batch: Batch, step: int) -> dict[str, Tensor]:
        terms = self.objective(batch)
        self.trained.zero_grad()
        self.scaler.scale(torch.stack(list(terms.values())).sum()).backward()
        for optimiser, _ in self.optimisers:
            self.scaler.unscale_(optimiser)
        if nn.utils.clip_grad_norm_(self.trained.parameters(), 1.0).isfinite():
            for optimiser, share in self.optimisers:
                optimiser.param_groups[0]["lr"] = self.stage.rate * share * self.stage.rate_factor(step)
                optimiser.step()
        self.scaler.update()
        return {name: term.detach() for name, term in terms.items()}

    def state(self) -> dict[str, Any]:
        return {"optimisers": [x.state_dict() for x, _ in self.optimisers], "scaler": self.scaler.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        for (optimiser, _), stored in zip(self.optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(stored)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
