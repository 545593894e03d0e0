"""A simulated frame camera and a simulated event sensor that look at one scene, each with a clock of its own.

The scene follows the host's clock, so the two agree without speaking to each other, even after a restart.
"""

import itertools
import random
from collections.abc import Callable, Iterator
from typing import Literal

import cv2
import numpy as np
from pydantic import Field

from a2of_stream.cameras.playback import later
from a2of_stream.cameras.simulated.camera import SceneCameraSettings, period_of_events
from a2of_stream.cameras.simulated.scene import PERIOD_US, Scene
from a2of_stream.cameras.source import Source, SourceSettings
from a2of_stream.packets import EventBatch, Image, Packet, Trigger, UntimedFrame, host_now_us

Timetable = Iterator[tuple[int, Packet]]  # each with the host's time at which it arrives


class SimulatedCameraSettings(SceneCameraSettings):
    kind: Literal["simulated_camera"] = "simulated_camera"
    delay_ms: float = Field(default=50, ge=0, le=2000)  # from mid-exposure to arrival, at the least
    jitter_ms: float = Field(default=3, ge=0, le=2000)  # up to this much more
    lost_frames: float = Field(default=0, ge=0, lt=1)  # their share
    mirrored: bool = False  # as behind a beam splitter; this and the next two call for a calibration
    zoom: float = Field(default=1, ge=0.25, le=4)
    turn_degrees: float = Field(default=0, ge=-180, le=180)

    def images(self) -> list[Image]:
        """Of one period of the scene."""
        scene, size = Scene(self.frame_format), (self.width, self.height)
        view = cv2.getRotationMatrix2D(((self.width - 1) / 2, (self.height - 1) / 2), self.turn_degrees, self.zoom)
        images = (scene.image(exposure_middle_us(index, self.fps)) for index in range(self.fps))
        images = (np.asarray(cv2.warpAffine(image, view, size), np.uint8) for image in images)
        return [image[:, ::-1].copy() if self.mirrored else image for image in images]

    def open(self) -> Source:
        images, luck = self.images(), random.Random(0)

        def timetable(start_us: int) -> Timetable:
            for index in itertools.count(start_us * self.fps // PERIOD_US + 1):
                due_us = exposure_middle_us(index, self.fps) + 1000 * (self.delay_ms + self.jitter_ms * luck.random())
                if luck.random() >= self.lost_frames:
                    yield round(due_us), UntimedFrame(images[index % self.fps], round(due_us))

        source = _Simulated(timetable)
        source.name, source.frame_format = "simulated frame camera", self.frame_format
        return source


class SimulatedSensorSettings(SourceSettings):
    kind: Literal["simulated_sensor"] = "simulated_sensor"
    width: int = Field(default=346, ge=16, le=2048)
    height: int = Field(default=260, ge=16, le=2048)
    drift_ppm: float = Field(default=0, ge=-1000, le=1000)
    trigger_fps: int | None = Field(default=None, ge=1, le=240)  # the camera's `fps`, to join the two by a wire
    exposure_us: int = Field(default=4000, ge=1, le=1_000_000)  # the length of the pulses
    inverted: bool = False  # an exposure then starts with a falling edge
    lost_edges: float = Field(default=0, ge=0, lt=1)  # their share

    def open(self) -> Source:
        period, luck = period_of_events((self.height, self.width)), random.Random(0)

        def timetable(start_us: int) -> Timetable:
            last_us = start_us
            for lap_us in itertools.count(start_us // PERIOD_US * PERIOD_US, PERIOD_US):
                for batch in (batch for batch in period if lap_us + batch.until_us > start_us):
                    due_us = lap_us + batch.until_us
                    to_own_clock_us = round((due_us - start_us) * self.drift_ppm / 1e6) - start_us + PERIOD_US
                    for edge in self._edges(last_us, due_us):
                        if luck.random() >= self.lost_edges:
                            yield due_us, later(edge, to_own_clock_us)
                    yield due_us, later(batch, lap_us + to_own_clock_us)
                    last_us = due_us

        source = _Simulated(timetable)
        source.name, source.sensor_size = "simulated event sensor", (self.height, self.width)
        return source

    def _edges(self, after_us: int, until_us: int) -> Iterator[Trigger]:
        if fps := self.trigger_fps:
            nearest = round(until_us * fps / PERIOD_US)
            for index, starts in itertools.product(range(nearest - 1, nearest + 2), (True, False)):
                t_us = exposure_middle_us(index, fps) + self.exposure_us // 2 * (-1 if starts else 1)
                if after_us < t_us <= until_us:
                    yield Trigger(t_us, starts != self.inverted)


def exposure_middle_us(index: int, fps: int) -> int:
    return index * PERIOD_US // fps


class _Simulated(Source):
    def __init__(self, timetable: Callable[[int], Timetable]) -> None:
        self._make_timetable = timetable

    def start(self) -> None:
        self._timetable = self._make_timetable(host_now_us())
        self._next = next(self._timetable)

    def read(self) -> list[Packet]:
        now_us, packets = host_now_us(), []
        while self._next[0] <= now_us:
            packet, self._next = self._next[1], next(self._timetable)
            if isinstance(packet, UntimedFrame):
                packet = UntimedFrame(packet.image, now_us)
            packets.append(
                EventBatch(packet.events, packet.until_us, now_us) if isinstance(packet, EventBatch) else packet
            )
        return packets
