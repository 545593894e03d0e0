"""The only loop: packets → pairs → the engine → the sinks. Live, replay and evaluation are policies for it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from a2of_stream.config import Processing
from a2of_stream.packets import EventBatch, Frame, FrameFormat, Packet, Sink, Status, host_now_us
from a2of_stream.pipeline.engine_slot import EngineSlot
from a2of_stream.pipeline.outbox import Outbox
from a2of_stream.pipeline.pairing import Pair, Pairing
from a2of_stream.pipeline.policy import Policy, Timing
from a2of_stream.pipeline.schedule import schedule_for
from a2of_stream.pipeline.sensor_feed import SensorFeed
from a2of_stream.pipeline.statistics import STATUS_S, Statistics

if TYPE_CHECKING:
    from a2of_stream.engine.engine import Batch


class Pipeline:
    def __init__(
        self, settings: Processing, pairing: Pairing, engine: EngineSlot, policy: Policy, sinks: Sequence[Sink]
    ) -> None:
        self._pairing, self._engine, self._policy, self._sinks = pairing, engine, policy, sinks
        self._schedule, self._burst = schedule_for(settings), settings.frames_per_pair or 1
        self._statistics = Statistics()
        self._outbox = Outbox(sinks, self._statistics, policy.unix_us, self._engine_failed)
        self._sensor_feed = SensorFeed(sinks, engine, policy.unix_us)

    def run(self, arrivals: Iterable[Sequence[Packet]]) -> Status:
        """Each arrival is what has come since the last. Returns the final status, which the sinks get in any case."""
        try:
            self._report_camera_info()
            for packets in arrivals:
                for packet in packets:
                    self._receive(packet)
                if self._engine.tend():
                    self._pairing.forget_events()
                    self._policy.engine_changed()
                while pair := self._pairing.take(self._policy.now_us()):
                    self._process(pair, overtaken=self._pairing.backlog > 0)
                if self._statistics.age_s >= STATUS_S:
                    self._report()
            self._sensor_feed.flush()
            self._outbox.deliver()
        finally:
            status = self._report(ended=True)
        return status

    def _process(self, pair: Pair, overtaken: bool) -> None:
        policy, outbox, totals = self._policy, self._outbox, self._statistics.totals
        started_us, sinks_us, made_before = host_now_us(), outbox.sinks_us, totals["new"]
        self._sensor_feed.flush()
        wanted = policy.wanted(pair, self._schedule)
        for batch in self._batches(pair, overtaken):
            outbox.put_batch(batch, pair.degraded)
            outbox.deliver(self._in_flight)
        if not policy.overlaps_pairs:
            outbox.deliver()
        made = wanted if policy.overlaps_pairs else totals["new"] - made_before
        self._count_losses(pair, wanted - made)
        if policy.is_stale(pair, overtaken):
            self._statistics.losses["captured frames shed"] += 1
            return
        if self._schedule.shows(pair.second.t_us):
            outbox.put(pair.second)
        elif wanted and not made:
            outbox.put(replace(pair.second, degraded="off the grid"))
        outbox.deliver(self._in_flight)
        policy.observe(pair, made, Timing(started_us, host_now_us(), outbox.sinks_us - sinks_us), self._statistics)
        if made:
            self._engine.worked()

    def _receive(self, packet: Packet) -> None:
        engine, spent_until_us = self._engine, self._pairing.spent_until_us()
        if isinstance(packet, Frame):
            self._statistics.totals["captured"] += 1
            if engine.follow(FrameFormat.of(packet.image)):
                self._pairing.change_geometry(engine.geometry)
                self._report_camera_info()
            packet = replace(packet, image=engine.geometry.frame(packet.image)) if engine.geometry else packet
            self._outbox.send_camera(packet)
        self._pairing.push(packet)
        self._sensor_feed.push(packet)
        if isinstance(packet, EventBatch):
            self._statistics.totals["events"] += len(packet.events)
            try:
                if engine.maker:
                    self._statistics.losses["events overrun"] += engine.maker.push(packet, spent_until_us)
            except Exception as error:  # whatever a runtime raises
                self._engine_failed(error)

    def _batches(self, pair: Pair, overtaken: bool) -> Iterator["Batch"]:
        """Starts each batch of new frames. It stops where the engine has failed."""
        maker = self._engine.maker
        if pair.first is None or maker is None or maker.frame_format != FrameFormat.of(pair.second.image):
            return
        times_us = self._policy.times_us(pair, self._schedule, overtaken)
        if len(times_us) >= self._burst:
            self._burst = len(times_us) + 1
            self._report()  # subscribers size their queues by it
        with_flow = any(sink.wants_flow for sink in self._sinks)
        try:
            for batch in maker.batches(pair.first, pair.second, times_us, with_flow, pair.use_events):
                yield batch
                if self._engine.maker is not maker:
                    return
        except Exception as error:
            self._engine_failed(error)

    @property
    def _in_flight(self) -> int:
        return self._engine.maker.in_flight if self._engine.maker else 0

    def _engine_failed(self, error: Exception) -> None:
        self._outbox.discard_batches()
        self._engine.failed(error)

    def _count_losses(self, pair: Pair, unmade: int) -> None:
        losses = self._statistics.losses
        losses["new frames shed" if self._engine.maker else "new frames with no engine"] += unmade
        if pair.cause:
            losses[f"pairs across a {pair.cause}"] += 1
        if pair.degraded:
            losses[f"pairs with {pair.degraded}"] += 1

    def _report_camera_info(self) -> None:
        if self._camera_info:
            self._report()

    @property
    def _camera_info(self) -> dict[str, Any] | None:
        geometry = self._engine.geometry
        return geometry.camera_info.as_dict() if geometry and geometry.camera_info else None

    def _report(self, ended: bool = False) -> Status:
        maker, more = self._engine.maker, self._policy.status()
        losses = self._statistics.losses + Counter({"engine errors": self._engine.errors})
        losses = sum((sink.losses() for sink in self._sinks), losses + more.pop("losses", Counter()))
        state = "ended" if ended else self._policy.state if maker else "no engine"
        status = {"state": state, "backend": maker and maker.name, "burst": self._burst, "losses": dict(losses)}
        status |= {"camera_info": self._camera_info} | self._statistics.report() | more
        for sink in self._sinks:
            sink.report(status)
        return status
