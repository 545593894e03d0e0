"""One step of training: the gradients, their mean over the processes, and the update of the weights."""

from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from a2of_stream.common.cuda import GraphPool, Launch
from a2of_stream.model.network import A2OF
from a2of_stream.model.realtime import RealtimeA2OF
from a2of_stream.training.augment import Batch
from a2of_stream.training.objective import Objective
from a2of_stream.training.optimiser import Muon, make_optimisers
from a2of_stream.training.recipe import Stage
from a2of_stream.training.start_flows import with_start_flows

MOST_GRADIENT_NORM = 1.0


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    if name != "auto":
        return getattr(torch, name)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


class Learner:
    """Trains `network` in place through one stage, together with the other processes of a torchrun.

    Every batch must have the same shape: on a GPU the gradients are one CUDA graph, and Muon's update another.
    """

    def __init__(
        self, network: A2OF, stage: Stage, precision: str = "auto", compile: bool = False, features: Path | None = None
    ) -> None:
        device = next(network.parameters()).device
        network.to(memory_format=torch.channels_last).requires_grad_(False)
        self.trained = network.flow if network.flow is not None and not stage.losses.needs_frames() else network
        self.trained.requires_grad_(True)
        self.stage, dtype = stage, choose_precision(precision, device)
        self.objective = Objective(network, stage.losses, dtype, features).to(device)
        if compile:
            self.objective.compile(dynamic=False)
        self.optimisers = make_optimisers(self.trained, stage.optimiser)
        self.scaler = torch.GradScaler(device.type, enabled=dtype == torch.float16)
        self._pool = GraphPool() if device.type == "cuda" else None
        self._graph: tuple[Batch, Launch] | None = None  # and the batch that it reads
        self._uncaptured = [x for x, _ in self.optimisers if isinstance(x, Muon)]
        self._terms: dict[str, Tensor] = {}

    def gradients(self, batch: Batch) -> dict[str, Tensor]:
        """Sets each weight's `grad`, times the scaler's scale. The next call overwrites the terms that it returns."""
        if self._pool is None:
            self._backward(batch)
            return self._terms
        if self._graph is None:
            fixed = Batch(*(x.clone() for x in batch))
            self._graph = fixed, self._pool.capture(lambda: self._backward(fixed))
        fixed, launch = self._graph
        for target, source in zip(fixed, batch):
            target.copy_(source)
        launch()
        return self._terms

    def step(self, batch: Batch, step: int, elapsed_s: float = 0.0) -> dict[str, Tensor]:
        if self.stage.dis_share and isinstance(self.trained, RealtimeA2OF):
            batch = with_start_flows(batch, self.stage.dis_share)
        terms = self.gradients(batch)
        if dist.is_initialized():
            _average_over_processes([x.grad for x in self.trained.parameters() if x.grad is not None])
        for optimiser, _ in self.optimisers:
            self.scaler.unscale_(optimiser)
        if nn.utils.clip_grad_norm_(self.trained.parameters(), MOST_GRADIENT_NORM).isfinite():
            for optimiser, share in self.optimisers:
                optimiser.param_groups[0]["lr"] = self.stage.rate * share * self.stage.rate_factor(step, elapsed_s)
                optimiser.step()
            while self._pool and self._uncaptured:
                self._uncaptured.pop().capture(self._pool)
        self.scaler.update()
        return terms

    def state(self) -> dict[str, Any]:
        return {"optimisers": [x.state_dict() for x, _ in self.optimisers], "scaler": self.scaler.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        for (optimiser, _), stored in zip(self.optimisers, state["optimisers"], strict=True):
            # A checkpoint may lack `weights.OPTIONAL_HEADS`. They come last, and start with no state.
            stored["param_groups"][0]["params"] = optimiser.state_dict()["param_groups"][0]["params"]
            optimiser.load_state_dict(stored)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def _backward(self, batch: Batch) -> None:
        self.trained.zero_grad()
        terms = self.objective(batch)
        self.scaler.scale(torch.stack(list(terms.values())).sum()).backward()
        self._terms = {name: term.detach() for name, term in terms.items()}


def _average_over_processes(gradients: list[Tensor]) -> None:
    """In one message. DistributedDataParallel would do it inside the backward pass, which could then not be a graph."""
    flat = torch.cat([x.flatten() for x in gradients]) / dist.get_world_size()
    dist.all_reduce(flat)
    means = flat.split([x.numel() for x in gradients])
    torch._foreach_copy_(gradients, [mean.view(x.shape) for mean, x in zip(means, gradients)])
