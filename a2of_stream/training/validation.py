"""Scores and pictures on pairs that are not trained on."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from a2of_stream.evaluation.metrics import psnr_db
from a2of_stream.model.layers import resize
from a2of_stream.model.network import A2OF
from a2of_stream.training.augment import degrade, unpack
from a2of_stream.training.examples import TARGETS, Examples
from a2of_stream.training.prediction import as_prediction

PICTURES = 6


class Validation(NamedTuple):
    scores: dict[str, float]
    picture: Tensor  # (3, H, W). Columns are pairs; rows are the baseline, ours, the true frame and our error × 4


def _psnr_db(frame: Tensor, truth: Tensor) -> float:
    return psnr_db(*((x.clamp(0, 1) * 255).round().byte().flatten(0, 2).cpu().numpy() for x in (frame, truth)))


def _end_point_error_px(flow: Tensor, truth: Tensor) -> float:
    return (resize(flow, truth.shape[2] / flow.shape[2]) - truth).unflatten(1, (2, 2)).norm(dim=2).mean().item()


@torch.no_grad()
def validate(network: A2OF, examples: Sequence[Examples], every_target: bool = False) -> Validation:
    """Rendered scenes get the flaws of real cameras, the same ones every time."""
    device, rows, columns = next(network.parameters()).device, [], list[Tensor]()
    baseline = "hold" if network.predicts else "blend"
    for n, example in enumerate(x for x in examples for _ in range(TARGETS if every_target else 1)):
        example, rendered = example.to(device), bool(example.rendered)
        batch = unpack(as_prediction(example, n)) if network.predicts else unpack(example, n % TARGETS)
        i0, i1, truth, whole, before, tau = (batch := degrade(batch, n) if example.clean else batch)[:6]
        estimate = network.estimate(network.pair(i0, i1, whole), whole, before, tau)
        frame, simple = estimate.frame.clamp(0, 1), i1 if network.predicts else torch.lerp(i0, i1, tau)
        rows.append({"psnr_db": _psnr_db(frame, truth), f"{baseline}_psnr_db": _psnr_db(simple, truth)})
        if rendered:
            rows[-1]["pair_flow_error_px"] = _end_point_error_px(estimate.pair_flow, batch.pair_flow)
            rows[-1]["tau_flow_error_px"] = _end_point_error_px(estimate.flows[-1], batch.tau_flow)
        if n < PICTURES:
            columns.append(torch.cat([simple, frame, truth, ((frame - truth).abs() * 4).clamp(max=1)], 2)[0].cpu())
    return Validation({name: sum(row[name] for row in rows) / len(rows) for name in rows[0]}, torch.cat(columns, 2))
