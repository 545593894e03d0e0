"""Encodes frames, each at its own time, into a file or to a server."""

import contextlib
from collections import deque
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from a2of_stream.packets import Frame
from a2of_stream.sinks.pictures import fit

TICKS_PER_S = 1_000_000
_LONE_FRAME_TICKS = 40_000
_KEYFRAME_EVERY_TICKS = TICKS_PER_S  # so that players can seek and join, whatever the rate


class VideoFormat(NamedTuple):
    container: str
    codec: str
    codec_options: dict[str, str]
    container_options: dict[str, str]


# Without B-frames, packets leave the encoder in the order of their times.
H264 = {"preset": "ultrafast", "crf": "16", "bf": "0"}
_VP9 = {"deadline": "realtime", "cpu-used": "8", "crf": "24", "b": "0", "row-mt": "1", "lag-in-frames": "0"}
_INDEX_FIRST = {"movflags": "faststart", "video_track_timescale": str(TICKS_PER_S)}
FILE_FORMATS = {
    ".mp4": VideoFormat("mp4", "libx264", H264, _INDEX_FIRST),
    ".mov": VideoFormat("mov", "libx264", H264, _INDEX_FIRST),
    ".mkv": VideoFormat("matroska", "libx264", H264, {}),
    ".webm": VideoFormat("webm", "libvpx-vp9", _VP9, {}),
    ".webp": VideoFormat("webp", "libwebp_anim", {"quality": "88"}, {"loop": "0"}),
}


class VideoEncoder:
    """The first frame sets the size and the zero of time. Later frames of another size are fitted into it."""

    MAX_HELD_FRAMES = 1  # with the zerolatency tune

    def __init__(self, target: str, video_format: VideoFormat, slowdown: float = 1.0) -> None:
        import av

        self._format, self._slowdown = video_format, slowdown
        self._container = av.open(target, "w", video_format.container, container_options=video_format.container_options)
        self._stream: Any = None
        self._first: Frame | None = None
        self._ticks = -1
        self._keyframe_ticks = 0
        self._step_ticks = _LONE_FRAME_TICKS
        self._packets: deque[Any] = deque()

    def write(self, frame: Frame) -> None:
        if self._first is None:  # the encoder is opened with a rate, which takes two frames to know
            self._first = frame
            return
        ticks = round((frame.t_us - self._first.t_us) * self._slowdown)
        if self._stream is None:
            self._start(self._first, max(ticks, 1))
        self._encode(frame, ticks)

    def finish(self) -> None:
        if self._first is not None:
            if self._stream is None:
                self._start(self._first, _LONE_FRAME_TICKS)
            self._packets.extend(self._stream.encode(None))
            self._mux(keep=0)
        self._container.close()

    def abandon(self) -> None:
        with contextlib.suppress(Exception):
            self._container.close()

    def _start(self, first: Frame, step_ticks: int) -> None:
        rate = Fraction(TICKS_PER_S, min(step_ticks, 1000 * TICKS_PER_S)).limit_denominator(1001)
        stream: Any = self._container.add_stream(self._format.codec, rate, dict(self._format.codec_options))
        self._stream = stream
        self._size = first.image.shape[:2]
        codec = stream.codec_context
        codec.height, codec.width = (side + side % 2 for side in self._size)  # 4:2:0 colour needs even sides
        codec.pix_fmt = "yuv420p"
        stream.time_base = codec.time_base = Fraction(1, TICKS_PER_S)
        # Limited range and the BT.601 matrix, as the conversion makes it. Untagged, players guess by the size.
        codec.color_range, codec.colorspace, codec.color_primaries, codec.color_trc = 1, 6, 1, 13
        codec.thread_type = "SLICE" if self._format.codec_options.get("tune") == "zerolatency" else "FRAME"
        self._encode(first, 0)

    def _encode(self, frame: Frame, ticks: int) -> None:
        import av
        import cv2

        image: Any = fit(frame.image, *self._size)
        if any(side % 2 for side in self._size):
            image = cv2.copyMakeBorder(image, 0, self._size[0] % 2, 0, self._size[1] % 2, cv2.BORDER_REPLICATE)
        if image.ndim == 2:
            planes: Any = np.full((len(image) * 3 // 2, image.shape[1]), 128, np.uint8)
            cv2.convertScaleAbs(image, planes[: len(image)], 219 / 255, 16)
        else:
            planes = cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420)
        picture = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
        picture.pts = self._ticks = max(ticks, self._ticks + 1)
        picture.time_base = Fraction(1, TICKS_PER_S)
        if self._ticks - self._keyframe_ticks >= _KEYFRAME_EVERY_TICKS and self._step_ticks < TICKS_PER_S // 10:
            picture.pict_type, self._keyframe_ticks = av.video.frame.PictureType.I, self._ticks
        self._packets.extend(self._stream.encode(picture))
        self._mux(keep=1)

    def _mux(self, keep: int) -> None:
        """A packet lasts until the next, and the last one as long as the one before."""
        while len(self._packets) > keep:
            packet = self._packets.popleft()
            if self._packets:
                self._step_ticks = self._packets[0].pts - packet.pts
            packet.duration = self._step_ticks
            self._container.mux(packet)
