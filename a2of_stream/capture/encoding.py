"""Packets as ring entries: an array as the payload, and the other fields as the label."""

from typing import Any, get_args

import msgpack
import numpy as np

from a2of_stream.capture.ring import Bytes
from a2of_stream.packets import EVENT_DTYPE, IMU_DTYPE, EventBatch, Frame, ImuBatch, Packet, UntimedFrame, event_words

_KINDS = get_args(Packet)
_NOTHING = np.empty(0, np.uint8)


def encode(packet: Packet) -> tuple[int, bytes, Bytes]:
    """How many frames or events it holds, its label and its payload."""
    fields: list[Any] = [getattr(packet, name) for name in packet.__slots__]
    items, payload = 0, _NOTHING
    if isinstance(packet, EventBatch):
        items, payload, fields[0] = len(packet.events), event_words(packet.events).reshape(-1).view(np.uint8), None
    elif isinstance(packet, Frame | UntimedFrame):
        items, payload, fields[0] = 1, packet.image.reshape(-1), packet.image.shape
    elif isinstance(packet, ImuBatch):
        payload, fields[0] = np.ascontiguousarray(packet.samples).view(np.uint8), None
    return items, msgpack.packb([_KINDS.index(type(packet)), *fields], default=lambda number: number.item()), payload


def decode(label: bytes, payload: Bytes) -> Packet:
    index, *fields = msgpack.unpackb(label)
    kind = _KINDS[index]
    if kind is EventBatch:
        fields[0] = payload.view(EVENT_DTYPE)
    elif kind is ImuBatch:
        fields[0] = payload.view(IMU_DTYPE)
    elif kind in (Frame, UntimedFrame):
        fields[0] = payload.reshape(fields[0])
    return kind(*fields)
