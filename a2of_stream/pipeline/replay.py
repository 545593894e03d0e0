"""`replay`: a recording through the loop as fast as it goes, with nothing dropped."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from a2of_stream.config import Processing
from a2of_stream.errors import InputError
from a2of_stream.packets import Frame, Packet, Sink, Status
from a2of_stream.pipeline.engine_slot import EngineSlot
from a2of_stream.pipeline.event_check import MISFIT, NO_EVENTS
from a2of_stream.pipeline.loop import Pipeline
from a2of_stream.pipeline.policy import Policy
from a2of_stream.pipeline.recording_input import Input
from a2of_stream.sinks.files import open_output
from a2of_stream.sinks.side_by_side import SideBySide
from a2of_stream.transport.publisher import Publisher

if TYPE_CHECKING:
    from a2of_stream.pipeline.frame_maker import Maker

log = logging.getLogger(__name__)


def open_video(
    path: Path,
    settings: Processing,
    overwrite: bool = False,
    slowdown: float | None = None,
    side_by_side: bool = False,
    inputs: Sequence[Path] = (),
) -> Sink:
    """By default `factor` gives slow motion at the camera's frame rate, and `fps` keeps the real speed."""
    if settings.mode == "both":
        raise InputError("a file takes one stream: give --mode interpolate or --mode predict")
    slowdown = (settings.frames_per_pair or 1) if slowdown is None else slowdown
    sink = open_output(path, overwrite=overwrite, slowdown=slowdown, inputs=inputs)
    return SideBySide(sink) if side_by_side else sink


def replay(source: Input, sink: Sink | None = None, publish: bool = False, frame_count: int | None = None) -> Status:
    """Returns the last status."""
    settings, publisher = source.settings, None
    with ExitStack() as stack:
        sinks = [stack.enter_context(sink)] if sink else []
        if publish:
            burst = settings.expected_burst
            publisher = Publisher(settings.output, insecure=settings.insecure, lossless=True, burst=burst)
            sinks.append(stack.enter_context(publisher))
        from a2of_stream.pipeline.frame_maker import FrameMaker, configured_networks  # late: torch is slow to import

        maker = FrameMaker(configured_networks(settings), settings, source.geometry, overlap=True)
        if publisher:
            log.info("waiting for a subscriber at %s", publisher.endpoint)
            publisher.wait_for_subscriber()
        return play(source, maker, sinks, frame_count=frame_count)


def play(
    source: Input,
    maker: "Maker",
    sinks: Sequence[Sink],
    policy: Policy | None = None,
    frame_count: int | None = None,
) -> Status:
    """Each frame must come after the events up to its time."""
    engine = EngineSlot(maker, source.geometry)
    pipeline = Pipeline(
        source.settings, engine, policy or Policy(), sinks, source.event_check, source.usual_interval_us
    )
    with tqdm(total=frame_count, unit=" frames", leave=False, mininterval=0.5, disable=None) as progress:
        return pipeline.run(_one_by_one(source.packets(), progress))


def _one_by_one(packets: Iterable[Packet], progress: tqdm) -> Iterator[list[Packet]]:
    for packet in packets:
        progress.update(isinstance(packet, Frame))
        yield [packet]


def warn_of_unused_events(status: Status, name: object) -> None:
    pairs = status["totals"]["captured"] - 1
    for fault in (NO_EVENTS, MISFIT):
        if count := status["losses"].get(f"pairs with {fault}"):
            log.warning(
                "warning: %s: %d of %d pairs have %s, and were made from frames alone", name, count, pairs, fault
            )


def summary(status: Status, target: object) -> str:
    totals, losses = status["totals"], "".join(f"; {count} {cause}" for cause, count in status["losses"].items())
    if status["mode"] == "predict":
        rate = totals["predicted"] / max(status["uptime_s"], 0.001)
        return f"{target}: {totals['predicted']} predicted frames, at {rate:.0f} frames/s{losses}"
    rate = totals["new"] / max(status["uptime_s"], 0.001)
    return f"{target}: {totals['sent']} frames, {totals['new']} of them new, at {rate:.0f} new frames/s{losses}"
