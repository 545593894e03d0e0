"""A producer process: reads one device into the rings. Its arguments are four inherited file descriptors.

Messages are JSON.
Takes: {module, name, settings}, which names a `SourceSettings` class and gives its values; then "go"; then "stop".
Sends: {opened: {name, frame_format, sensor_size, camera_info}}; at the end {ended: true}, or
{failed: message, bad_input: bool}.
"""

import ctypes
import importlib
import json
import math
import os
import signal
import sys
import time
from contextlib import closing, suppress
from multiprocessing.connection import Connection

from a2of_stream.cameras.source import IDLE_S, Source
from a2of_stream.capture.encoding import encode
from a2of_stream.capture.ring import RingWriter
from a2of_stream.common.redaction import redact
from a2of_stream.errors import DeviceError, InputError, ProductError
from a2of_stream.packets import EVENT_DTYPE, Break, EventBatch, Frame, FrameFormat, Packet, UntimedFrame, host_now_us

MIB = 1 << 20
DISCARD_PERIOD_S = 0.05
_PR_SET_PDEATHSIG = 1


def frame_ring_bytes(frame_format: FrameFormat | None) -> int:
    frame_bytes = math.prod(frame_format or [0])
    return max(min(64 * frame_bytes, 128 * MIB), 4 * frame_bytes, MIB)


def event_ring_bytes(sensor_size: tuple[int, int] | None) -> int:
    """At 720p, a quarter of a second of 30 million events a second."""
    return min(max(256 * math.prod(sensor_size), 8 * MIB), 128 * MIB) if sensor_size else MIB


class _Rings:
    """Frames have a ring to themselves, so that a storm of events cannot cost one."""

    def __init__(self, source: Source, frame_memory: int, event_memory: int) -> None:
        self.frames = RingWriter(frame_memory, frame_ring_bytes(source.frame_format))
        self.events = RingWriter(event_memory, event_ring_bytes(source.sensor_size))

    def write(self, packet: Packet) -> None:
        ring = self.frames if isinstance(packet, Frame | UntimedFrame | Break) else self.events
        if isinstance(packet, EventBatch):
            most = ring.max_payload_bytes // EVENT_DTYPE.itemsize
            while len(packet.events) > most:
                part = packet.events[:most]
                ring.write(time.monotonic_ns(), *encode(EventBatch(part, int(part["t_us"].max()), packet.host_us)))
                packet = EventBatch(packet.events[most:], packet.until_us, packet.host_us)
        elif isinstance(packet, Frame | UntimedFrame) and packet.image.nbytes > ring.max_payload_bytes:
            raise DeviceError(f"the frames have grown to {FrameFormat.of(packet.image)}")  # a restart makes room
        ring.write(time.monotonic_ns(), *encode(packet))


def _produce(control: Connection, frame_memory: int, event_memory: int, eventfd: int) -> None:
    order = json.loads(control.recv_bytes())
    settings = getattr(importlib.import_module(order["module"]), order["name"]).model_validate_json(order["settings"])
    with closing(settings.open()) as source:
        rings = _Rings(source, frame_memory, event_memory)
        opened = {key: getattr(source, key) for key in ("name", "frame_format", "sensor_size")}
        _send(control, opened=opened | {"camera_info": source.camera_info and source.camera_info.as_dict()})
        while not control.poll(DISCARD_PERIOD_S):
            source.discard()
        if json.loads(control.recv_bytes()) != "go":
            return
        source.start()
        while not control.poll():
            rings.frames.heartbeat(host_now_us())
            packets = source.read()
            for packet in packets:
                rings.write(packet)
            if packets:
                os.eventfd_write(eventfd, 1)
            else:
                time.sleep(IDLE_S)


def _send(control: Connection, **message: object) -> None:
    with suppress(ConnectionError):
        control.send_bytes(json.dumps(message, default=int).encode())


def main() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # works even while it is frozen in a driver
    handle, *others = map(int, sys.argv[1:])
    control = Connection(handle)
    try:
        _produce(control, *others)
    except EOFError:
        _send(control, ended=True)
    except Exception as error:
        message = str(error) if isinstance(error, ProductError) else f"{type(error).__name__}: {error}"
        _send(control, failed=redact(message), bad_input=isinstance(error, InputError))
