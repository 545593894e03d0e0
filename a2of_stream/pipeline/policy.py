"""What differs between live and replay. The loop asks, and a policy answers."""

import time
from typing import Any, NamedTuple

from a2of_stream.pipeline.pairing import Pair
from a2of_stream.pipeline.schedule import Schedule
from a2of_stream.pipeline.statistics import Statistics

_YEAR_2001_US = 10**15


class Timing(NamedTuple):
    """Of one pair, on the host's monotonic clock."""

    started_us: int
    ended_us: int
    sinks_us: int  # how much of that the sinks took


class Policy:
    """By default it waits: for events, for the engine and for the sinks. So nothing is shed, and nothing varies."""

    state = "replaying"
    overlaps_pairs = True  # whether the next pair may start before this one's frames are out

    def __init__(self) -> None:
        self._unix_offset_us: int | None = None

    def engine_changed(self) -> None:
        pass

    def now_us(self) -> int | None:
        """The host's time, if a pair is to wait for events that are still on their way."""
        return None

    def wanted(self, pair: Pair, schedule: Schedule) -> int:
        return schedule.wanted(pair.first.t_us, pair.second.t_us) if pair.first else 0

    def times_us(self, pair: Pair, schedule: Schedule, overtaken: bool) -> list[int]:
        """Of the new frames to make. `overtaken` says that the next pair is waiting already."""
        assert pair.first
        return schedule.times_us(pair.first.t_us, pair.second.t_us, self.wanted(pair, schedule))

    def is_stale(self, pair: Pair, overtaken: bool) -> bool:
        """Whether even its captured frame is too late to send."""
        return False

    def observe(self, pair: Pair, made: int, timing: Timing, statistics: Statistics) -> None:
        pass

    def unix_us(self, t_us: int) -> int:
        """A recording's own times if they are Unix times. Otherwise it begins now, and keeps its own pace."""
        if self._unix_offset_us is None:
            self._unix_offset_us = 0 if t_us > _YEAR_2001_US else time.time_ns() // 1000 - t_us
        return t_us + self._unix_offset_us

    def status(self) -> dict[str, Any]:
        """More keys for the status. Its `losses` are added to the loop's."""
        return {}
