"""`run`: opens all that a configuration names, and turns the live loop until it is told to stop."""

import logging
from contextlib import ExitStack, suppress

from a2of_stream.config import Config
from a2of_stream.pipeline.live_input import LiveInput
from a2of_stream.pipeline.record import open_recorder
from a2of_stream.pipeline.reporting import open_reporters
from a2of_stream.pipeline.statistics import STATUS_S
from a2of_stream.recordings.mcap.recorder import check_new, dated
from a2of_stream.sinks.live_output import open_live_output
from a2of_stream.transport.publisher import Publisher

log = logging.getLogger(__name__)


def run_live(config: Config, duration_s: float | None = None) -> None:
    """Ends after `duration_s` of streaming, at the end of a recording, or at Ctrl-C."""
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        # What can be refused comes first, and torch's slow import last.
        if config.record:
            check_new(dated(config.record))
        reporters = stack.enter_context(open_reporters(config))
        output, burst = config.output, config.expected_burst
        publisher = stack.enter_context(Publisher(output, insecure=config.insecure, burst=burst))
        cameras = stack.enter_context(LiveInput(config))
        sink = None
        if output.video:
            sink = open_live_output(
                output.video, overwrite=output.overwrite, insecure=config.insecure, slowdown=output.slowdown
            )
            stack.enter_context(sink)
        from a2of_stream.pipeline.live import LiveLoop

        loop = LiveLoop(config, cameras, publisher, sink)
        recorder = config.record and stack.enter_context(open_recorder(config.record, config, cameras))
        names = " and ".join(device.name for device in cameras.supervisor.devices.values())
        log.info("publishing %s at %s", names, publisher.endpoint, extra={"event": "started"})

        def report(ended: bool) -> None:
            status = loop.status(ended)
            if recorder:
                status["losses"] |= {f"{what} not recorded": count for what, count in (+recorder.lost).items()}
            publisher.send_status(status, final=ended)
            for reporter in reporters:
                reporter(status)

        stack.callback(report, ended=True)
        for packets in cameras.polls(duration_s):
            if recorder:
                recorder.write_all(packets)
            loop.step(packets, last=cameras.ended)
            if loop.status_age_s >= STATUS_S:
                report(ended=False)
