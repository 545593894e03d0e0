"""`run`: opens all that a configuration names, and turns the loop until it is told to stop."""

import logging
import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial

from a2of_stream.config import Config
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.packets import Packet, Sink
from a2of_stream.pipeline.engine_slot import RecoveringSlot, in_background
from a2of_stream.pipeline.live import LivePolicy
from a2of_stream.pipeline.live_input import LiveInput
from a2of_stream.pipeline.loop import Pipeline
from a2of_stream.pipeline.record import open_recorder
from a2of_stream.recordings.mcap.recorder import Recorder, check_new, dated
from a2of_stream.sinks.live_output import open_live_output
from a2of_stream.sinks.prometheus import Metrics
from a2of_stream.sinks.status_log import StatusLog
from a2of_stream.transport.publisher import Publisher

log = logging.getLogger(__name__)


def run_live(config: Config, duration_s: float | None = None) -> None:
    """Ends after `duration_s` of streaming, at the end of a recording, or at Ctrl-C."""
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        # What can be refused comes first, and torch's slow import last.
        output, insecure = config.output, config.insecure
        if config.record:
            check_new(dated(config.record), inputs=config.input_paths)
        sinks: list[Sink] = [StatusLog(config.log_format)]
        if config.metrics.port:
            sinks.append(stack.enter_context(Metrics(config.metrics.host, config.metrics.port, insecure)))
        publisher = stack.enter_context(Publisher(output, insecure=insecure, burst=config.expected_burst))
        cameras = stack.enter_context(LiveInput(config))
        if output.video:
            video = open_live_output(output.video, output.overwrite, insecure, output.slowdown, config.input_paths)
            sinks.append(stack.enter_context(video))
        geometry = Geometry(config, cameras.frame_format, cameras.sensor_size, cameras.camera_info)
        stopping = threading.Event()
        stack.callback(stopping.set)
        engine = _open_engine(config, cameras, geometry, stopping)
        arrivals: Iterable[list[Packet]] = cameras.polls(duration_s, lambda: engine.has_opened)
        if config.record:
            recorder = stack.enter_context(open_recorder(config.record, config, cameras))
            arrivals = _recorded(arrivals, recorder)
            sinks.append(_RecorderLosses(recorder))
        names = " and ".join(device.name for device in cameras.supervisor.devices.values())
        log.info("publishing %s at %s", names, publisher.endpoint, extra={"event": "started"})
        policy = LivePolicy(cameras, config.max_delay_ms)
        Pipeline(config, engine, policy, [publisher, *sinks]).run(arrivals)


def _open_engine(config: Config, cameras: LiveInput, geometry: Geometry, stopping: threading.Event) -> RecoveringSlot:
    """One from the cache is waited for. If it must be built, captured frames flow meanwhile."""
    from a2of_stream.engine.loading import open_engine
    from a2of_stream.pipeline.frame_maker import Maker, configured_networks
    from a2of_stream.pipeline.warm_up import warmed_maker

    networks, settings, may_start = configured_networks(config), config, threading.Event()
    if config.predicts and not config.engine.threads:  # the loop needs a core of its own to keep the ticks on time
        settings = _with_engine(config, threads=max(len(os.sched_getaffinity(0)) - 1, 1))

    def on_build() -> None:
        if stopping.is_set():
            raise KeyboardInterrupt  # or the process would stay until every canvas is built
        may_start.set()

    def open_maker(geometry: Geometry) -> Maker:
        nonlocal settings
        maker = warmed_maker(networks, settings, config.max_events, geometry, partial(open_engine, on_build=on_build))
        if networks:  # after a failure it waits for the same back end: `auto` would settle on the CPU
            settings = _with_engine(settings, backend=maker.name.split()[0])
        return maker

    # A file can wait, and a recording must hold what its replay will repeat.
    if config.record or any(source.is_file for source in config.sources.values()):
        return RecoveringSlot(open_maker(geometry), geometry, config, lambda: cameras.sensor_size, open_maker)
    opening = in_background(partial(open_maker, geometry))
    opening.add_done_callback(lambda _: may_start.set())
    may_start.wait()
    maker = opening.result() if opening.done() else opening
    return RecoveringSlot(maker, geometry, config, lambda: cameras.sensor_size, open_maker)


def _with_engine(config: Config, **keys: object) -> Config:
    return config.model_copy(update={"engine": config.engine.model_copy(update=keys)})


def _recorded(arrivals: Iterable[list[Packet]], recorder: Recorder) -> Iterator[list[Packet]]:
    for packets in arrivals:
        recorder.write_all(packets)
        yield packets


class _RecorderLosses(Sink):
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def losses(self) -> Counter[str]:
        return Counter({f"{what} not recorded": count for what, count in self._recorder.lost.items()})
