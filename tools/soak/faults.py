"""The simulated camera, with whichever fault a file names."""

from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from a2of_stream.cameras.playback import later, time_of
from a2of_stream.cameras.simulated.camera import SimulatorSettings
from a2of_stream.cameras.source import Source
from a2of_stream.capture.producer import event_ring_bytes
from a2of_stream.packets import EVENT_DTYPE, EventBatch, Frame, Packet, make_events


def current_fault(orders: Path) -> str:
    with suppress(FileNotFoundError):
        return orders.read_text()
    return ""


class FaultySettings(SimulatorSettings):
    orders: Path

    def open(self) -> Source:
        return _FaultyCamera(super().open(), self)


class _FaultyCamera(Source):
    def __init__(self, camera: Source, settings: FaultySettings) -> None:
        self._camera, self._settings = camera, settings
        self.name, self.frame_format, self.sensor_size = camera.name, camera.frame_format, camera.sensor_size
        self._fault, self._offset_us, self._now_us = "", 0, 0
        blocks = np.random.default_rng(0).integers(0, 256, (9, 12, settings.frame_format.channels), np.uint8)
        self._other_scene = cv2.resize(blocks, (settings.width, settings.height), interpolation=cv2.INTER_NEAREST)

    def read(self) -> list[Packet]:
        fault, packets = current_fault(self._settings.orders), list[Packet]()
        begins, self._fault = fault != self._fault, fault
        if begins and fault == "clock reset":
            self._offset_us = -self._now_us
        if begins and fault == "event storm":
            packets.append(self._storm())
        for packet in self._camera.read():
            self._now_us = max(self._now_us, time_of(packet) or 0)
            if isinstance(packet, Frame) and fault == "scene cut":
                packet = Frame(np.asarray(self._other_scene), packet.t_us)
            elif isinstance(packet, Frame) and fault == "frame size":
                packet = Frame(packet.image.repeat(2, 0).repeat(2, 1), packet.t_us)
            if isinstance(packet, Frame) or fault != "silent sensor":
                packets.append(packet)
        return [later(packet, self._offset_us) for packet in packets]

    def _storm(self) -> EventBatch:
        count = 10 * event_ring_bytes(self.sensor_size) // EVENT_DTYPE.itemsize
        y, x = np.divmod(np.arange(count) % (self._settings.width * self._settings.height), self._settings.width)
        return EventBatch(make_events(np.full(count, self._now_us), x, y, True), self._now_us)
