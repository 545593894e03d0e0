"""The last seconds of a stream as JPEGs, its recent status messages, and the clips that pages have frozen."""

import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from a2of_stream.packets import Frame
from a2of_stream.sinks.files import open_output
from a2of_stream.sinks.side_by_side import SideBySide
from a2of_stream.transport.protocol import MalformedMessage, ReceivedFrame, decode_jpeg, encode_jpeg
from a2of_stream.transport.subscriber import Subscriber
from a2of_stream.viewer.flow_colour import FlowPainter

MAX_BYTES = 256 << 20
MAX_FRAMES = 50_000
_KEPT_CLIPS = 3
_KEPT_STATUSES = 61
_FLOW_LEASE_S = 3.0  # flow costs the pipeline time, so it is asked for only while a page shows it
_FLOW_STEP_US = 4000
_FLOW_HELD_US = 250_000
_SILENCE_S = 3.0


@dataclass(frozen=True, slots=True)
class Moment:
    """A frame, with the captured frame and the flow picture that were the newest at its time."""

    number: int
    t_us: int
    interpolated: bool
    degraded: str | None
    jpeg: bytes
    captured_jpeg: bytes
    captured_t_us: int
    flow_jpeg: bytes
    flow_scale_px: float

    @property
    def size_bytes(self) -> int:
        return len(self.jpeg) + len(self.flow_jpeg)


class History:
    """`record` runs in one thread. Any other may read."""

    def __init__(self, subscriber: Subscriber, seconds: float) -> None:
        self._subscriber, self._span_us = subscriber, seconds * 1e6
        self._changed = threading.Condition()
        self._moments: deque[Moment] = deque()
        self._bytes = self._count = 0
        self._clips: dict[str, list[Moment]] = {}
        self._statuses: deque[dict[str, Any]] = deque(maxlen=_KEPT_STATUSES)
        self._status: dict[str, Any] | None = None
        self._stream = ""
        self._heard_s = self._flow_asked_s = -math.inf
        self._painter = FlowPainter()
        self._flow: tuple[int, bytes] | None = None

    def record(self) -> None:
        """Until the subscriber is closed."""
        while True:
            try:
                self._add(self._subscriber.receive(timeout_s=0.1))
            except TimeoutError:
                pass
            except EOFError:
                return
            self._note_status(self._subscriber.status)
            self._subscriber.set_flow(time.monotonic() - self._flow_asked_s < _FLOW_LEASE_S)

    def ask_for_flow(self) -> None:
        self._flow_asked_s = time.monotonic()

    def newest(self, other_than: int, timeout_s: float) -> Moment | None:
        with self._changed:
            fresh = self._changed.wait_for(lambda: self._moments and self._count != other_than, timeout_s)
            return self._moments[-1] if fresh else None

    def freeze(self) -> tuple[str, list[Moment]]:
        with self._changed:
            name = secrets.token_hex(8)
            self._clips[name] = list(self._moments)
            if len(self._clips) > _KEPT_CLIPS:
                del self._clips[next(iter(self._clips))]
            return name, self._clips[name]

    def clip(self, name: str) -> list[Moment]:
        return self._clips[name]

    def summary(self) -> dict[str, Any]:
        with self._changed:
            if self._status and self._status.get("final") and self._status["stream"] == (self._stream or None):
                state = "ended"
            else:
                state = "live" if time.monotonic() - self._heard_s < _SILENCE_S else "waiting"
            return {
                "endpoint": self._subscriber.endpoint,
                "state": state,
                "lost": self._subscriber.lost,
                "statuses": list(self._statuses),
            }

    def _note_status(self, status: dict[str, Any] | None) -> None:
        if status is not None and status is not self._status:
            with self._changed:
                if self._status and status["stream"] != self._status["stream"]:
                    self._statuses.clear()
                self._status, self._heard_s = status, time.monotonic()
                self._statuses.append(_plain(status))

    def _add(self, frame: ReceivedFrame) -> None:
        continues = frame.stream == self._stream and frame.t_us >= self._moments[-1].t_us
        jpeg, flow_jpeg = bytes(frame.payload), self._flow_picture(frame)
        held = self._moments[-1] if continues and frame.interpolated else None
        captured = (held.captured_jpeg, held.captured_t_us) if held else (jpeg, frame.t_us)
        with self._changed:
            self._count += 1
            moment = Moment(
                self._count, frame.t_us, frame.interpolated, frame.degraded, jpeg, *captured, flow_jpeg,
                self._painter.scale_px,
            )  # fmt: skip
            while self._moments and (
                not continues
                or frame.t_us - self._moments[0].t_us > self._span_us
                or self._bytes > MAX_BYTES
                or len(self._moments) >= MAX_FRAMES
            ):
                self._bytes -= self._moments.popleft().size_bytes
            self._moments.append(moment)
            self._bytes += moment.size_bytes
            self._stream, self._heard_s = frame.stream, time.monotonic()
            self._changed.notify_all()

    def _flow_picture(self, frame: ReceivedFrame) -> bytes:
        if self._flow and not 0 <= frame.t_us - self._flow[0] < _FLOW_HELD_US:
            self._flow = None
        if frame.flow is not None and (not self._flow or frame.t_us - self._flow[0] >= _FLOW_STEP_US):
            self._flow = frame.t_us, encode_jpeg(self._painter.paint(frame.flow), 90).tobytes()
        return self._flow[1] if self._flow else b""


def save_clip(clip: Sequence[Moment], path: Path, slowdown: float, side_by_side: bool) -> None:
    video = open_output(path, slowdown=slowdown)
    first = next((index for index, moment in enumerate(clip) if not moment.interpolated), 0) if side_by_side else 0
    with SideBySide(video) if side_by_side else video as sink:
        for moment in clip[first:]:
            try:
                sink.write(Frame(decode_jpeg(moment.jpeg), moment.t_us, moment.interpolated))
            except MalformedMessage:
                continue


def _plain(value: Any, depth: int = 4) -> Any:
    """What JSON can hold of a status: msgpack also allows NaN, bytes and deep nesting."""
    if isinstance(value, dict) and depth:
        return {str(key): _plain(inner, depth - 1) for key, inner in value.items()}
    return value if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)) else None
