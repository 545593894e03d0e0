"""Events and IMU samples on their way to the sinks: once a pair, so that they never outnumber the frames."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from a2of_stream.geometry.mapping import Geometry
from a2of_stream.packets import (
    EventBatch,
    EventLoss,
    Events,
    EventSlice,
    ImuBatch,
    ImuSamples,
    Packet,
    Sink,
    join_events,
)
from a2of_stream.pipeline.engine_slot import EngineSlot

# While no pair comes, they go at either of these.
MAX_HELD_US = 250_000
MAX_HELD_EVENTS = 1 << 22


class SensorFeed:
    """It only holds references. No event is touched unless a sink loads its slice."""

    def __init__(self, sinks: Sequence[Sink], engine: EngineSlot, unix_us: Callable[[int], int]) -> None:
        self._sinks, self._engine, self._unix_us = sinks, engine, unix_us
        self._batches: list[EventBatch] = []
        self._event_count = 0
        self._events_missing = False
        self._imu: list[ImuSamples] = []

    def push(self, packet: Packet) -> None:
        if isinstance(packet, ImuBatch):
            self._imu.append(packet.samples)
        elif isinstance(packet, EventLoss):
            self._events_missing = True
        elif isinstance(packet, EventBatch):
            self._batches.append(packet)
            self._event_count += len(packet.events)
            if self._event_count > MAX_HELD_EVENTS or packet.until_us > self._batches[0].until_us + MAX_HELD_US:
                self.flush()

    def flush(self) -> None:
        if self._imu:
            self._flush_imu()
        if self._batches:
            self._flush_events()

    def _flush_imu(self) -> None:
        samples, self._imu = np.concatenate(self._imu), []
        unix_offset_us = self._unix_offset_us(int(samples["t_us"][-1]))
        for sink in self._sinks:
            sink.write_imu(samples, unix_offset_us)

    def _flush_events(self) -> None:
        batches, self._batches, self._event_count = self._batches, [], 0
        geometry, degraded = self._engine.geometry, "events missing" if self._events_missing else None
        self._events_missing = geometry is None  # they have no place on frames that the geometry does not fit
        if geometry:
            size, until_us = geometry.output_format[:2], batches[-1].until_us
            events = EventSlice(partial(_on_output, batches, geometry), size, until_us, degraded)
            unix_offset_us = self._unix_offset_us(until_us)
            for sink in self._sinks:
                sink.write_events(events, unix_offset_us)

    def _unix_offset_us(self, t_us: int) -> int:
        return self._unix_us(t_us) - t_us


def _on_output(batches: list[EventBatch], geometry: Geometry) -> Events:
    return join_events([geometry.events(batch.events) for batch in batches])
