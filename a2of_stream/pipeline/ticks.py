"""Says which instant to predict next, and from which frames. Nothing later than that instant has a say."""

import statistics
from collections import deque
from typing import NamedTuple

from a2of_stream.events.since_frame import SinceFrame
from a2of_stream.packets import EventBatch, Frame, Packet
from a2of_stream.pipeline.pairing import EVENTS_MISSING, MAX_FRAME_LATENCY_US, NEVER_US, Pairing
from a2of_stream.pipeline.schedule import TickTime

STALE = "stale"
STALE_AFTER_US, STALE_AFTER_INTERVALS = 1_000_000, 2  # whichever is longer
ASSUMED_INTERVAL_US = 40_000  # until there are two frames


class Past(NamedTuple):
    """What predictions start from. With no pair to go by, `first` is a copy of `last`."""

    first: Frame
    last: Frame
    is_pair: bool
    since: SinceFrame | None
    degraded: str | None


class Tick(NamedTuple):
    """The work item of prediction."""

    t_us: int
    past: Past
    degraded: str | None
    age: float  # of the last frame, as a share of that at which it is stale
    budget_us: int | None = None  # how long it may wait for the network, if not for as long as that takes


class Ticker:
    """A frame waits in `upcoming` until the ticks reach it. Its pair is analysed when a tick first needs that."""

    def __init__(self, pairing: Pairing) -> None:
        self.pairing = pairing
        self.upcoming: deque[Frame] = deque()
        self.last: Frame | None = None
        self.after_us = NEVER_US  # the last tick's time
        self.events_host_us: int | None = None  # when the newest events arrived
        self._intervals_us: deque[int] = deque(maxlen=5)
        self._past: Past | None = None

    @property
    def interval_us(self) -> int | None:
        return statistics.median_low(self._intervals_us) if self._intervals_us else None

    @property
    def stale_after_us(self) -> int:
        return max(STALE_AFTER_US, STALE_AFTER_INTERVALS * (self.interval_us or 0))

    def push(self, packet: Packet) -> None:
        self.pairing.push(packet)
        if isinstance(packet, Frame):
            self.upcoming.append(packet)
        elif isinstance(packet, EventBatch):
            self.events_host_us = packet.host_us

    def spent_until_us(self) -> int:
        spent_us = self.pairing.spent_until_us()
        if self._past is None or self.after_us > self._past.last.t_us + self.stale_after_us:
            return spent_us
        return min(self._past.first.t_us, spent_us)

    def advance(self) -> bool:
        """Make the first upcoming frame the last one. Returns whether the ticks had passed it."""
        frame = self.upcoming.popleft()
        if self.last:
            self._resolve(frame.t_us)
            self._intervals_us.append(frame.t_us - self.last.t_us)
        self.last, self._past = frame, None
        return frame.t_us < self.after_us

    def is_replaced(self, time: TickTime | None) -> bool:
        """Whether an upcoming frame comes before that tick, or takes its place."""
        return bool(self.upcoming) and (time is None or self.upcoming[0].t_us <= time.t_us + time.slack_us)

    def is_settled(self, t_us: int) -> bool:
        """In a recording: whether all frames and events up to then have come."""
        if self.upcoming or (self.last and self.last.t_us >= t_us):
            return True
        return self.pairing.until_us >= t_us + (0 if self.pairing.ended else MAX_FRAME_LATENCY_US)

    def tick(self, t_us: int, events_overdue: bool = False) -> Tick:
        past, self.after_us = self._resolve(t_us), t_us
        age = (t_us - past.last.t_us) / self.stale_after_us
        missing = events_overdue or self.pairing.lost_events(past.last.t_us, t_us)
        return Tick(t_us, past, STALE if age > 1 else EVENTS_MISSING if missing else past.degraded, age)

    def forget_analysis(self) -> None:
        """The events that it was made from are gone."""
        if self._past:
            self._past = self._past._replace(is_pair=False, since=None, degraded=EVENTS_MISSING)

    def _resolve(self, until_us: int) -> Past:
        if self._past is None:
            pair, check = self.pairing.take_as_it_is(until_us=until_us), self.pairing.event_check
            last = pair.second
            first = pair.first or Frame(last.image, last.t_us - (self.interval_us or ASSUMED_INTERVAL_US))
            since = None
            if check:
                since = SinceFrame(check.analyser, pair.analysis, last.t_us, last.t_us - first.t_us, check.latency_us)
            self._past = Past(first, last, pair.first is not None, since, pair.degraded or last.degraded)
        return self._past
