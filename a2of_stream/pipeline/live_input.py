"""A configuration's cameras as one stream of packets on one clock. It needs neither an engine nor torch."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from typing_extensions import Self

from a2of_stream.capture.supervisor import Arrival, Supervisor
from a2of_stream.config import Config
from a2of_stream.errors import InputError
from a2of_stream.geometry.camera_info import CameraInfo
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.packets import Break, EventBatch, EventLoss, Frame, FrameFormat, ImuBatch, Packet, Trigger
from a2of_stream.timesync.clock import StreamClock
from a2of_stream.timesync.rig_clock import RigClock

POLL_S = 0.01


class LiveInput:
    """Entering it opens the cameras. They stream from `start`, or from when it is iterated."""

    def __init__(self, config: Config) -> None:
        self.clock, self._config = StreamClock(), config
        self.supervisor = Supervisor(config.sources)
        self._camera = self.supervisor.devices["camera"]
        self._sensor = self.supervisor.devices.get("events", self._camera)

    def __enter__(self) -> Self:
        self.supervisor.__enter__()
        if self._sensor.sensor_size is None:
            self.__exit__()
            raise InputError(f"{self._sensor.name} gives no events: name the event camera in an `events` section")
        if self._sensor is not self._camera:
            try:
                geometry = Geometry(self._config, self.frame_format, self.sensor_size)
                self.clock = RigClock(self._config.sync, geometry.frame_on_sensor)
            except BaseException:
                self.__exit__()
                raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.supervisor.__exit__(*exception)

    def __iter__(self) -> Iterator[Packet]:
        return chain.from_iterable(self.polls())

    def polls(self, duration_s: float | None = None) -> Iterator[list[Packet]]:
        """Start, and poll until `duration_s` have passed or a source has ended."""
        self.start()
        end_s = time.monotonic() + (duration_s or math.inf)
        while not self.ended and time.monotonic() < end_s:
            yield self.poll()

    @property
    def frame_format(self) -> FrameFormat:
        assert self._camera.frame_format
        return self._camera.frame_format

    @property
    def sensor_size(self) -> tuple[int, int]:
        assert self._sensor.sensor_size
        return self._sensor.sensor_size

    @property
    def camera_info(self) -> CameraInfo | None:
        """What the source itself knows."""
        return self._camera.camera_info

    @property
    def ended(self) -> bool:
        return self.supervisor.ended

    @property
    def losses(self) -> Counter[str]:
        return self.supervisor.losses + self.clock.losses

    def report(self) -> dict[str, Any]:
        return {"sources": self.supervisor.report()} | (self.clock.report() if isinstance(self.clock, RigClock) else {})

    def start(self) -> None:
        self.supervisor.start()

    def poll(self, timeout_s: float = POLL_S) -> list[Packet]:
        """What has arrived, which may be nothing after `timeout_s`."""
        packets = [
            replace(packet, host_us=arrival.host_us) if isinstance(packet, Frame) else packet
            for arrival in self.supervisor.poll(timeout_s)
            for packet in self._on_stream_time(arrival)
        ]
        return packets + (self.clock.timer.flush() if self.ended and isinstance(self.clock, RigClock) else [])

    def _on_stream_time(self, arrival: Arrival) -> list[Packet]:
        host_us, device, packet = arrival
        if packet is None:
            marks: list[Packet] = [Break("camera restart")] if device is self._camera else []
            if device is self._sensor:
                self.clock.restart()
                marks.append(EventLoss())
            return [packet for mark in marks for packet in self.clock.push(mark, host_us)]
        # A DAVIS in a two-camera rig gives only what its role asks for.
        on_sensor_clock = isinstance(packet, EventBatch | ImuBatch | Trigger | EventLoss)
        if device is not (self._sensor if on_sensor_clock else self._camera):
            return []
        return self.clock.push(packet, host_us)
