"""Events a second into the ring and its tensors, at factor 8."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch

from a2of_stream.events.ring import EventRing
from a2of_stream.packets import FrameFormat
from a2of_stream.pipeline.schedule import ByFactor
from tools.benchmark.workload import INTERVAL_US, Workload, seconds_each


def measure(formats: Sequence[FrameFormat], seconds: float, devices: Sequence[str] = ()) -> Iterator[dict[str, Any]]:
    for device in devices or (["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]):
        for frame_format in formats:
            workload, tensors = Workload(frame_format, "dense"), torch.zeros(8, 4, *frame_format[:2], device=device)
            pair = partial(_pair, EventRing(device), workload, tensors)
            pair()
            pair_s = seconds_each(pair, seconds, getattr(torch, device).synchronize)
            yield {
                "size": f"{frame_format.width}×{frame_format.height}",
                "device": "one core" if device == "cpu" else "GPU",
                "ms a pair": round(pair_s * 1e3, 2),
                "million events/s": round(workload.event_count / pair_s / 1e6),
            }


def _pair(ring: EventRing, workload: Workload, tensors: torch.Tensor) -> None:
    for batch in workload.batches:
        ring.push(batch)
    ring.fill(tensors, 0, INTERVAL_US, ByFactor(8).times_us(0, INTERVAL_US, 7))
    ring.release(INTERVAL_US)
