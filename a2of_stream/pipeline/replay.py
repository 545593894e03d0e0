"""Replay: a recording through the pipeline as fast as it goes, with nothing dropped."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from a2of_stream.config import Processing
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.packets import Packet, Sink
from a2of_stream.pipeline.as_recorded import as_recorded
from a2of_stream.pipeline.clock_check import on_one_clock
from a2of_stream.pipeline.loop import Pipeline
from a2of_stream.pipeline.statistics import STATUS_S
from a2of_stream.recordings import Recording
from a2of_stream.sinks.files import open_output
from a2of_stream.sinks.side_by_side import SideBySide
from a2of_stream.transport.publisher import Publisher

log = logging.getLogger(__name__)


class Prepared(NamedTuple):
    settings: Processing  # the user's, and for the rest those of the live run, if the recording is ours
    geometry: Geometry  # which brings the packets onto one grid
    packets: Iterator[Packet]  # on one clock


def prepare(recording: Recording, given: Processing, stride: int = 1) -> Prepared:
    """`stride` says that the recording gives only every so-many-th of the camera's frames."""
    recording.require_frames_and_events(check_clocks=False)
    assert recording.frame_format and recording.sensor_size
    settings = as_recorded(given, recording)
    geometry = Geometry(settings, recording.frame_format, recording.sensor_size)
    packets = on_one_clock(recording, geometry, "geometry" in given.model_fields_set, settings.invert_polarity, stride)
    return Prepared(settings, geometry, packets)


def open_video(
    path: Path,
    settings: Processing,
    overwrite: bool = False,
    slowdown: float | None = None,
    side_by_side: bool = False,
    inputs: Sequence[Path] = (),
) -> Sink:
    """By default `factor` gives slow motion at the camera's frame rate, and `fps` keeps the real speed."""
    slowdown = (settings.frames_per_pair or 1) if slowdown is None else slowdown
    sink = open_output(path, overwrite=overwrite, slowdown=slowdown, inputs=inputs)
    return SideBySide(sink) if side_by_side else sink


def replay(
    packets: Iterable[Packet],
    geometry: Geometry,
    settings: Processing,
    sink: Sink | None = None,
    publish: bool = False,
    frame_count: int | None = None,
) -> dict[str, Any]:
    """Returns the last status."""
    with ExitStack() as stack:
        sinks = [stack.enter_context(sink)] if sink else []
        publisher = None
        if publish:
            burst = settings.expected_burst
            publisher = Publisher(settings.output, insecure=settings.insecure, lossless=True, burst=burst)
            stack.enter_context(publisher)
        from a2of_stream.pipeline.frame_maker import FrameMaker, configured_network  # late: torch is slow to import

        maker = FrameMaker(configured_network(settings), settings, geometry, overlap=True)
        if publisher:
            log.info("waiting for a subscriber at %s", publisher.endpoint)
            publisher.wait_for_subscriber()
        pipeline = Pipeline(settings, geometry, maker, publisher, sinks)
        with tqdm(total=frame_count, unit=" frames", leave=False, mininterval=0.5) as progress:
            return play(packets, pipeline, progress.update)


def play(
    packets: Iterable[Packet], pipeline: Pipeline, on_frame: Callable[[], object] = lambda: None
) -> dict[str, Any]:
    """Each frame must come after the events up to its time. Returns the last status."""
    for packet in packets:
        pipeline.feed(packet)
        if pair := pipeline.pairing.take():
            pipeline.make(pair, pipeline.wanted(pair))
            pipeline.pass_on(pair)
            pipeline.deliver(patient=True)
            on_frame()
        if pipeline.publisher and pipeline.meter.age_s >= STATUS_S:
            pipeline.publisher.send_status(pipeline.status("replaying"))
    pipeline.deliver()
    status = pipeline.status("ended")
    if pipeline.publisher:
        pipeline.publisher.send_status(status, final=True)
    return status


def summary(status: dict[str, Any], target: object) -> str:
    totals, losses = status["totals"], "".join(f"; {count} {cause}" for cause, count in status["losses"].items())
    rate = totals["new"] / max(status["uptime_s"], 0.001)
    return f"{target}: {totals['sent']} frames, {totals['new']} of them new, at {rate:.0f} new frames/s{losses}"
