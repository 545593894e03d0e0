"""The payloads of the topics `events` and `imu`: little-endian records of a fixed width."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from a2of_stream.packets import EVENT_DTYPE, IMU_DTYPE, Events, ImuSamples
from a2of_stream.transport.protocol import Header, MalformedMessage

# `offset_us` counts from the header's `t_us`. The top bit of `y_on` is set for ON.
WIRE_EVENT = np.dtype([("offset_us", "<u4"), ("x", "<u2"), ("y_on", "<u2")])
ON_BIT = 1 << 15
MAX_OFFSET_US = (1 << 32) - 1
MAX_EVENTS = 1 << 23  # in a message
_MAX_TIME_US = 1 << 62


def pack_events(events: Events, until_us: int) -> Iterator[tuple[int, int, NDArray[np.void]]]:
    """`t_us`, `until_us` and the payload of each message. There is one, unless they are very many or far apart."""
    t_us = np.ascontiguousarray(events["t_us"])
    first_us = int(t_us.min(initial=until_us))
    if len(events) > MAX_EVENTS or int(t_us.max(initial=first_us)) - first_us > MAX_OFFSET_US:
        half = len(events) // 2
        yield from pack_events(events[:half], int(t_us[:half].max()))
        yield from pack_events(events[half:], until_us)
        return
    packed = np.empty(len(events), WIRE_EVENT)
    packed["offset_us"], packed["x"] = t_us - first_us, events["x"]
    packed["y_on"] = events["y"] | events["on"] * np.uint16(ON_BIT)
    yield first_us, until_us, packed


def read_events(header: Header, payload: memoryview) -> Events:
    packed, first_us = _records(payload, WIRE_EVENT), header.get("t_us")
    if not (isinstance(first_us, int) and abs(first_us) <= _MAX_TIME_US):
        raise MalformedMessage("the header's t_us is missing or of the wrong type")
    events = np.zeros(len(packed), EVENT_DTYPE)
    events["t_us"], events["x"] = packed["offset_us"].astype(np.int64) + first_us, packed["x"]
    events["y"], events["on"] = packed["y_on"] & (ON_BIT - 1), packed["y_on"] >= ON_BIT
    return events


def read_imu(payload: memoryview) -> ImuSamples:
    return _records(payload, IMU_DTYPE)


def _records(payload: memoryview, dtype: np.dtype[np.void]) -> NDArray[np.void]:
    if len(payload) % dtype.itemsize:
        raise MalformedMessage("the payload ends inside a record")
    return np.frombuffer(payload, dtype)
