"""The live policy. It never queues: when late it makes fewer new frames, then none, and drops captured ones last."""

import time
from typing import Any

from a2of_stream.packets import host_now_us
from a2of_stream.pipeline.governor import Governor
from a2of_stream.pipeline.live_input import LiveInput
from a2of_stream.pipeline.pairing import Pair
from a2of_stream.pipeline.policy import Policy, Timing
from a2of_stream.pipeline.schedule import Schedule
from a2of_stream.pipeline.statistics import Statistics

STALE_US = 1_000_000  # a captured frame that has waited this long beyond `max_delay_ms` is dropped


class LivePolicy(Policy):
    state = "running"
    overlaps_pairs = False

    def __init__(self, cameras: LiveInput, max_delay_ms: float) -> None:
        self._cameras, self._max_delay_ms = cameras, max_delay_ms
        self.engine_changed()

    def engine_changed(self) -> None:
        self._governor = Governor(self._max_delay_ms / 1e3)

    def now_us(self) -> int | None:
        return None if self._cameras.ended else host_now_us()

    def times_us(self, pair: Pair, schedule: Schedule, overtaken: bool) -> list[int]:
        assert pair.first
        t0_us, t1_us, wanted = pair.first.t_us, pair.second.t_us, self.wanted(pair, schedule)
        if overtaken or not wanted:
            return []
        most = self._governor.allowed(wanted, (t1_us - t0_us) / 1e6, _waited_us(pair) / 1e6)
        return schedule.times_us(t0_us, t1_us, most)

    def is_stale(self, pair: Pair, overtaken: bool) -> bool:
        return overtaken and _waited_us(pair) > STALE_US + 1e3 * self._max_delay_ms

    def observe(self, pair: Pair, made: int, timing: Timing, statistics: Statistics) -> None:
        started_us, ended_us, sinks_us = timing
        if made:
            self._governor.observe(made, (ended_us - started_us) / 1e6)
        arrived_us = pair.second.host_us or started_us
        shown_us = min(self._cameras.clock.host_us(pair.second.t_us), arrived_us)
        statistics.latency(capture=arrived_us - shown_us, pairing=started_us - arrived_us, publish=sinks_us)
        statistics.latency(engine=ended_us - started_us - sinks_us, total=ended_us - shown_us)
        if pair.first:
            statistics.latency(interval=pair.second.t_us - pair.first.t_us)

    def unix_us(self, t_us: int) -> int:
        return time.time_ns() // 1000 + self._cameras.clock.host_us(t_us) - host_now_us()

    def status(self) -> dict[str, Any]:
        return self._cameras.report() | {"losses": self._cameras.losses}


def _waited_us(pair: Pair) -> int:
    return host_now_us() - pair.second.host_us if pair.second.host_us else 0
