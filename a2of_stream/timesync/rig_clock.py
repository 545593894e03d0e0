"""The stream's time when frames and events come from two cameras."""

from collections.abc import Callable
from typing import Any

from a2of_stream.packets import EventBatch, Frame, Image, Packet, UntimedFrame, no_events
from a2of_stream.timesync.clock import StreamClock
from a2of_stream.timesync.settings import SyncSettings

SENSOR_START_US = 1_000_000  # how long the stream waits to begin with the sensor's own time


class RigClock(StreamClock):
    def __init__(self, settings: SyncSettings, on_sensor: Callable[[Image], Image]) -> None:
        from a2of_stream.timesync.frame_timer import FrameTimer  # late: a single camera need not wait for Numba

        super().__init__()
        self.timer = FrameTimer(settings, on_sensor, losses=self.losses)
        self._has_time = False
        self._first_frame_us: int | None = None

    def push(self, packet: Packet, arrived_us: int) -> list[Packet]:
        if isinstance(packet, Frame):  # its time is on its own camera's clock
            packet = UntimedFrame(packet.image, arrived_us, exposure_us=packet.exposure_us)
        packets: list[Packet] = []
        if isinstance(packet, UntimedFrame) and not self._has_time:
            self._first_frame_us = self._first_frame_us or arrived_us
            if arrived_us < self._first_frame_us + SENSOR_START_US:
                return []
            # The host's clock carries the time, as it does while a sensor is away.
            packets = super().push(EventBatch(no_events(), arrived_us), arrived_us)
            self.restart()
        packets += super().push(packet, arrived_us)
        self._has_time |= isinstance(packet, UntimedFrame | EventBatch)
        return [timed for one in packets for timed in self.timer.push(one)]

    def report(self) -> dict[str, Any]:
        return {"sync": self.timer.report()}
