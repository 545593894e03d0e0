"""Keeps one producer running for each device, and reads their rings."""

import logging
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from typing import Any, NamedTuple

from typing_extensions import Self

from a2of_stream.cameras.source import SourceSettings
from a2of_stream.capture.process import ProducerProcess
from a2of_stream.common.backoff import Backoff
from a2of_stream.errors import DeviceError, InputError
from a2of_stream.geometry.camera_info import CameraInfo
from a2of_stream.packets import FrameFormat, Packet, host_now_us

FIRST_BACKOFF_S = 0.1
MAX_BACKOFF_S = 1.0
CLOSE_GRACE_S = 1.0

log = logging.getLogger(__name__)


@dataclass
class Device:
    settings: SourceSettings
    process: ProducerProcess | None = None
    state: str = "opening"  # then ready, streaming, lost or ended
    name: str = ""
    frame_format: FrameFormat | None = None
    sensor_size: tuple[int, int] | None = None
    camera_info: CameraInfo | None = None
    restarts: int = 0
    failure: str | None = None
    backoff: Backoff = field(default_factory=lambda: Backoff(FIRST_BACKOFF_S, MAX_BACKOFF_S))


class Arrival(NamedTuple):
    host_us: int
    device: Device
    packet: Packet | None  # None when the device's producer has failed


class Supervisor:
    """Entering it opens every device, or raises what the first that fails says. Later failures are restarted."""

    def __init__(self, sources: Mapping[str, SourceSettings]) -> None:
        self.devices = {role: Device(settings) for role, settings in sources.items()}
        self.losses: Counter[str] = Counter()
        self._streaming = False

    def __enter__(self) -> Self:
        self._eventfd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        with ExitStack() as on_failure:
            on_failure.push(self)
            for device in self.devices.values():
                device.process = ProducerProcess(device.settings, self._eventfd)
            while any(device.state == "opening" for device in self.devices.values()):
                self.poll(0.05)
            on_failure.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        with ExitStack() as closing:
            closing.callback(os.close, self._eventfd)
            for device in self.devices.values():
                if device.process:
                    closing.callback(device.process.close, CLOSE_GRACE_S if device.process.opened else 0)

    def start(self) -> None:
        self._streaming = True
        os.eventfd_write(self._eventfd, 1)  # so that the next poll tells the producers at once

    @property
    def ended(self) -> bool:
        return any(device.state == "ended" for device in self.devices.values())

    def poll(self, timeout_s: float) -> list[Arrival]:
        """All that has arrived, in order. If nothing has, it waits up to `timeout_s` for something."""
        controls = [device.process.control for device in self.devices.values() if device.process]
        wait([self._eventfd, *controls], timeout_s)
        with suppress(BlockingIOError):
            os.eventfd_read(self._eventfd)
        arrivals = [arrival for role, device in self.devices.items() for arrival in self._tend(role, device)]
        return sorted(arrivals, key=lambda arrival: arrival.host_us)

    def report(self) -> dict[str, dict[str, Any]]:
        return {
            role: {key: getattr(device, key) for key in ("name", "state", "restarts", "failure")}
            | {"pid": device.process.pid if device.process else None}
            for role, device in self.devices.items()
        }

    def _tend(self, role: str, device: Device) -> list[Arrival]:
        if device.process is None:
            if device.state == "lost" and device.backoff.due:
                device.process = ProducerProcess(device.settings, self._eventfd)
                device.restarts += 1
            return []
        process = device.process
        process.listen()
        if process.opened and device.state in ("opening", "lost"):
            self._adopt(role, device, process.opened)
        if device.state == "ready" and self._streaming:
            device.state = "streaming"
            process.go()
        arrivals = [Arrival(host_us, device, packet) for host_us, packet in process.read(self.losses)]
        if arrivals:
            device.backoff.reset()
        if process.outcome is None:
            return arrivals
        device.process = None
        process.close(0)
        if "ended" in process.outcome:
            device.state = "ended"
            return arrivals
        if device.state == "opening" or (process.outcome.get("bad_input") and device.settings.is_file):
            raise (InputError if process.outcome.get("bad_input") else DeviceError)(process.outcome["failed"])
        self._lose(role, device, process.outcome["failed"].splitlines()[0])
        return [*arrivals, Arrival(host_now_us(), device, None)]

    def _adopt(self, role: str, device: Device, opened: dict[str, Any]) -> None:
        if device.state == "lost":
            log.info("%s is back: %s", role, opened["name"], extra={"event": "source_back", "role": role})
        device.state, device.name, device.failure = "ready", opened["name"], None
        device.frame_format = opened["frame_format"] and FrameFormat(*opened["frame_format"])
        device.sensor_size = opened["sensor_size"] and tuple(opened["sensor_size"])
        device.camera_info = opened["camera_info"] and CameraInfo.from_dict(opened["camera_info"])

    def _lose(self, role: str, device: Device, failure: str) -> None:
        self.losses[f"{role} failures"] += device.state != "lost"
        if failure != device.failure:
            log.warning("%s: %s; opening it again", role, failure, extra={"event": "source_lost", "role": role})
        device.state, device.failure = "lost", failure
        device.backoff.failed()
