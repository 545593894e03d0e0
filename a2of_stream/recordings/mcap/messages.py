"""Version 1 of our own recordings: each packet is one msgpack message in an MCAP file. docs/record.md describes it."""

from typing import Any

import msgpack
import numpy as np

from a2of_stream.packets import (
    IMU_DTYPE,
    Break,
    EventBatch,
    EventLoss,
    Frame,
    FrameFormat,
    ImuBatch,
    Trigger,
    make_events,
)

PROFILE = "a2of-stream"  # in the file's header, and the name of its metadata record
FORMAT_VERSION = 1
TOPICS = {
    Frame: "/frames",
    Break: "/breaks",
    EventBatch: "/events",
    EventLoss: "/event_losses",
    Trigger: "/triggers",
    ImuBatch: "/imu",
}
MAX_CHUNK_BYTES = 1 << 28  # more than a chunk that ends with the largest frame

Recorded = Frame | Break | EventBatch | EventLoss | Trigger | ImuBatch


def encode(packet: Recorded) -> bytes:
    fields: dict[str, Any] = {}
    if isinstance(packet, Frame):
        fields = {"t_us": int(packet.t_us), "degraded": packet.degraded, **FrameFormat.of(packet.image)._asdict()}
        fields["pixels"] = np.ascontiguousarray(packet.image).data
        fields["exposure_us"] = None if packet.exposure_us is None else int(packet.exposure_us)
    elif isinstance(packet, EventBatch):
        fields = _event_columns(packet)
    elif isinstance(packet, ImuBatch):
        fields = {"samples": packet.samples.tobytes()}
    elif isinstance(packet, Trigger):
        fields = {"t_us": int(packet.t_us), "rising": bool(packet.rising)}
    elif isinstance(packet, Break):
        fields = {"cause": packet.cause}
    return msgpack.packb(fields)


def decode(kind: type, message: bytes) -> Recorded:
    """A malformed message raises `ValueError`, `KeyError`, `TypeError` or `OverflowError`."""
    fields = msgpack.unpackb(message)
    if kind is Frame:
        shape = FrameFormat(fields["height"], fields["width"], fields["channels"]).shape
        image = np.frombuffer(fields["pixels"], np.uint8).reshape(shape)
        degraded = fields["degraded"] and str(fields["degraded"])
        exposure_us = fields.get("exposure_us")  # earlier recordings have none
        return Frame(image.copy(), int(fields["t_us"]), degraded=degraded, exposure_us=exposure_us and int(exposure_us))
    if kind is ImuBatch:
        return ImuBatch(np.frombuffer(fields["samples"], IMU_DTYPE).copy())
    if kind is EventBatch:
        t_us = np.frombuffer(fields["steps_us"], f"<i{fields['step_bytes']}").cumsum(dtype=np.int64)
        x, y = np.frombuffer(fields["x"], "<u2"), np.frombuffer(fields["y"], "<u2")
        on = np.unpackbits(np.frombuffer(fields["on"], np.uint8), count=len(t_us))
        return EventBatch(make_events(t_us + fields["start_us"], x, y, on.view(bool)), int(fields["until_us"]))
    if kind is Trigger:
        return Trigger(int(fields["t_us"]), bool(fields["rising"]))
    return Break(str(fields["cause"])) if kind is Break else EventLoss()


def _event_columns(batch: EventBatch) -> dict[str, Any]:
    """About five bytes an event in place of sixteen, in columns that LZ4 then shortens."""
    events = batch.events
    t_us = events["t_us"]
    steps_us = np.zeros(len(events), np.int64)
    np.subtract(t_us[1:], t_us[:-1], out=steps_us[1:])
    longest_us = max(int(steps_us.max(initial=0)), -int(steps_us.min(initial=0)))
    step_bytes = next((size for size in (1, 2, 4) if longest_us < 2 ** (8 * size - 1)), 8)
    return {
        "start_us": int(t_us[0] if len(events) else batch.until_us),
        "until_us": int(batch.until_us),
        "step_bytes": step_bytes,
        "steps_us": steps_us.astype(f"<i{step_bytes}").data,
        "x": events["x"].copy().data,
        "y": events["y"].copy().data,
        "on": np.packbits(events["on"].copy()).data,
    }
