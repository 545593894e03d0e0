"""Scores by the paper's protocol. It is replay with frames withheld, and a sink that compares ours with them."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from a2of_stream.config import Mode, Processing
from a2of_stream.engine.canvases import Opener
from a2of_stream.engine.loading import open_engine
from a2of_stream.errors import InputError
from a2of_stream.evaluation.metrics import detail, interpolation_error, motion_mask, psnr_db, ssim
from a2of_stream.evaluation.withholding import WithheldTimes, prepare_withheld, true_frames, without_events
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.model.network import A2OF, Network
from a2of_stream.packets import Frame, Image, Sink
from a2of_stream.pipeline.frame_maker import FrameMaker
from a2of_stream.pipeline.replay import play, warn_of_unused_events
from a2of_stream.recordings import Recording

OURS, BLEND, HOLD = "a2of", "blend", "hold"
MOVING, DETAIL = "moving_psnr_db", "detail"
# The heading, the width and the decimals of each in the table.
COLUMNS = {
    MOVING: ("moving, PSNR dB", 16, 2),
    "psnr_db": ("PSNR dB", 9, 2),
    "ssim": ("SSIM", 8, 4),
    "interpolation_error": ("IE", 7, 2),
    DETAIL: ("detail", 8, 2),
}

Scores = dict[str, float]  # with no moving PSNR where nothing moves


class Comparison(NamedTuple):
    method: str
    truth: Frame
    image: Image
    scores: Scores


class _Scorer(Sink):
    """Scores a pair's new frames when its second frame brings the true ones.

    Prediction is scored from the second pair of a run on, since the first has no motion to go by.
    """

    def __init__(self, methods: Sequence[str], geometry: Geometry, predicts: bool, only_detail: bool) -> None:
        self._methods, self._geometry, self._predicts, self._only_detail = methods, geometry, predicts, only_detail
        self._first: Frame | None = None
        self._made: list[Image] = []
        self._has_past = False
        self.observe: Callable[[Comparison], None] = lambda _: None
        self.scores: dict[str, dict[int, Scores]] = {method: {} for method in methods}  # by the true frame's time

    def write(self, frame: Frame) -> None:
        if frame.interpolated:
            self._made.append(frame.image)
            return
        if self._first and self._made and (self._has_past or not self._predicts):
            for comparison in self._compare(self._first, frame):
                self.scores[comparison.method][comparison.truth.t_us] = comparison.scores
                self.observe(comparison)
        self._first, self._made, self._has_past = frame, [], bool(self._made)

    def _compare(self, first: Frame, second: Frame) -> Iterator[Comparison]:
        truths = true_frames(first, second, self._geometry)
        mask = None if self._only_detail else motion_mask([x.image for x in (first, *truths, second)])
        for made, truth in zip(self._made, truths, strict=True):
            for method in self._methods:
                image = first.image if method == HOLD else made
                if method == BLEND:
                    image = _blend(first, second, truth.t_us)
                yield Comparison(method, truth, image, _scores(image, truth.image, mask))


def _scores(image: Image, truth: Image, mask: Image | None) -> Scores:
    scores = {DETAIL: detail(image, truth)}
    if mask is not None:
        scores |= {"psnr_db": psnr_db(image, truth), "ssim": ssim(image, truth)}
        scores["interpolation_error"] = interpolation_error(image, truth)
        if mask.any():
            scores[MOVING] = psnr_db(image, truth, mask)
    return scores


def _blend(first: Frame, second: Frame, t_us: int) -> Image:
    tau = (t_us - first.t_us) / (second.t_us - first.t_us)
    return np.asarray(cv2.addWeighted(first.image, 1 - tau, second.image, tau, 0))


def _means(rows: Sequence[Mapping[str, Mapping[str, float | None]]]) -> dict[str, dict[str, float | None]]:
    def mean(way: str, name: str) -> float | None:
        scores = [score for row in rows if (score := row[way].get(name)) is not None]
        return statistics.fmean(scores) if scores else None

    return {way: {name: mean(way, name) for name in COLUMNS} for way in rows[0]}


def evaluate(
    recording: Recording,
    settings: Processing,
    networks: Mapping[str, Network],
    skip: int,
    with_events: bool = True,
    observe: Callable[[Comparison], None] = lambda _: None,
    opener: Opener = open_engine,
) -> dict[str, Any]:
    """Each metric's mean over all withheld frames, and over the middle ones, for each network and for a baseline."""
    source, scores, engines = prepare_withheld(recording, settings, skip), dict[str, dict[int, Scores]](), []
    source, predicts = source if with_events else without_events(source), settings.predicts
    needed = (1 + predicts) * (skip + 1) + 1
    too_short = f"{recording.path} is too short: skip {skip} needs {needed} frames in a row"
    if (recording.frame_count or needed) < needed:
        raise InputError(too_short)
    inputs = recording.frame_count and (recording.frame_count + skip) // (skip + 1)
    baseline = HOLD if predicts else BLEND
    for name, network in networks.items():
        mode: Mode = "predict" if network.predicts else "interpolate"
        plain = source._replace(settings=source.settings.model_copy(update={"mode": mode, "keep_grain": False}))
        maker = FrameMaker([network], plain.settings, source.geometry, overlap=True, opener=opener)
        scorer = _Scorer([name] if scores else [name, baseline], source.geometry, predicts, only_detail=False)
        scorer.observe = observe
        status = play(plain, maker, [scorer], WithheldTimes(mode), inputs)
        if with_events and not scores:
            warn_of_unused_events(status, recording.path)
        scores |= scorer.scores
        engines.append(maker.name)
        if source.settings.keep_grain and isinstance(network, A2OF):  # grain is true to life, but costs PSNR
            maker.keep_grain, scorer = True, _Scorer([name], source.geometry, predicts, only_detail=True)
            maker.ring.clear()
            play(plain, maker, [scorer], WithheldTimes(mode), inputs)
            scores[name] = {t_us: found | scorer.scores[name][t_us] for t_us, found in scores[name].items()}
    times_us = sorted(set.intersection(*map(set, scores.values())))
    if not (rows := [{method: scores[method][t_us] for method in (*networks, baseline)} for t_us in times_us]):
        raise InputError(f"{too_short}, with no gap or scene cut")
    about = {"recording": str(recording.path), "frames": len(rows), "engine": engines[0]}
    return about | {"all": _means(rows), "middle": _means(rows[skip // 2 :: skip])}


def summarise(
    results: Sequence[dict[str, Any]], skip: int, with_events: bool, mode: Mode = "interpolate"
) -> dict[str, Any]:
    """In the mean, every recording counts the same, however long it is."""
    mean: dict[str, Any] = {frames: _means([result[frames] for result in results]) for frames in ("all", "middle")}
    mean["frames"] = sum(result["frames"] for result in results)
    return {"mode": mode, "skip": skip, "events": with_events, "recordings": list(results), "mean": mean}


def as_table(summary: dict[str, Any]) -> str:
    results = list(summary["recordings"])
    if len(results) > 1:
        results.append(summary["mean"] | {"recording": "mean"})
    title = f"skip {summary['skip']}" + (", predicted" if summary["mode"] == "predict" else "")
    lines = [title + ("" if summary["events"] else ", events withheld")]
    headings = "".join(heading.rjust(width) for heading, width, _ in COLUMNS.values())
    for result in results:
        lines += [
            "",
            f"{result['recording']}: {result['frames']} frames",
            f"{'':8}{headings}{'middle frame, PSNR dB':>24}",
        ]
        for way, scores in result["all"].items():
            cells = "".join(_cell(scores[name], width, decimals) for name, (_, width, decimals) in COLUMNS.items())
            lines.append(f"  {way:6}{cells}{result['middle'][way]['psnr_db']:24.2f}")
    return "\n".join(lines)


def _cell(score: float | None, width: int, decimals: int) -> str:
    return "–".rjust(width) if score is None else f"{score:{width}.{decimals}f}"
