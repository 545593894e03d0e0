"""A network and its weighted losses, in mixed precision."""

from pathlib import Path

import torch
from torch import Tensor, nn

from a2of_stream.model.network import A2OF
from a2of_stream.model.realtime import RealtimeA2OF
from a2of_stream.training import losses
from a2of_stream.training.augment import Batch
from a2of_stream.training.perceptual import Perceptual
from a2of_stream.training.recipe import LossWeights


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
                if len(batch.start_flows) and isinstance(self.network, RealtimeA2OF):
                    flows, levels = self.network.start_flows(i0, i1, whole)
                    flows = torch.where(batch.start_flows.isnan(), flows, batch.start_flows)
                    context = self.network.context(i0, i1, whole, flows)
                else:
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
        if "confidence" in self.weights:
            terms["confidence"] = losses.confidence(estimate, truth)
        if "tau_flow" in self.weights:
            terms["tau_flow"] = losses.tau_flow(estimate.flows, batch.tau_flow, batch.rendered)
        if "pair_flow" in self.weights:
            terms["pair_flow"] = losses.pair_flow(levels, batch.pair_flow, batch.rendered)
        return {name: term * self.weights[name] for name, term in terms.items()}
