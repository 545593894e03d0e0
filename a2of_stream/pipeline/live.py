"""The live loop. It never queues: when late it makes fewer new frames, then none, and drops captured ones last."""

import logging
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from a2of_stream.common.cuda import raise_if_gpu_lost
from a2of_stream.config import Config
from a2of_stream.errors import InputError
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.model.network import Network
from a2of_stream.packets import EventBatch, Frame, FrameFormat, Packet, host_now_us, make_events
from a2of_stream.pipeline.frame_maker import FrameMaker, configured_network
from a2of_stream.pipeline.governor import Governor
from a2of_stream.pipeline.live_input import LiveInput
from a2of_stream.pipeline.loop import Pipeline
from a2of_stream.pipeline.pairing import Pair
from a2of_stream.sinks.live_output import LiveSink
from a2of_stream.transport.publisher import Publisher

STALE_US = 1_000_000  # a captured frame that has waited this long beyond `max_delay_ms` is dropped
FIRST_RETRY_S = 0.5
MAX_RETRY_S = 30.0

log = logging.getLogger(__name__)


class LiveLoop:
    def __init__(self, config: Config, cameras: LiveInput, publisher: Publisher, sink: LiveSink | None = None) -> None:
        self._config, self._cameras, self._sink = config, cameras, sink
        self._grids = cameras.frame_format, cameras.sensor_size
        geometry = Geometry(config, *self._grids)
        network, sinks = configured_network(config), [sink] if sink else []
        maker = _warmed_maker(network, config, geometry)
        self._pipeline = Pipeline(config, geometry, maker, publisher, sinks, cameras.clock.host_us)
        # After a failure it waits for the same back end: `auto` would settle on the CPU while a GPU's memory is short.
        same_backend = config.engine.model_copy(update={"backend": maker.engine.name.split()[0]})
        self._open = partial(_warmed_maker, network, config.model_copy(update={"engine": same_backend}))
        self._governor = Governor(config.max_delay_ms / 1e3)
        self._builder = ThreadPoolExecutor(1, "engine")
        self._building: Future[FrameMaker] | None = None
        self._retry_s, self._retry_at_s = 0.0, 0.0

    @property
    def status_age_s(self) -> float:
        return self._pipeline.meter.age_s

    def step(self, packets: list[Packet], last: bool = False) -> None:
        """Take what has arrived, and finish the pairs that are ready, or with `last` all of them."""
        for packet in packets:
            if isinstance(packet, Frame):
                self._follow_grids(FrameFormat.of(packet.image))
            self._feed(packet)
        self._tend_engine()
        while pair := self._pipeline.pairing.take(None if last else host_now_us()):
            self._finish(pair, overtaken=bool(self._pipeline.pairing.waiting))

    def status(self, ended: bool = False) -> dict[str, Any]:
        state = "ended" if ended else "running" if self._pipeline.maker else "no engine"
        status = self._pipeline.status(state) | self._cameras.report()
        dropped = Counter({"frames dropped from the video": self._sink.dropped if self._sink else 0})
        return status | {"losses": dict(Counter(status["losses"]) + self._cameras.losses + dropped)}

    def _feed(self, packet: Packet) -> None:
        try:
            self._pipeline.feed(packet)
        except Exception as error:
            if not isinstance(packet, EventBatch):  # only events go to the engine's device
                raise
            self._pipeline.discard()
            self._lose_engine(error)

    def _finish(self, pair: Pair, overtaken: bool) -> None:
        pipeline, second = self._pipeline, pair.second
        started_us, published_us, new_before = host_now_us(), pipeline.publish_us, pipeline.meter.totals["new"]
        arrived_us, wanted = second.host_us or started_us, pipeline.wanted(pair)
        late_us = started_us - arrived_us
        if pair.first and wanted and not overtaken and self._fits_engine(second):
            interval_us = second.t_us - pair.first.t_us
            self._make(pair, self._governor.allowed(wanted, interval_us / 1e6, late_us / 1e6))
        made = pipeline.meter.totals["new"] - new_before
        pipeline.meter.losses["new frames shed" if pipeline.maker else "new frames with no engine"] += wanted - made
        if overtaken and late_us > STALE_US + 1e3 * self._config.max_delay_ms:
            pipeline.meter.losses["captured frames shed"] += 1
            return
        pipeline.pass_on(pair, stand_in=wanted > 0 and made == 0)
        pipeline.deliver()
        ended_us, publish_us = host_now_us(), pipeline.publish_us - published_us
        if made:
            self._governor.observe(made, (ended_us - started_us) / 1e6)
        shown_us = min(self._cameras.clock.host_us(second.t_us), arrived_us)
        pipeline.meter.delay(capture=arrived_us - shown_us, pairing=late_us, publish=publish_us)
        pipeline.meter.delay(engine=ended_us - started_us - publish_us, total=ended_us - shown_us)
        if pair.first:
            pipeline.meter.delay(interval=second.t_us - pair.first.t_us)

    def _fits_engine(self, frame: Frame) -> bool:
        maker = self._pipeline.maker
        return maker is not None and maker.engine.frame_format == FrameFormat.of(frame.image)

    def _make(self, pair: Pair, most: int) -> None:
        try:
            if self._pipeline.make(pair, most):
                self._pipeline.deliver()
                self._retry_s = 0.0
        except Exception as error:  # whatever a runtime raises, the captured frames go on
            self._pipeline.discard()
            self._lose_engine(error)

    def _lose_engine(self, error: BaseException) -> None:
        raise_if_gpu_lost()
        log.warning("the engine failed, and is opened again: %s", error, extra={"event": "engine_failed"})
        self._pipeline.meter.losses["engine errors"] += 1
        self._pipeline.maker, self._retry_at_s = None, time.monotonic() + self._retry_s
        self._retry_s = min(max(2 * self._retry_s, FIRST_RETRY_S), MAX_RETRY_S)

    def _follow_grids(self, frame_format: FrameFormat) -> None:
        if (grids := (frame_format, self._cameras.sensor_size)) == self._grids:
            return
        log.warning("the frames are now %s", frame_format, extra={"event": "frame_size_changed"})
        self._grids, self._building, self._retry_at_s = grids, None, 0.0
        self._pipeline.geometry = self._pipeline.maker = None
        try:
            self._pipeline.geometry = Geometry(self._config, *grids)
        except InputError as error:
            log.warning("only captured frames are sent, because %s", error, extra={"event": "geometry_failed"})

    def _tend_engine(self) -> None:
        """A new engine is opened in the background, while captured frames flow."""
        pipeline = self._pipeline
        if self._building is None:
            if pipeline.maker is None and pipeline.geometry and time.monotonic() >= self._retry_at_s:
                self._building = self._builder.submit(self._open, pipeline.geometry)
        elif self._building.done():
            built, self._building = self._building, None
            if error := built.exception():
                self._lose_engine(error)
            else:
                pipeline.maker, self._governor = built.result(), Governor(self._config.max_delay_ms / 1e3)
                pipeline.pairing.forget_events()


def _warmed_maker(network: Network, config: Config, geometry: Geometry) -> FrameMaker:
    """Kernels are compiled and memory is touched in a first pair, which must not be a live one."""
    maker = FrameMaker(network, config, geometry, config.max_events)
    blank = np.zeros(geometry.output_format.shape, np.uint8)
    maker.ring.push(EventBatch(make_events([1], [0], [0], [True]), 1))
    for size in sorted({maker.engine.slots, *maker.engine.batch_sizes}, reverse=True):
        for batch in maker.batches(Frame(blank, 0), Frame(blank, size + 1), range(1, size + 1)):
            batch.images()
    maker.ring.clear()
    return maker
