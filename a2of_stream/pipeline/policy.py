"""What differs between live and replay. The loop asks, and a policy answers."""

import time
from typing import TYPE_CHECKING, Any, NamedTuple

from a2of_stream.pipeline.pairing import Pair
from a2of_stream.pipeline.schedule import Schedule, TickTime
from a2of_stream.pipeline.statistics import Statistics
from a2of_stream.pipeline.ticks import Ticker

if TYPE_CHECKING:  # it imports torch
    from a2of_stream.pipeline.frame_maker import Maker, Plan

_YEAR_2001_US = 10**15


class Timing(NamedTuple):
    """Of one pair, on the host's monotonic clock."""

    started_us: int
    ended_us: int
    sinks_us: int  # how much of that the sinks took
    finishing_us: int  # and the warps and the compositing


class Work(NamedTuple):
    """On one pair."""

    times_us: list[int]  # of the new frames
    keys: int  # how many of them the network makes
    plan: "Plan"


class Policy:
    """By default it waits: for events, for the engine and for the sinks. So nothing is shed, and nothing varies."""

    state = "replaying"
    overlaps_pairs = True  # whether the next pair may start before this one's frames are out

    def __init__(self) -> None:
        self._unix_offset_us: int | None = None

    def set_busy(self, busy: bool) -> None:
        """While the loop has work left, it must not wait for packets."""

    def now_us(self) -> int | None:
        """The host's time, if a pair is to wait for events that are still on their way."""
        return None

    def wanted(self, pair: Pair, schedule: Schedule) -> int:
        return schedule.wanted(pair.first.t_us, pair.second.t_us) if pair.first else 0

    def choose(self, pair: Pair, schedule: Schedule, maker: "Maker", plan: "Plan") -> Work:
        times_us = self.times_us(pair, schedule)
        return Work(times_us, plan.keys(len(times_us)), plan)

    def times_us(self, pair: Pair, schedule: Schedule) -> list[int]:
        assert pair.first
        return schedule.times_us(pair.first.t_us, pair.second.t_us, self.wanted(pair, schedule))

    def is_stale(self, pair: Pair, overtaken: bool) -> bool:
        """Whether even its captured frame is too late to send. `overtaken` says that the next pair is waiting."""
        return False

    def observe(self, pair: Pair, made: int, timing: Timing, statistics: Statistics) -> None:
        pass

    def next_tick(self, ticker: Ticker, schedule: Schedule) -> TickTime | None:
        """None to go on with the next frame. A long pause in a recording is left out once it has shown as stale."""
        assert ticker.last
        first_interval_us = ticker.upcoming[0].t_us - ticker.last.t_us if ticker.upcoming else None
        time = schedule.next_tick(ticker.after_us, ticker.last.t_us, ticker.interval_us or first_interval_us)
        return time if time and time.t_us <= ticker.last.t_us + 2 * ticker.stale_after_us else None

    def is_due(self, ticker: Ticker, t_us: int) -> bool:
        return ticker.is_settled(t_us)

    def is_superseded(self, ticker: Ticker, time: TickTime, tick_us: int) -> bool:
        """Whether to leave a tick out for a later one, if each takes `tick_us`."""
        return False

    def tick_budget_us(self, ticker: Ticker, time: TickTime) -> int | None:
        """How long a tick may wait for the network, before it is extrapolated from an earlier one."""
        return None

    def events_overdue(self, ticker: Ticker, t_us: int) -> bool:
        return False

    def unix_us(self, t_us: int) -> int:
        """A recording's own times if they are Unix times. Otherwise it begins now, and keeps its own pace."""
        if self._unix_offset_us is None:
            self._unix_offset_us = 0 if t_us > _YEAR_2001_US else time.time_ns() // 1000 - t_us
        return t_us + self._unix_offset_us

    def status(self) -> dict[str, Any]:
        """More keys for the status. Its `losses` are added to the loop's."""
        return {}
