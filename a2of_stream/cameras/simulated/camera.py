"""A simulated camera that gives frames and events on one clock, as a DAVIS does."""

import itertools
from collections.abc import Iterator
from typing import Literal

import numpy as np
from pydantic import Field

from a2of_stream.cameras.playback import Playback, later, split_batch
from a2of_stream.cameras.simulated.event_sensor import EventSensor
from a2of_stream.cameras.simulated.scene import PERIOD_US, Scene
from a2of_stream.cameras.source import Source, SourceSettings
from a2of_stream.packets import REORDER_US, EventBatch, Frame, FrameFormat, Packet, join_events

SENSOR_STEPS = 160  # renderings a period from which the events are made


class SceneCameraSettings(SourceSettings):
    """Of a camera that films the simulated scene."""

    width: int = Field(default=346, ge=16, le=2048)
    height: int = Field(default=260, ge=16, le=2048)
    colour: bool = True
    fps: int = Field(default=25, ge=1, le=240)

    @property
    def frame_format(self) -> FrameFormat:
        return FrameFormat(self.height, self.width, 3 if self.colour else 1)


class SimulatorSettings(SceneCameraSettings):
    kind: Literal["simulator"] = "simulator"
    moving_camera: bool = False
    object_size: float = Field(default=1, ge=0.1, le=1)

    def packets(self) -> Iterator[Packet]:
        """Without end. One period is rendered ahead and repeated, so that streaming costs almost nothing."""
        scene = Scene(self.frame_format, self.moving_camera, self.object_size)
        times_us = [PERIOD_US * index // self.fps for index in range(self.fps)]
        period: list[Frame | EventBatch] = [Frame(scene.image(t_us), t_us) for t_us in times_us]
        period += period_of_events((self.height, self.width), self.moving_camera, self.object_size)
        period.sort(key=lambda packet: packet.t_us + REORDER_US if isinstance(packet, Frame) else packet.until_us)
        return (later(packet, lap * PERIOD_US) for lap in itertools.count() for packet in period)

    def open(self) -> Source:
        playback = Playback(self.packets())
        playback.name, playback.frame_format = "simulated camera", self.frame_format
        playback.sensor_size = self.height, self.width
        return playback


def period_of_events(
    sensor_size: tuple[int, int], moving_camera: bool = False, object_size: float = 1
) -> list[EventBatch]:
    """The scene's events in (0, `PERIOD_US`], in batches as a driver gives them."""
    scene, sensor = Scene(FrameFormat(*sensor_size, 1), moving_camera, object_size), EventSensor()
    times_us = [PERIOD_US * step // SENSOR_STEPS for step in range(SENSOR_STEPS + 1)]
    events = join_events([sensor.see(scene.image(t_us) * np.float32(1 / 255), t_us) for t_us in times_us])
    return list(split_batch(EventBatch(events, PERIOD_US), 0))
