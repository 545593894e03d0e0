"""The only loop: packets → pairs and ticks → the engine → the sinks. Live, replay and evaluation are its policies."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from a2of_stream.config import Processing
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.packets import EventBatch, Frame, FrameFormat, Packet, Sink, Status
from a2of_stream.pipeline.engine_slot import EngineSlot
from a2of_stream.pipeline.event_check import EventCheck
from a2of_stream.pipeline.outbox import Outbox
from a2of_stream.pipeline.pair_stage import PairStage
from a2of_stream.pipeline.pairing import Pairing
from a2of_stream.pipeline.policy import Policy
from a2of_stream.pipeline.schedule import ByFactor, schedule_for
from a2of_stream.pipeline.sensor_feed import SensorFeed
from a2of_stream.pipeline.statistics import STATUS_S, Statistics
from a2of_stream.pipeline.tick_stage import TickStage
from a2of_stream.pipeline.ticks import Ticker

NewCheck = Callable[[Geometry, Processing], EventCheck | None]


class Pipeline:
    def __init__(
        self,
        settings: Processing,
        engine: EngineSlot,
        policy: Policy,
        sinks: Sequence[Sink],
        new_check: NewCheck = EventCheck,
        usual_interval_us: int | None = None,
    ) -> None:
        self._settings, self._engine, self._policy, self._sinks = settings, engine, policy, sinks
        self._new_check, self._statistics = new_check, Statistics()
        self._outbox = Outbox(sinks, settings.mode, self._statistics, policy.unix_us, engine.failed)
        self._sensor_feed = SensorFeed(sinks, engine, policy.unix_us)
        self._schedule = ByFactor(1) if settings.mode == "predict" else schedule_for(settings)
        self._burst = settings.frames_per_pair or 1
        parts = engine, policy, self._outbox, self._statistics
        self._pairs = PairStage(Pairing(None, usual_interval_us), self._schedule, *parts, self._announce_burst)
        self._ticks = TickStage(Ticker(Pairing()), schedule_for(settings), *parts) if settings.predicts else None
        self._restart_checks()

    def run(self, arrivals: Iterable[Sequence[Packet]]) -> Status:
        """Each arrival is what has come since the last. Returns the final status, which the sinks get in any case."""
        try:
            if self._camera_info or not self._engine.maker:
                self._report()
            for packets in arrivals:
                for packet in packets:
                    self._receive(packet)
                if self._engine.tend():
                    self._restart_checks()
                self._policy.set_busy(self._work(ticks_first=not self._policy.overlaps_pairs))
                if self._statistics.age_s >= STATUS_S:
                    self._report()
            for pairing in self._pairings:
                pairing.ended = True
            self._work()
            self._sensor_feed.flush()
            self._outbox.deliver()
        finally:
            status = self._report(ended=True)
        return status

    def _work(self, ticks_first: bool = False) -> bool:
        """Returns whether a pair is half done."""
        if self._ticks:
            self._ticks.work()
        return self._pairs.work(self._sensor_feed.flush, one_batch=ticks_first and self._ticks is not None)

    def _receive(self, packet: Packet) -> None:
        engine = self._engine
        if isinstance(packet, Frame):
            self._statistics.totals["captured"] += 1
            if engine.follow(FrameFormat.of(packet.image)):
                self._restart_checks()
                self._report()
            packet = replace(packet, image=engine.geometry.frame(packet.image)) if engine.geometry else packet
            self._outbox.send_camera(packet)
        elif isinstance(packet, EventBatch):
            self._statistics.totals["events"] += len(packet.events)
            try:
                if engine.maker:
                    self._statistics.losses["events overrun"] += engine.maker.push(packet, self._spent_until_us())
            except Exception as error:  # whatever a runtime raises
                self._outbox.engine_failed(error)
        self._pairs.pairing.push(packet)
        self._sensor_feed.push(packet)
        if self._ticks:
            self._ticks.ticker.push(packet)

    def _spent_until_us(self) -> int:
        """No work item will need an event up to this time."""
        spent_us = self._pairs.spent_until_us()
        if self._ticks:
            spent_us = min(spent_us, self._ticks.ticker.spent_until_us())
        return spent_us + min(0, *(pairing.latency_us for pairing in self._pairings))

    @property
    def _pairings(self) -> list[Pairing]:
        return [self._pairs.pairing, *([self._ticks.ticker.pairing] if self._ticks else [])]

    def _restart_checks(self) -> None:
        """The events are analysed only while there is an engine, whose opening also compiles the kernels for that."""
        geometry = self._engine.geometry if self._engine.maker else None
        for pairing in self._pairings[self._settings.mode == "predict" :]:
            pairing.change_check(self._new_check(geometry, self._settings) if geometry else None)
        if self._ticks:
            self._ticks.ticker.forget_analysis()

    def _announce_burst(self, frames: int) -> None:
        if frames > self._burst:
            self._burst = frames
            self._report()  # subscribers size their queues by it

    @property
    def _camera_info(self) -> dict[str, Any] | None:
        geometry = self._engine.geometry
        return geometry.camera_info.as_dict() if geometry and geometry.camera_info else None

    def _report(self, ended: bool = False) -> Status:
        engine, more, figures = self._engine, self._policy.status(), self._statistics.report()
        losses = self._statistics.losses + Counter({"engine errors": engine.errors})
        losses = sum((sink.losses() for sink in self._sinks), losses + more.pop("losses", Counter()))
        state = self._policy.state if engine.maker else "no engine" if engine.failing else "building"
        rates = figures["rates"]
        rates["wanted_fps"] = round(self._schedule.fps(rates["captured_fps"]), 1)
        rates["wanted_predicted_fps"] = round(self._ticks.schedule.fps(rates["captured_fps"]), 1) if self._ticks else 0
        status = {
            "state": "ended" if ended else state,
            "mode": self._settings.mode,
            "backend": engine.maker and engine.maker.name,
            "burst": self._burst,
            "losses": dict(losses),
            "camera_info": self._camera_info,
            "event_latency_ms": round(self._pairings[-1].latency_us / 1e3, 2),
        }
        status |= figures | more
        for sink in self._sinks:
            sink.report(status)
        return status
