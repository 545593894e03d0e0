"""Our own MCAP recordings. They are read from the front, so one that was never finished needs no repair."""

import json
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from mcap.exceptions import McapError
from mcap.records import Channel, Chunk, DataEnd, Message, Metadata
from mcap.stream_reader import StreamReader, breakup_chunk
from zstandard import ZstdError

from a2of_stream.errors import InputError
from a2of_stream.geometry.camera_info import CameraInfo
from a2of_stream.packets import Break, EventBatch, EventLoss, Frame, ImuBatch, Trigger
from a2of_stream.recordings.contents import (
    Contents,
    Damaged,
    EventTrack,
    FrameTrack,
    Reading,
    StoredFrame,
    checked_size,
    damage,
)
from a2of_stream.recordings.mcap.messages import FORMAT_VERSION, MAX_CHUNK_BYTES, PROFILE, TOPICS, decode

_MALFORMED = McapError, ZstdError, struct.error, RuntimeError, ValueError, KeyError, TypeError, OverflowError


def read(path: Path, reading: Reading) -> Contents:
    with damage(path, StopIteration, *_MALFORMED):
        stored = next(r.metadata for r in _records(path) if isinstance(r, Metadata) and r.name == PROFILE)
        if stored["version"] != str(FORMAT_VERSION):
            raise InputError(f"{path} has format version {stored['version']}, and this release reads {FORMAT_VERSION}")
        size = checked_size(int(stored["sensor_height"]), int(stored["sensor_width"]), path)
        settings = dict(json.loads(stored["settings"]))
        intrinsics = json.loads(stored.get("camera_info", "null"))  # earlier recordings have none
        camera_info = CameraInfo.from_dict(dict(intrinsics)) if intrinsics else None
        reading.details["recorded by"] = stored["software"]
    degraded: dict[int, str] = {}  # by stored time, for the frames that have been read
    events = EventTrack(partial(_packets, path, EventBatch, EventLoss, Trigger, ImuBatch), size, has_triggers=True)
    camera = settings.get("camera")
    davis_alone = isinstance(camera, dict) and camera.get("kind") == "davis" and not settings.get("events")
    metadata = {"settings": settings, "degraded": degraded}
    frames = FrameTrack(partial(_frames, path, degraded))
    return Contents(frames, events, metadata, one_clock=davis_alone, camera_info=lambda _: camera_info)


def _records(path: Path) -> Iterator[object]:
    with path.open("rb") as file:
        for record in StreamReader(file, emit_chunks=True, record_size_limit=MAX_CHUNK_BYTES).records:
            if isinstance(record, DataEnd):
                return
            if not isinstance(record, Chunk):
                yield record
            elif record.uncompressed_size > MAX_CHUNK_BYTES:
                raise Damaged(f"{path} has a chunk that is larger than the limit of {MAX_CHUNK_BYTES >> 20} MiB")
            else:
                yield from breakup_chunk(record, validate_crc=True)


def _packets(path: Path, *kinds: type) -> Iterator[Any]:
    wanted, channels = {TOPICS[kind]: kind for kind in kinds}, {}
    with damage(path, *_MALFORMED):
        for record in _records(path):
            if isinstance(record, Channel) and record.topic in wanted:
                channels[record.id] = wanted[record.topic]
            elif isinstance(record, Message) and record.channel_id in channels:
                yield decode(channels[record.channel_id], record.data)


def _frames(path: Path, degraded: dict[int, str]) -> Iterator[StoredFrame | Break]:
    for packet in _packets(path, Frame, Break):
        if isinstance(packet, Frame) and packet.degraded:
            degraded[packet.t_us] = packet.degraded
        yield packet if isinstance(packet, Break) else StoredFrame(packet.t_us, packet.image.view, packet.exposure_us)
