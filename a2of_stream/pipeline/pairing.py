"""Puts frames into pairs, says when a pair has all its events, and whether anything may be made from them."""

import statistics
from collections import deque
from dataclasses import dataclass, replace

from a2of_stream.geometry.mapping import Geometry
from a2of_stream.packets import REORDER_US, Break, EventBatch, EventLoss, Frame, Packet
from a2of_stream.pipeline.event_check import NO_EVENTS, EventCheck
from a2of_stream.pipeline.scene_cuts import CutFinder

GAP_INTERVALS = 3.5  # up to two lost frames are bridged
LONGEST_FIRST_INTERVAL_US = 1_050_000  # while the camera's rate is not known
EVENTS_TIMEOUT_US = 50_000
MAX_FRAME_LATENCY_US = 2_000_000  # how far a frame may trail the events of its time
_NEVER_US = -(1 << 63)


@dataclass(frozen=True)
class Pair:
    """The work item of interpolation."""

    first: Frame | None  # None if nothing may be made before `second`
    second: Frame
    cause: str | None = None  # of that, unless the stream starts here
    degraded: str | None = None
    use_events: bool = True
    sudden_change: bool = False  # which is a cut, unless the events explain it


class Pairing:
    """Frames come on the output's grid. A recording knows its `usual_interval_us` ahead, and a camera does not."""

    def __init__(self, event_check: EventCheck | None = None, usual_interval_us: int | None = None) -> None:
        self._waiting: deque[Pair] = deque()
        self._last: Frame | None = None
        self._break: str | None = None
        self._intervals_us = deque([usual_interval_us] if usual_interval_us else [], maxlen=5)
        self._cuts, self._event_check = CutFinder(), event_check
        self._until_us = _NEVER_US
        self._losing = False
        self._lost_us: deque[tuple[int, int]] = deque(maxlen=64)  # spans with events missing

    @property
    def backlog(self) -> int:
        return len(self._waiting)

    def push(self, packet: Packet) -> None:
        if isinstance(packet, Frame):
            self._push_frame(packet)
        elif isinstance(packet, Break):
            self._break = self._break or packet.cause
        elif isinstance(packet, EventLoss):
            self._losing = True
        elif isinstance(packet, EventBatch):
            if self._event_check:
                self._event_check.push(packet, self.spent_until_us())
            if self._losing:
                resumed_us = int(packet.events["t_us"][0]) if len(packet.events) else packet.until_us
                self._lost_us.append((self._until_us, max(resumed_us, self._until_us + 1)))
            self._until_us, self._losing = packet.until_us, False

    def take(self, now_us: int | None = None) -> Pair | None:
        """The next pair, if it is ready. Without the host's time `now_us`, no more events are waited for."""
        if not self._waiting:
            return None
        pair = self._waiting[0]
        if pair.first is None:
            return self._waiting.popleft()
        t0_us, t1_us = pair.first.t_us, pair.second.t_us
        late = now_us is not None and self._until_us < t1_us + REORDER_US
        # A sensor that is away would hold up every pair for the whole time-out.
        away = self._until_us < t0_us - (EVENTS_TIMEOUT_US if late else 0)
        if late and not away and (now_us or 0) < (pair.second.host_us or 0) + EVENTS_TIMEOUT_US:
            return None
        lost = any(start_us < t1_us and end_us > t0_us for start_us, end_us in self._lost_us)
        degraded = "events late" if late and self._until_us < t1_us else None
        if away or lost or (self._losing and self._until_us < t1_us):
            degraded = "events missing"
        self._waiting.popleft()
        return self._checked(
            pair.first, replace(pair, degraded=degraded or pair.second.degraded or pair.first.degraded)
        )

    def change_geometry(self, geometry: Geometry | None) -> None:
        self._event_check = EventCheck(geometry) if geometry else None
        self.forget_events()

    def forget_events(self) -> None:
        """Those that have come so far are gone."""
        self._lost_us.append((_NEVER_US, self._until_us))

    def spent_until_us(self) -> int:
        """No pair that is yet to be taken owns an event up to this time."""
        if self._waiting:
            return (self._waiting[0].first or self._waiting[0].second).t_us
        long_ago_us = self._until_us - MAX_FRAME_LATENCY_US
        if self._last is None or (self._intervals_us and self._is_gap(long_ago_us - self._last.t_us)):
            return long_ago_us
        return self._last.t_us

    def _checked(self, first: Frame, pair: Pair) -> Pair:
        check = self._event_check
        if pair.sudden_change and not (check and check.explains(first, pair.second)):
            return Pair(None, pair.second, "scene cut")
        fault = check and check.fault(first, pair.second)
        return (
            replace(pair, degraded=pair.degraded if fault == NO_EVENTS and pair.degraded else fault, use_events=False)
            if fault
            else pair
        )

    def _push_frame(self, frame: Frame) -> None:
        last, cause, is_sudden = self._last, self._break, self._cuts.is_sudden_change(frame.image)
        if last is not None and frame.t_us <= last.t_us:
            raise ValueError(f"frame times must rise, but {frame.t_us} follows {last.t_us}")
        if last is not None and cause is None:
            if frame.image.shape != last.image.shape:
                cause = "frame size change"
            elif self._is_gap(frame.t_us - last.t_us):
                cause = "camera gap"
            self._intervals_us.append(frame.t_us - last.t_us)  # gaps too, so that a new, slower rate is learnt
        self._waiting.append(Pair(None if cause else last, frame, cause if last else None, sudden_change=is_sudden))
        self._last, self._break = frame, None

    def _is_gap(self, interval_us: int) -> bool:
        if not self._intervals_us:
            return interval_us > LONGEST_FIRST_INTERVAL_US
        return is_gap(interval_us, statistics.median_low(self._intervals_us))


def is_gap(interval_us: int, usual_interval_us: int) -> bool:
    return interval_us > GAP_INTERVALS * usual_interval_us
