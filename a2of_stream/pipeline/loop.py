"""The stages that live and replay share: geometry → pairing → event ring → engine → publisher and sinks."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from a2of_stream.config import Processing
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.packets import EventBatch, Flow, Frame, Packet, Sink, host_now_us
from a2of_stream.pipeline.pairing import Pair, Pairing
from a2of_stream.pipeline.schedule import ByFactor, ByRate
from a2of_stream.pipeline.statistics import Meter
from a2of_stream.transport.publisher import Publisher

if TYPE_CHECKING:  # they import torch, which bad input should not have to wait for
    from a2of_stream.engine.engine import Batch
    from a2of_stream.pipeline.frame_maker import FrameMaker


class _Making(NamedTuple):
    batch: "Batch"
    degraded: str | None


class Pipeline:
    """`host_us` gives the host's monotonic time of an instant of the stream, if it is live."""

    def __init__(
        self,
        settings: Processing,
        geometry: Geometry,
        maker: "FrameMaker",
        publisher: Publisher | None,
        sinks: Sequence[Sink] = (),
        host_us: Callable[[int], int] | None = None,
    ) -> None:
        self.geometry: Geometry | None = geometry
        self.maker: FrameMaker | None = maker
        self.pairing, self.meter = Pairing(), Meter()
        self.burst = settings.frames_per_pair or 1
        self.publish_us = 0  # spent in the publisher and the sinks so far
        self._schedule = ByRate(settings.fps) if settings.fps else ByFactor(self.burst)
        self.publisher, self._sinks, self._host_us = publisher, sinks, host_us
        self._outbox: deque[Frame | _Making] = deque()

    def feed(self, packet: Packet) -> None:
        if isinstance(packet, Frame):
            self.meter.totals["captured"] += 1
            packet = replace(packet, image=self.geometry.frame(packet.image)) if self.geometry else packet
        elif isinstance(packet, EventBatch):
            self.meter.totals["events"] += len(packet.events)
        spent_until_us = self.pairing.spent_until_us()
        self.pairing.push(packet)
        if isinstance(packet, EventBatch) and self.maker:  # last, as the device may fail
            self.maker.ring.release(spent_until_us)
            self.meter.losses["events overrun"] += self.maker.ring.push(packet)

    def wanted(self, pair: Pair) -> int:
        return self._schedule.wanted(pair.first.t_us, pair.second.t_us) if pair.first else 0

    def make(self, pair: Pair, most: int) -> int:
        """Start up to `most` of the pair's new frames, evenly spaced, and return how many."""
        if pair.first is None or self.maker is None:
            return 0
        times_us = self._schedule.times_us(pair.first.t_us, pair.second.t_us, most)
        if len(times_us) >= self.burst and self.publisher:
            self.burst = len(times_us) + 1
            self.publisher.set_burst(self.burst)
        with_flow = self.publisher is not None and self.publisher.wants_flow
        for batch in self.maker.batches(pair.first, pair.second, times_us, with_flow):
            self._outbox.append(_Making(batch, pair.degraded if batch.all_events else "events overrun"))
            self.deliver(patient=True)
        return len(times_us)

    def pass_on(self, pair: Pair, stand_in: bool = False) -> None:
        """Queue the pair's second frame. With `stand_in` it goes even if it is off the grid of `fps`."""
        if pair.cause:
            self.meter.losses[f"pairs across a {pair.cause}"] += 1
        if pair.degraded:
            self.meter.losses[f"pairs with {pair.degraded}"] += 1
        if self._schedule.shows(pair.second.t_us):
            self._outbox.append(pair.second)
        elif stand_in:
            self._outbox.append(replace(pair.second, degraded="off the grid"))

    def deliver(self, patient: bool = False) -> None:
        """Send all in order. With `patient`, leave as much of what is not ready as keeps the engine busy."""
        keep = self.maker.in_flight if patient and self.maker else 0
        while self._outbox:
            item = self._outbox[0]
            if isinstance(item, _Making) and len(self._outbox) <= keep and not item.batch.download.arrived():
                return
            self._outbox.popleft()
            if isinstance(item, Frame):
                self._send(item)
                continue
            for t_us, image, flow in zip(item.batch.times_us, item.batch.images(), item.batch.flows()):
                self._send(Frame(image, t_us, True, item.degraded), flow)

    def discard(self) -> None:
        self._outbox.clear()

    def status(self, state: str) -> dict[str, Any]:
        backend = self.maker.engine.name if self.maker else None
        losses = dict(+self.meter.losses)
        return {"state": state, "backend": backend, "burst": self.burst, "losses": losses} | self.meter.report()

    def _send(self, frame: Frame, flow: Flow | None = None) -> None:
        started_us = host_now_us()
        if self.publisher:
            shown_us = self._host_us(frame.t_us) if self._host_us else started_us
            self.publisher.write(frame, time.time_ns() // 1000 + shown_us - started_us, flow)
        for sink in self._sinks:
            sink.write(frame)
        self.meter.totals["sent"] += 1
        self.meter.totals["new"] += frame.interpolated
        self.publish_us += host_now_us() - started_us
