"""Frames from a video file."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.recordings.contents import (
    Array,
    Contents,
    Damaged,
    FrameTrack,
    Reading,
    StoredFrame,
    Untimed,
    checked_size,
    damage,
)
from a2of_stream.recordings.formats.detect import TEXT_SUFFIXES

_ERRORS = (av.FFmpegError, OSError, ValueError)


class _Orientation(NamedTuple):
    """How players show a frame. The flips follow the transposition."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False


def _open(path: Path) -> av.container.InputContainer:
    # A playlist under a video's name must not make FFmpeg fetch anything.
    return av.open(str(path.absolute()), options={"protocol_whitelist": "file"})


def read(path: Path, reading: Reading) -> Contents:
    with damage(path, *_ERRORS), _open(path) as container:
        if not container.streams.video:
            raise InputError(f"{path} holds no video")
        stream = container.streams.video[0]
        if stream.codec_context is None:
            raise InputError(f"{path} is in a codec that FFmpeg does not know")
        checked_size(stream.codec_context.height, stream.codec_context.width, path)
        ticks, cut = _index(container, stream)
        time_base, has_pts = stream.time_base, container.format.name != "avi"  # FFmpeg guesses them there
    if not ticks:
        raise Damaged(f"{path} holds no whole frame")
    if cut:
        reading.note_cut(Damaged(f"{path} is cut short"))
    indices, video_us = None, None
    if len(known := sorted({tick for tick in ticks if tick is not None})) == len(ticks) and time_base:
        indices = {tick: index for index, tick in enumerate(known)} if has_pts else None
        video_us = np.rint(np.array(known) * float(time_base * 10**6)).astype(np.int64)
    untimed = Untimed(stamp_files=_stamp_files(path), video_us=video_us, cut=cut)
    return Contents(FrameTrack(partial(_frames, path, indices), len(ticks), untimed=untimed))


def _stamp_files(path: Path) -> list[Path]:
    names = {f"{path.stem}{mark}timestamps{suffix}".lower() for mark in "._-" for suffix in TEXT_SUFFIXES}
    return sorted(file for file in path.parent.glob("*") if file.name.lower() in names and file.is_file())


def _index(container: av.container.InputContainer, stream: av.VideoStream) -> tuple[list[int | None], bool]:
    """Each frame's time in the stream's ticks, without decoding, and whether the video is cut."""
    ticks: list[int | None] = []
    count, end_s = 0, 0.0
    try:
        for packet in container.demux():
            if packet.is_corrupt:
                return ticks, True
            if packet.pts is not None and packet.time_base:
                end_s = max(end_s, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.size and packet.stream_index == stream.index:
                count += 1
                if not packet.is_discard:
                    ticks.append(packet.dts if container.format.name == "avi" else packet.pts)
    except av.FFmpegError:
        return ticks, True
    missing_s = (container.duration or 0) / av.time_base - end_s if end_s else 0
    frame_s = 1 / float(stream.guessed_rate or 25)
    return ticks, missing_s > 1.5 * frame_s and count != stream.frames


def _frames(path: Path, indices: dict[int, int] | None) -> Iterator[StoredFrame]:
    """Frames are known by their ticks, so that one that cannot be decoded does not shift the rest."""
    with damage(path, *_ERRORS), _open(path) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_type = "AUTO"
        orientation = None
        for count, frame in enumerate(container.decode(stream)):
            orientation = orientation or _orientation(frame)
            index = count if indices is None else indices.get(frame.pts)  # type: ignore[arg-type]
            if index is not None and not frame.is_corrupt:
                yield StoredFrame(index, partial(_image, frame, orientation, path))


def _orientation(frame: av.VideoFrame) -> _Orientation:
    """The display matrix shows the pixel (x, y) at (a·x + c·y, b·x + d·y)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return _Orientation()
    (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3).tolist()
    if abs(b) > abs(a):
        return _Orientation(transpose=True, flip_x=c < 0, flip_y=b < 0)
    return _Orientation(flip_x=a < 0, flip_y=d < 0)


def _image(frame: av.VideoFrame, orientation: _Orientation, path: Path) -> Array:
    # A 16-bit format may hold fewer bits, so it stays as it is until their number is known.
    has_16_bits = frame.format.components[0].bits == 16
    if "gray" in frame.format.name:
        pixel_format = "gray16le" if has_16_bits else "gray"
    else:
        pixel_format = "rgb48le" if has_16_bits else "rgb24"
    with damage(path, *_ERRORS):
        image = frame.to_ndarray(format=pixel_format)
    if orientation.transpose:
        image = image.swapaxes(0, 1)
    if orientation.flip_x:
        image = image[:, ::-1]
    return image[::-1] if orientation.flip_y else image
