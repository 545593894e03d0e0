"""Frames from a video file."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import av
import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.sources.recordings.contents import (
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
from a2of_stream.sources.recordings.formats import TEXT_SUFFIXES

_ERRORS = (av.FFmpegError, OSError, ValueError)


def _open(path: Path) -> av.container.InputContainer:
    # A playlist under a video's name must not make FFmpeg fetch anything.
    return av.open(str(path.absolute()), options={"protocol_whitelist": "file"}, metadata_errors="replace")


def read(path: Path, reading: Reading) -> Contents:
    with damage(path, *_ERRORS), _open(path) as container:
        if not container.streams.video:
            raise InputError(f"{path} holds no video")
        stream = container.streams.video[0]
        if stream.codec_context is None:
            raise InputError(f"{path} is in a codec that FFmpeg does not know")
        checked_size(stream.height, stream.width, path)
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
    names = [f"{path.stem}{mark}timestamps{suffix}" for mark in "._-" for suffix in TEXT_SUFFIXES]
    stamp_files = [file for name in names if (file := path.with_name(name)).is_file()]
    untimed = Untimed(stamp_files=stamp_files, video_us=video_us, cut=cut)
    return Contents(FrameTrack(partial(_frames, path, indices), len(ticks), untimed=untimed))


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
                ticks += [] if packet.is_discard else [packet.dts if container.format.name == "avi" else packet.pts]
    except av.FFmpegError:
        return ticks, True
    missing_s = (container.duration or 0) / av.time_base - end_s if end_s else 0
    frame_s = 1 / float(stream.guessed_rate or 25)
    return ticks, missing_s > 1.5 * frame_s and count != stream.frames


def _frames(path: Path, indices: dict[int, int] | None) -> Iterator[StoredFrame]:
    """Frames are known by their ticks, so that one that cannot be decoded does not shift the rest."""
    with damage(path, *_ERRORS), _open(path) as container:
        stream = container.streams.video[0]
        stream.thread_type = "AUTO"
        for count, frame in enumerate(container.decode(stream)):
            index = count if indices is None else indices.get(frame.pts)  # type: ignore[arg-type]
            if index is not None and not frame.is_corrupt:
                yield StoredFrame(index, partial(_image, frame, path))


def _image(frame: av.VideoFrame, path: Path) -> Array:
    name = frame.format.name
    with damage(path, *_ERRORS):
        return frame.to_ndarray(
            format="gray16le" if name.startswith("gray16") else "gray" if "gray" in name else "rgb24"
        )
