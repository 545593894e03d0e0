"""The live policy. It never queues: when late it economises, then makes fewer frames, and drops captured ones last."""

import time
from typing import TYPE_CHECKING, Any

from a2of_stream.packets import host_now_us
from a2of_stream.pipeline.governor import Choice, Governor
from a2of_stream.pipeline.live_input import POLL_S, LiveInput
from a2of_stream.pipeline.pairing import EVENTS_TIMEOUT_US, Pair
from a2of_stream.pipeline.policy import Policy, Timing, Work
from a2of_stream.pipeline.schedule import Schedule, TickTime
from a2of_stream.pipeline.statistics import Statistics
from a2of_stream.pipeline.ticks import Ticker

if TYPE_CHECKING:  # it imports torch
    from a2of_stream.pipeline.frame_maker import Maker, Plan

STALE_US = 1_000_000  # a captured frame that has waited this long beyond `max_delay_ms` is dropped
TICK_SHARE = 0.7  # of a step, that a tick waits for the network
MOST_TICK_LAG_US = 20_000  # behind the events, that is caught up with and not left out


class LivePolicy(Policy):
    state = "running"
    overlaps_pairs = False

    def __init__(self, cameras: LiveInput, max_delay_ms: float) -> None:
        self._cameras, self._max_delay_ms = cameras, max_delay_ms
        self._governed: tuple[Maker, Governor] | None = None
        self._chosen = Choice(0, 0), 0  # and its plan's pixels

    def set_busy(self, busy: bool) -> None:
        self._cameras.poll_s = 0 if busy else POLL_S

    def now_us(self) -> int | None:
        return None if self._cameras.ended else host_now_us()

    def choose(self, pair: Pair, schedule: Schedule, maker: "Maker", plan: "Plan") -> Work:
        assert pair.first
        if self._governed is None or self._governed[0] is not maker:
            frame_pixels = maker.frame_format.height * maker.frame_format.width
            self._governed = maker, Governor(self._max_delay_ms / 1e3, maker.costs, frame_pixels)
        t0_us, t1_us, frames = pair.first.t_us, pair.second.t_us, self.wanted(pair, schedule)
        wanted = Choice(frames, plan.keys(frames), plan.key_flows, maker.economises and plan.start_flow != "dis")
        choice = self._governed[1].choose(wanted, plan.pixels, (t1_us - t0_us) / 1e6, _waited_us(pair) / 1e6)
        self._chosen = choice, plan.pixels
        if wanted.may_run_pwc and not choice.may_run_pwc:
            plan = plan._replace(start_flow="dis")
        return Work(schedule.times_us(t0_us, t1_us, choice.frames), choice.keys, plan)

    def is_stale(self, pair: Pair, overtaken: bool) -> bool:
        return overtaken and _waited_us(pair) > STALE_US + 1e3 * self._max_delay_ms

    def observe(self, pair: Pair, made: int, timing: Timing, statistics: Statistics) -> None:
        started_us, ended_us, sinks_us, finishing_us = timing
        if made and self._governed:
            host_us = sinks_us + finishing_us
            self._governed[1].observe(*self._chosen, (ended_us - started_us - host_us) / 1e6, host_us / 1e6)
        arrived_us = pair.second.host_us or started_us
        shown_us = min(self._cameras.clock.host_us(pair.second.t_us), arrived_us)
        statistics.latency(capture=arrived_us - shown_us, pairing=started_us - arrived_us, publish=sinks_us)
        statistics.latency(engine=ended_us - started_us - sinks_us, total=ended_us - shown_us)
        if pair.first:
            statistics.latency(interval=pair.second.t_us - pair.first.t_us)

    def next_tick(self, ticker: Ticker, schedule: Schedule) -> TickTime | None:
        assert ticker.last
        return schedule.next_tick(ticker.after_us, ticker.last.t_us, ticker.interval_us)

    def is_due(self, ticker: Ticker, t_us: int) -> bool:
        assert ticker.last
        return max(ticker.pairing.until_us, ticker.last.t_us) >= t_us or self.events_overdue(ticker, t_us)

    def is_superseded(self, ticker: Ticker, time: TickTime, tick_us: int) -> bool:
        lag_us = time.step_us if tick_us > time.step_us else max(time.step_us, MOST_TICK_LAG_US)
        return time.step_us > 0 and self.is_due(ticker, time.t_us + lag_us)

    def tick_budget_us(self, ticker: Ticker, time: TickTime) -> int | None:
        return 0 if self.is_due(ticker, time.t_us + time.step_us) else round(TICK_SHARE * time.step_us)

    def events_overdue(self, ticker: Ticker, t_us: int) -> bool:
        """Judged at the last poll, or a slow tick would make the events seem late."""
        overdue_us = self._cameras.polled_us - self._cameras.clock.host_us(t_us)
        return ticker.pairing.until_us < t_us and overdue_us > EVENTS_TIMEOUT_US and not self._cameras.ended

    def unix_us(self, t_us: int) -> int:
        return time.time_ns() // 1000 + self._cameras.clock.host_us(t_us) - host_now_us()

    def status(self) -> dict[str, Any]:
        return self._cameras.report() | {"losses": self._cameras.losses}


def _waited_us(pair: Pair) -> int:
    return host_now_us() - pair.second.host_us if pair.second.host_us else 0
