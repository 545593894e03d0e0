"""Scores by the paper's protocol: keep every (skip + 1)th frame as an input, and compare ours with those between."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import cv2
import numpy as np
from tqdm import tqdm

from a2of_stream.config import Processing
from a2of_stream.errors import InputError
from a2of_stream.evaluation.metrics import interpolation_error, psnr_db, ssim
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.model.network import Network
from a2of_stream.packets import Break, EventBatch, Frame, Image, Packet
from a2of_stream.pipeline.frame_maker import FrameMaker
from a2of_stream.pipeline.replay import prepare
from a2of_stream.recordings import Recording
from a2of_stream.training.skipping import SkippedPair, skipped_pairs

MOST_SKIP = 255
OURS, BLEND = "a2of", "blend"
METRICS = {"psnr_db": psnr_db, "ssim": ssim, "interpolation_error": interpolation_error}


class Comparison(NamedTuple):
    truth: Frame
    images: dict[str, Image]  # by method
    scores: dict[str, dict[str, float]]  # by method and metric


class _InputsOnly:
    """A recording as a slower camera would have made it, so that nothing can be learned from the true frames."""

    def __init__(self, recording: Recording, skip: int) -> None:
        self._recording, self._skip = recording, skip

    def __getattr__(self, name: str) -> Any:
        return getattr(self._recording, name)

    def packets(self) -> Iterator[Packet]:
        count = 0
        for packet in self._recording.packets():
            if not isinstance(packet, Frame) or count % (self._skip + 1) == 0:
                yield packet
            count = 0 if isinstance(packet, Break) else count + isinstance(packet, Frame)

    def frames(self) -> Iterator[Frame]:
        return (packet for packet in self.packets() if isinstance(packet, Frame))


def prepared_pairs(recording: Recording, settings: Processing, skip: int) -> tuple[Geometry, Iterator[SkippedPair]]:
    """Pairs on the events' clock, with their frames on the output's grid."""
    if not 1 <= skip <= MOST_SKIP:
        raise InputError(f"--skip must be from 1 to {MOST_SKIP}, and is {skip}")
    _, geometry, packets = prepare(cast(Recording, _InputsOnly(recording, skip)), settings, skip + 1)

    def pairs() -> Iterator[SkippedPair]:
        stamped = skipped_pairs((packet for packet in recording.packets() if not isinstance(packet, EventBatch)), skip)
        for (frame0, frame1, _, events), (stamped0, stamped1, truths, _) in zip(skipped_pairs(packets, 0), stamped):
            # A true frame keeps its place between the inputs, wherever the clock's correction has moved them.
            pace = (frame1.t_us - frame0.t_us) / (stamped1.t_us - stamped0.t_us)
            truths = [replace(x, t_us=frame0.t_us + round((x.t_us - stamped0.t_us) * pace)) for x in truths]
            frame0, frame1, *truths = (replace(x, image=geometry.frame(x.image)) for x in (frame0, frame1, *truths))
            yield SkippedPair(frame0, frame1, truths, events)

    return geometry, pairs()


def _made(maker: FrameMaker, pair: SkippedPair, with_events: bool) -> list[Image]:
    maker.ring.clear()
    maker.ring.push(EventBatch(pair.events if with_events else pair.events[:0], pair.frame1.t_us))
    batches = maker.batches(pair.frame0, pair.frame1, [truth.t_us for truth in pair.truths])
    return [image for batch in batches for image in batch.images()]


def _blend(pair: SkippedPair, t_us: int) -> Image:
    tau = (t_us - pair.frame0.t_us) / (pair.frame1.t_us - pair.frame0.t_us)
    return np.asarray(cv2.addWeighted(pair.frame0.image, 1 - tau, pair.frame1.image, tau, 0))


def _means(rows: Sequence[Mapping[str, Mapping[str, float]]]) -> dict[str, dict[str, float]]:
    return {way: {name: statistics.fmean(row[way][name] for row in rows) for name in METRICS} for way in rows[0]}


def evaluate(
    recording: Recording,
    settings: Processing,
    networks: Mapping[str, Network],
    skip: int,
    with_events: bool = True,
    observe: Callable[[Recording, Comparison], None] | None = None,
) -> dict[str, Any]:
    """Each metric's mean over all skipped frames, and over the middle ones, for each network and for a blend."""
    geometry, pairs = prepared_pairs(recording, settings, skip)
    settings = settings.model_copy(update={"factor": skip + 1, "fps": None})
    engines: dict[str, FrameMaker] = {}
    rows = []
    total = recording.frame_count and (recording.frame_count - 1) // (skip + 1)
    for pair in tqdm(pairs, recording.path.name, total, leave=False, disable=None, unit=" pairs"):
        engines = engines or {name: FrameMaker(network, settings, geometry) for name, network in networks.items()}
        made = {name: _made(engine, pair, with_events) for name, engine in engines.items()}
        for n, truth in enumerate(pair.truths):
            images = {name: made[name][n] for name in made} | {BLEND: _blend(pair, truth.t_us)}
            rows.append(
                {way: {k: metric(x, truth.image) for k, metric in METRICS.items()} for way, x in images.items()}
            )
            if observe:
                observe(recording, Comparison(truth, images, rows[-1]))
    if not rows:
        raise InputError(f"{recording.path} is too short: skip {skip} needs {skip + 2} frames in a row")
    about = {"recording": str(recording.path), "frames": len(rows), "engine": next(iter(engines.values())).engine.name}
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
