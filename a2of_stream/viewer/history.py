"""The last seconds of all that the panes show, as a timeline of pictures for each."""

import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

MAX_PICTURES = 50_000
_MIB = 1 << 20
_MAX_DISORDER_US = 50_000  # batches of events overlap a little; a longer step back is a new clock


@dataclass(frozen=True, slots=True)
class Picture:
    """A JPEG, or for `events` a slice of packed events. The page gets its facts as JSON."""

    t_us: int
    data: bytes
    facts: dict[str, Any] = field(default_factory=dict)
    arrived_s: float = field(default_factory=time.monotonic)


Timelines = Mapping[str, Sequence[Picture]]


class _Limit(NamedTuple):
    max_bytes: int
    spare_s: float  # beyond the span of a clip, whose first frames need what came before them


_LIMITS = {
    "stream": _Limit(256 * _MIB, 0),
    "predicted": _Limit(256 * _MIB, 0),
    "captured": _Limit(128 * _MIB, 60),  # those among the stream's frames, whose memory it shares
    "camera": _Limit(128 * _MIB, 60),  # in a replay it runs far ahead of the stream, which is paced
    "flow": _Limit(32 * _MIB, 1),
    "stream confidence": _Limit(32 * _MIB, 1),
    "predicted confidence": _Limit(32 * _MIB, 1),
    "events": _Limit(64 * _MIB, 2),
}


class _Timeline:
    def __init__(self, seconds: float, limit: _Limit) -> None:
        self.pictures: deque[Picture] = deque()
        self._span_us, self._max_bytes = (seconds + limit.spare_s) * 1e6, limit.max_bytes
        self._bytes = 0

    def add(self, picture: Picture) -> None:
        pictures = self.pictures
        if pictures and picture.t_us < pictures[-1].t_us - _MAX_DISORDER_US:
            self.clear()
        while pictures and (
            picture.t_us - pictures[0].t_us > self._span_us
            or self._bytes > self._max_bytes
            or len(pictures) >= MAX_PICTURES
        ):
            self._bytes -= len(pictures.popleft().data)
        pictures.append(picture)
        self._bytes += len(picture.data)

    def clear(self) -> None:
        self.pictures.clear()
        self._bytes = 0


class History:
    """Any thread may add. To read `timelines`, hold `changed`."""

    def __init__(self, seconds: float) -> None:
        self.changed = threading.Condition()
        self.changes = 0
        self._timelines = {name: _Timeline(seconds, limit) for name, limit in _LIMITS.items()}
        self.timelines: Timelines = {name: timeline.pictures for name, timeline in self._timelines.items()}
        self._stream = ""

    def add(self, stream: str, name: str, picture: Picture) -> None:
        with self.changed:
            if stream != self._stream:
                self._stream = stream
                self.clear(*self._timelines)
            self._timelines[name].add(picture)
            self.changes += 1
            self.changed.notify_all()

    def clear(self, *names: str) -> None:
        with self.changed:
            for name in names:
                self._timelines[name].clear()

    def snapshot(self) -> Timelines:
        with self.changed:
            return {name: list(pictures) for name, pictures in self.timelines.items()}
