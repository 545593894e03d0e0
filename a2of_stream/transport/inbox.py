"""Where received frames wait for the consumer: in order or only the newest, at once or evenly paced."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable

from a2of_stream.transport.protocol import ReceivedFrame

_PACE_WINDOW_S = 1.0
_PACE_SLACK_S = 0.02
_MAX_BYTES = 1 << 30


class Pacer:
    """Plays frames at the spacing of their own times, as far behind as the latest of the last second's was."""

    def __init__(self) -> None:
        self._stream = ""
        self._lags: deque[tuple[float, float]] = deque()  # (arrival, lag), falling in lag

    def due_s(self, stream: str, t_us: int, arrival_s: float) -> float:
        if stream != self._stream:
            self._stream = stream
            self._lags.clear()
        lag_s = arrival_s - t_us / 1e6
        while self._lags and self._lags[-1][1] <= lag_s:
            self._lags.pop()
        self._lags.append((arrival_s, lag_s))
        while self._lags[0][0] < arrival_s - _PACE_WINDOW_S:
            self._lags.popleft()
        return arrival_s + min(self._lags[0][1] - lag_s, _PACE_WINDOW_S)


class Inbox:
    """One thread puts, and another takes."""

    def __init__(self, newest: bool, pace: bool) -> None:
        self.capacity = 16
        self.live = False
        self.skipped = 0
        self.changed = threading.Condition()
        self.listeners: set[Callable[[], object]] = set()  # for those who cannot wait on a condition
        self._newest = newest
        self._pacer = Pacer() if pace else None
        self._frames: deque[tuple[float, ReceivedFrame]] = deque()
        self._end: Exception | None = None

    def wait_for_room(self, timeout_s: float) -> bool:
        with self.changed:
            return self._newest or self.changed.wait_for(lambda: not self._is_full(), timeout_s)

    def put(self, frame: ReceivedFrame) -> None:
        now_s = time.monotonic()
        with self.changed:
            while self._newest and self._is_full():
                self._frames.popleft()
                self.skipped += 1
            self._frames.append((self._pacer.due_s(frame.stream, frame.t_us, now_s) if self._pacer else 0, frame))
            self._announce()

    def end(self, reason: Exception, discard: bool = False) -> None:
        """`take` raises `reason` when the frames have run out."""
        with self.changed:
            self._end = self._end or reason
            if discard:
                self._frames.clear()
            self._announce()

    def take(self) -> ReceivedFrame | float:
        """A frame, or else the seconds until one is due."""
        with self.changed:
            if not self._frames:
                if self._end:
                    raise type(self._end)(*self._end.args)  # a kept traceback would keep the subscriber alive
                return math.inf
            now_s = time.monotonic()
            while self._newest and len(self._frames) > 1 and self._frames[1][0] <= now_s:
                self._frames.popleft()
                self.skipped += 1
            if self._frames[0][0] > now_s:
                return self._frames[0][0] - now_s
            self.changed.notify_all()
            return self._frames.popleft()[1]

    def _is_full(self) -> bool:
        count = len(self._frames)
        if count and count * len(self._frames[-1][1].payload) >= _MAX_BYTES:
            return True
        # A live publisher does not wait, so frames that only the pacing holds back must not fill the inbox.
        return count >= self.capacity and not (self.live and self._frames[0][0] > time.monotonic() - _PACE_SLACK_S)

    def _announce(self) -> None:
        self.changed.notify_all()
        for listener in self.listeners:
            listener()
