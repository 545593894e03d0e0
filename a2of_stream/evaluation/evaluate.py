"""Scores by the paper's protocol. It is replay with frames withheld, and a sink that compares ours with them."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from a2of_stream.config import Processing
from a2of_stream.engine.engine import Fill
from a2of_stream.engine.loading import open_engine
from a2of_stream.errors import InputError
from a2of_stream.evaluation.metrics import interpolation_error, psnr_db, ssim
from a2of_stream.evaluation.withholding import WithheldTimes, prepare_withheld, true_frames
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.model.network import Network
from a2of_stream.packets import Frame, Image, Sink
from a2of_stream.pipeline.frame_maker import FrameMaker, Opener
from a2of_stream.pipeline.replay import play, warn_of_unused_events
from a2of_stream.recordings import Recording

OURS, BLEND = "a2of", "blend"
METRICS = {"psnr_db": psnr_db, "ssim": ssim, "interpolation_error": interpolation_error}

Scores = dict[str, float]


class Comparison(NamedTuple):
    method: str
    truth: Frame
    image: Image
    scores: Scores


class _Scorer(Sink):
    """Scores a pair's new frames when its second frame brings the true ones. The first method scores the blend too."""

    def __init__(self, methods: Sequence[str], geometry: Geometry, observe: Callable[[Comparison], None]) -> None:
        self._methods, self._geometry, self._observe = methods, geometry, observe
        self._first: Frame | None = None
        self._made: list[Image] = []
        self.scores: dict[str, list[Scores]] = {method: [] for method in methods}

    def write(self, frame: Frame) -> None:
        if frame.interpolated:
            self._made.append(frame.image)
            return
        if self._first and self._made:
            for comparison in self._compare(self._first, frame):
                self.scores[comparison.method].append(comparison.scores)
                self._observe(comparison)
        self._first, self._made = frame, []

    def _compare(self, first: Frame, second: Frame) -> Iterator[Comparison]:
        for made, truth in zip(self._made, true_frames(first, second, self._geometry), strict=True):
            for method in self._methods:
                image = _blend(first, second, truth.t_us) if method == BLEND else made
                yield Comparison(
                    method, truth, image, {name: score(image, truth.image) for name, score in METRICS.items()}
                )


def _blend(first: Frame, second: Frame, t_us: int) -> Image:
    tau = (t_us - first.t_us) / (second.t_us - first.t_us)
    return np.asarray(cv2.addWeighted(first.image, 1 - tau, second.image, tau, 0))


class _WithoutEvents(FrameMaker):
    def filler(self, use_events: bool) -> Fill:
        return super().filler(False)


def _means(rows: Sequence[Mapping[str, Scores]]) -> dict[str, Scores]:
    return {way: {name: statistics.fmean(row[way][name] for row in rows) for name in METRICS} for way in rows[0]}


def evaluate(
    recording: Recording,
    settings: Processing,
    networks: Mapping[str, Network],
    skip: int,
    with_events: bool = True,
    observe: Callable[[Comparison], None] = lambda _: None,
    opener: Opener = open_engine,
) -> dict[str, Any]:
    """Each metric's mean over all withheld frames, and over the middle ones, for each network and for a blend."""
    source, scores, engines = prepare_withheld(recording, settings, skip), dict[str, list[Scores]](), []
    too_short = InputError(f"{recording.path} is too short: skip {skip} needs {skip + 2} frames in a row")
    if (recording.frame_count or skip + 2) < skip + 2:
        raise too_short
    inputs = recording.frame_count and (recording.frame_count + skip) // (skip + 1)
    for name, network in networks.items():
        kind = FrameMaker if with_events else _WithoutEvents
        maker = kind(network, source.settings, source.geometry, opener=opener)
        scorer = _Scorer([name] if scores else [name, BLEND], source.geometry, observe)
        status = play(source, maker, [scorer], WithheldTimes(), inputs)
        if with_events and not scores:
            warn_of_unused_events(status, recording.path)
        scores |= scorer.scores
        engines.append(maker.name)
    methods = [*networks, BLEND]
    if not (rows := [dict(zip(methods, row)) for row in zip(*(scores[method] for method in methods), strict=True)]):
        raise too_short
    about = {"recording": str(recording.path), "frames": len(rows), "engine": engines[0]}
    return about | {"all": _means(rows), "middle": _means(rows[skip // 2 :: skip])}


def summarise(results: Sequence[dict[str, Any]], skip: int, with_events: bool) -> dict[str, Any]:
    """In the mean, every recording counts the same, however long it is."""
    mean: dict[str, Any] = {frames: _means([result[frames] for result in results]) for frames in ("all", "middle")}
    mean["frames"] = sum(result["frames"] for result in results)
    return {"skip": skip, "events": with_events, "recordings": list(results), "mean": mean}


def as_table(summary: dict[str, Any]) -> str:
    results = summary["recordings"] + [summary["mean"] | {"recording": "mean"}] * (len(summary["recordings"]) > 1)
    lines = [f"skip {summary['skip']}" + ("" if summary["events"] else ", events withheld")]
    for result in results:
        lines += ["", f"{result['recording']}: {result['frames']} frames"]
        lines.append(f"{'':8}{'PSNR dB':>8}{'SSIM':>8}{'IE':>7}{'middle frame, PSNR dB':>24}")
        for way, scores in result["all"].items():
            psnr, similarity, error = scores.values()
            lines.append(f"  {way:6}{psnr:8.2f}{similarity:8.4f}{error:7.2f}{result['middle'][way]['psnr_db']:24.2f}")
    return "\n".join(lines)
