"""iniVation's aedat4, as DV records it."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import aedat
import numpy as np

from a2of_stream.packets import ImuBatch, make_imu_from_g
from a2of_stream.recordings.contents import (
    Chunk,
    Columns,
    Contents,
    Damaged,
    Edges,
    EventTrack,
    FrameTrack,
    Reading,
    StoredFrame,
    checked_size,
    choose,
    damage,
)

MAX_HEADER_BYTES = 1 << 22
EXTERNAL_INPUT, GENERATOR, READOUT, EXPOSURE, CLOCK_RESET = range(5)  # as trigger channels
# Whether each of DV's trigger types is a rising edge, and its channel.
_TRIGGER_TYPES = [
    (True, CLOCK_RESET),
    (True, EXTERNAL_INPUT),
    (False, EXTERNAL_INPUT),
    (True, EXTERNAL_INPUT),  # a whole pulse
    (True, GENERATOR),
    (False, GENERATOR),
    (True, READOUT),
    (False, READOUT),
    (True, EXPOSURE),
    (False, EXPOSURE),
]
_RISING, _CHANNEL = map(np.array, zip(*_TRIGGER_TYPES))


def read(path: Path, reading: Reading) -> Contents:
    with _decoder_errors(path), damage(path, ValueError, ElementTree.ParseError, struct.error):
        sources = _sources(path)
        streams = aedat.Decoder(path).id_to_stream()
    cameras: dict[str, dict[str, int]] = {}
    for number, stream in sorted(streams.items()):
        cameras.setdefault(sources.get(number, ""), {}).setdefault(stream["type"], number)
    cameras = {name: kinds for name, kinds in cameras.items() if set(kinds) != {"imus"}}
    camera = choose(cameras, reading.options.camera, "camera", "--camera", path) or {}
    sizes = {
        kind: checked_size(streams[number]["height"], streams[number]["width"], path)
        for kind, number in camera.items()
        if kind in ("frame", "events")
    }
    contents = Contents(one_clock=True)  # both are streams of one camera
    if "frame" in camera:
        contents.frames = FrameTrack(partial(_frames, path, camera["frame"]))
    if "events" in camera:
        chunks = partial(_chunks, path, {camera["events"], camera.get("triggers", -1), camera.get("imus", -1)})
        contents.events = EventTrack(
            chunks, sizes["events"], has_triggers="triggers" in camera, trigger_channel=EXTERNAL_INPUT
        )
    return contents


@contextmanager
def _decoder_errors(path: Path) -> Iterator[None]:
    try:
        with damage(path, RuntimeError):
            yield
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # of Rust; the class cannot be imported
            raise
        raise Damaged(f"{path} is cut short or damaged (a packet is malformed)") from error


def _sources(path: Path) -> dict[int, str]:
    """Each stream's camera, which the decoder does not tell."""
    with path.open("rb") as file:
        (length,) = struct.unpack("<14xI", file.read(18))
        if length > MAX_HEADER_BYTES:
            raise Damaged(f"{path} has a header of {length} bytes, and the limit is {MAX_HEADER_BYTES >> 20} MiB")
        description = re.search(rb"<dv\b.*</dv>", file.read(length), re.DOTALL)
    if not description:
        raise ValueError("its header does not describe its streams")
    nodes = ElementTree.fromstring(description[0]).findall("node/node")
    return {int(node.get("name", "")): node.findtext("node/attr[@key='source']", "") for node in nodes}


def _packets(path: Path, streams: set[int]) -> Iterator[dict[str, Any]]:
    with _decoder_errors(path):
        yield from (packet for packet in aedat.Decoder(path) if packet["stream_id"] in streams)


def _frames(path: Path, stream: int) -> Iterator[StoredFrame]:
    for packet in _packets(path, {stream}):
        frame = packet["frame"]
        begin_us, end_us = frame["exposure_begin_t"], frame["exposure_end_t"]
        has_exposure = 0 < begin_us <= end_us
        t_us = (begin_us + end_us) // 2 if has_exposure else frame["t"]
        yield StoredFrame(t_us, frame["pixels"].view, (end_us - begin_us or None) if has_exposure else None)


def _chunks(path: Path, streams: set[int]) -> Iterator[Chunk]:
    for packet in _packets(path, streams):
        if "events" in packet:
            events = packet["events"]
            yield Columns(events["t"].view(np.int64), events["x"], events["y"], events["on"])
        elif "imus" in packet:
            readings = packet["imus"]
            acceleration_g, angular_velocity_deg_s = (
                np.column_stack([readings[f"{sensor}_{axis}"] for axis in "xyz"])
                for sensor in ("accelerometer", "gyroscope")
            )
            yield ImuBatch(make_imu_from_g(readings["t"].view(np.int64), acceleration_g, angular_velocity_deg_s))
        else:
            kinds = packet["triggers"]["source"]
            yield Edges(packet["triggers"]["t"], _RISING.take(kinds, mode="clip"), _CHANNEL.take(kinds, mode="clip"))
