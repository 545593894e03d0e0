"""Tracks the offset between frames and events as they pass, by matching a few pairs of frames now and then."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from a2of_stream.packets import Break, EventBatch, EventLoss, Frame, Packet
from a2of_stream.timesync.matching import EventHistory, OnSensor, Part, TimedView, View
from a2of_stream.timesync.offset import PAIRS_AT_ONCE, USABLE_ERROR, Evidence, Offset
from a2of_stream.timesync.offset_filter import OffsetFilter, State

RUN_FRAMES = PAIRS_AT_ONCE + 1  # of one measurement
MIN_PAIRS = 2  # of them that must show motion
TRACKING_PAUSE_PERIODS, STILL_PAUSE_PERIODS = 60, 12  # between runs: after a confirmation, and after no match
MIN_REACH_PERIODS = 1.5  # the match is computed at least this far each way, as a peak shows only with both its sides
MAX_KEPT_FRAMES = 100  # the events of so many are kept at most, in case the frames stop

SearchRange = Callable[[float], tuple[float, float]]  # the frame period → the lowest and the highest offset, in µs


def either_way(periods: float) -> SearchRange:
    return lambda period_us: (-periods * period_us, periods * period_us)


class Measurement(NamedTuple):
    run: Sequence[TimedView]
    offset: Offset
    evidence: Evidence


class OffsetTracker:
    """Give `see` the packets in order. `estimate` is then what must be added to the frames' times, with its error.

        tracker = OffsetTracker(either_way(0.5))
        for packet in packets:
            tracker.see(packet)
            offset_us = tracker.estimate.offset_us if tracker.estimate else 0

    Without an `executor` to measure in, equal packets always give equal estimates. The estimate stays within `search`,
    unless the offset `drifts`: then the range moves with it. `start` is an offset that is known at the first frame.
    `on_sensor` and `stride` are those of `find_offset`.
    """

    def __init__(
        self,
        search: SearchRange,
        on_sensor: OnSensor | None = None,
        stride: int = 1,
        *,
        start: Offset | None = None,
        drifts: bool = False,
        executor: Executor | None = None,
    ) -> None:
        self._search, self._on_sensor, self._stride = search, on_sensor, stride
        self._start, self._drifts, self._executor = start, drifts, executor
        self._history = EventHistory()
        self._latest: deque[TimedView] = deque(maxlen=RUN_FRAMES)  # consecutive frames
        self.reset()

    @property
    def state(self) -> State:
        return self._filter.state

    @property
    def estimate(self) -> Offset | None:
        """As of the latest measurement. None until a few pairs of frames have shown motion."""
        return self._filter.estimate

    @property
    def drift_ppm(self) -> float:
        return self._filter.drift_ppm

    def offset_us(self, t_us: int) -> int:
        """The estimate, carried on to a frame's time by the drift. 0 if there is none."""
        return self._filter.offset_us(t_us)

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._running)

    def reset(self) -> None:
        """Forgets the estimate, and any measurement that is under way."""
        self._filter = OffsetFilter(self._drifts)
        self._waiting: _Job | None = None  # for its events
        self._running: tuple[_Job, Future[Measurement | None]] | None = None
        self._next_us = -math.inf  # no run starts earlier

    def see(self, packet: Packet) -> None:
        if isinstance(packet, Frame):
            self._see_frame(packet)
        elif isinstance(packet, EventBatch):
            if packet.until_us >= (needed_us := self._needed_from_us(packet.until_us)):
                self._history.add(packet)
                self._history.forget(needed_us)
            self.advance(self._history, packet.until_us)
        elif isinstance(packet, Break):
            self._latest.clear()
        elif isinstance(packet, EventLoss):
            self._latest.clear()
            self._waiting = None

    def measure(self, run: Sequence[TimedView], period_us: float) -> None:
        """Queues `RUN_FRAMES` consecutive frames. With `advance`, it is `see` for a caller that chooses the frames."""
        centre_us = self._centre_us(run[0].t_us)
        lowest_us, highest_us = (centre_us + offset_us for offset_us in self._search(period_us))
        evidence = Evidence(period_us, *_widened(lowest_us, highest_us, period_us))
        self._waiting = _Job(run, evidence, lowest_us, highest_us)

    def advance(self, history: EventHistory, until_us: int) -> Measurement | None:
        """Measures the queued frames once their events are in `history`. Returns a match that has just been found."""
        job = self._waiting
        if job and until_us > job.span_us[1]:
            self._waiting, events = None, history.between(*job.span_us)
            if self._executor is None:
                return self._learn(job, job.match(events))
            self._running = job, self._executor.submit(job.match, events)
        if self._running and self._running[1].done():
            (job, future), self._running = self._running, None
            return self._learn(job, future.result())
        return None

    def _see_frame(self, frame: Frame) -> None:
        if self._start:
            self._filter.start_from(frame.t_us, self._start)
            self._history.interval_us = self._start.interval_us
            self._next_us = frame.t_us + TRACKING_PAUSE_PERIODS * self._start.interval_us
            self._start = None
        latest = self._latest
        if latest and frame.t_us <= latest[-1].t_us:
            latest.clear()
        latest.append(TimedView(frame.t_us, View(frame.image, self._on_sensor)))
        if len(latest) > 1:
            self._history.interval_us = median(b.t_us - a.t_us for a, b in pairwise(latest)) / self._stride
        if len(latest) == RUN_FRAMES and latest[0].t_us >= self._next_us and not self.busy:
            self.measure(list(latest), self._history.interval_us)

    def _centre_us(self, t_us: int) -> int:
        return self.offset_us(t_us) if self._drifts else 0

    def _needed_from_us(self, until_us: int) -> float:
        """The time of the first event that a measurement may yet need."""
        if self._waiting:
            return self._waiting.span_us[0]
        period_us = self._history.interval_us
        frame_us = max(self._next_us, self._latest[0].t_us if self._latest else -math.inf)
        event_us = max(frame_us + self._centre_us(until_us), until_us - MAX_KEPT_FRAMES * self._stride * period_us)
        return event_us + _widened(*self._search(period_us), period_us)[0]

    def _learn(self, job: "_Job", measurement: Measurement | None) -> Measurement | None:
        pause = STILL_PAUSE_PERIODS
        if measurement:
            self._filter.see(job.run[RUN_FRAMES // 2].t_us, measurement.offset)
            pause = TRACKING_PAUSE_PERIODS if self.state is State.TRACKING else 0
        self._next_us = job.run[-1].t_us + pause * job.evidence.interval_us
        return measurement


class _Job(NamedTuple):
    run: Sequence[TimedView]
    evidence: Evidence
    lowest_us: float
    highest_us: float

    @property
    def span_us(self) -> tuple[int, int]:
        return self.evidence.span_us([(self.run[0], self.run[-1])])

    def match(self, events: list[Part]) -> Measurement | None:
        self.evidence.add(list(pairwise(self.run)), events)
        offset = self.evidence.estimate() if len(self.evidence) >= MIN_PAIRS else None
        if offset and offset.within(USABLE_ERROR) and self.lowest_us <= offset.offset_us <= self.highest_us:
            return Measurement(self.run, offset, self.evidence)
        return None


def _widened(lowest_us: float, highest_us: float, period_us: float) -> tuple[float, float]:
    middle_us, reach_us = (lowest_us + highest_us) / 2, MIN_REACH_PERIODS * period_us
    return min(lowest_us, middle_us - reach_us), max(highest_us, middle_us + reach_us)
