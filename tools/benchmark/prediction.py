"""Predicted frames as a subscriber sees them, and how old a consumer's newest frame is in each stream."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tools.benchmark.live import Arrival, Camera, watch

QUESTIONS = 10_000


def measure(
    assignments: Sequence[str],
    sources: Sequence[Camera],
    factors: Sequence[int],
    seconds: float,
    modes: Sequence[str] = ("predict", "both"),
) -> Iterator[dict[str, Any]]:
    """The latency runs from a frame's instant, which is that of the newest event that it may use, to its arrival."""
    for camera, factor, mode in itertools.product(sources, factors, modes):
        settings, streams = [*assignments, f"factor={factor}", f"mode={mode}"], [True, False][: 1 + (mode == "both")]
        (predicted, *others), _, _ = watch(settings, camera, seconds, streams)
        p50_us, p99_us = np.percentile([x.arrived_us - x.unix_us for x in predicted], [50, 99])
        yield {
            "camera": camera.name,
            "size": str(camera.frame_format),
            "mode": mode,
            "frames/s": round((len(predicted) - 1) / (predicted[-1].unix_us - predicted[0].unix_us) * 1e6, 1),
            "by the network": f"{np.mean([x.method == 'network' for x in predicted if x.method != 'captured']):.0%}",
            "p50 ms": round(p50_us / 1e3, 1),
            "p99 ms": round(p99_us / 1e3, 1),
            "age ms": _mean_age_ms(predicted),
            "age of interpolation ms": _mean_age_ms(others[0]) if others else "",
        }


def _mean_age_ms(arrivals: Sequence[Arrival]) -> float:
    """Of the newest frame that has arrived, at random times."""
    unix_us, arrived_us = np.array([x[:2] for x in arrivals]).T
    asked_us = np.random.default_rng(0).integers(arrived_us[0], arrived_us[-1], QUESTIONS)
    return round(float((asked_us - unix_us[np.searchsorted(arrived_us, asked_us, "right") - 1]).mean()) / 1e3, 1)
