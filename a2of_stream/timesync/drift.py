"""Follows the offset of a recording's frames as it is read, by matching a few of them with the events now and then.

It counts frames and never the host's time, so equal packets always give equal times.
"""

import math
from collections import deque
from dataclasses import replace
from itertools import pairwise
from statistics import median

import numpy as np

from a2of_stream.packets import Break, EventBatch, Frame, Packet
from a2of_stream.timesync.matching import EventHistory, OnSensor, View
from a2of_stream.timesync.offset import PAIRS_AT_ONCE, REACH_INTERVALS, Evidence, Offset

PAUSE_INTERVALS, STILL_PAUSE_INTERVALS = 60, 12  # between measurements: after a match, and after none
LIKELY_DRIFT = 3e-4
WANDER = 7e-4, 1e-7  # of the offset in intervals, and of the drift, in one interval
LEAST_CHANGE, LEAST_CHANGE_IF_MOVED = 0.1, 0.04  # of the offset since the start, in intervals, before it is followed


class OffsetTrack:
    """A Kalman filter of the offset and its drift. The longer nothing moves, the more the next match counts."""

    def __init__(self, t_us: int, first: Offset) -> None:
        self._t_us, self._state = t_us, np.array([first.offset_us, 0.0])
        self._covariance = np.diag([first.error_us**2, LIKELY_DRIFT**2])

    @property
    def drift_ppm(self) -> float:
        return float(self._state[1] * 1e6)

    def offset_us(self, t_us: int) -> int:
        return round(self._state[0] + self._state[1] * (t_us - self._t_us))

    def see(self, t_us: int, measured: Offset, confirmed: bool) -> bool:
        """Whether it was taken in. One that is far off is so only if `confirmed`: then the frames' clock has jumped."""
        step = np.array([[1, t_us - self._t_us], [0, 1]])
        wander = np.diag([WANDER[0] * measured.interval_us, WANDER[1]]) ** 2 * step[0, 1] / measured.interval_us
        self._t_us, self._state = t_us, step @ self._state
        self._covariance = step @ self._covariance @ step.T + wander
        surprise_us, variance = measured.offset_us - self._state[0], self._covariance[0, 0] + measured.error_us**2
        if surprise_us**2 <= 9 * variance:
            gain = self._covariance[0] / variance
            self._state += gain * surprise_us
            self._covariance -= np.outer(gain, self._covariance[0])
            return True
        if confirmed:
            self._state[0] = measured.offset_us
            self._covariance = np.diag([measured.error_us**2, self._covariance[1, 1]])
        return confirmed


class DriftFollower:
    """Starts from what `find_offset` has found, and takes its `on_sensor` and `stride`."""

    def __init__(self, start: Offset | None, on_sensor: OnSensor | None = None, stride: int = 1) -> None:
        self.offset_us = start.offset_us if start and start.clear else 0  # as added to the latest frame
        self.following = False  # until then `offset_us` stays as it is
        self.track: OffsetTrack | None = None
        self._start = start if start and start.within(0.5) else None
        self._on_sensor, self._stride = on_sensor, stride
        self._history, self._times_us = EventHistory(), deque[int](maxlen=6)
        self._chosen: list[tuple[int, View]] = []  # the frames of the next measurement
        self._next_us = -math.inf
        self._previous: Offset | None = None

    def see(self, packet: Packet) -> int:
        """Returns `offset_us`."""
        if isinstance(packet, Break):
            self._chosen = []
        elif isinstance(packet, Frame):
            self._see_frame(packet)
        elif isinstance(packet, EventBatch):
            self._see_events(packet)
        return self.offset_us

    def _see_frame(self, frame: Frame) -> None:
        times_us = self._times_us
        if not times_us and self._start:
            self.track = OffsetTrack(frame.t_us, self._start)
            self._next_us = frame.t_us + PAUSE_INTERVALS * self._start.interval_us
        if self.following and self.track:  # gradually, so that the times keep rising
            most_us = (frame.t_us - times_us[-1]) // 4
            self.offset_us += min(max(self.track.offset_us(frame.t_us) - self.offset_us, -most_us), most_us)
        times_us.append(frame.t_us)
        if len(times_us) > 1:
            self._history.interval_us = median(later - earlier for earlier, later in pairwise(times_us)) / self._stride
        if frame.t_us >= self._next_us and len(self._chosen) <= PAIRS_AT_ONCE:
            self._chosen.append((frame.t_us, View(frame.image, self._on_sensor)))

    def _see_events(self, batch: EventBatch) -> None:
        if not self._times_us:
            return
        history, chosen = self._history, self._chosen
        first_us = chosen[0][0] if chosen else round(max(self._next_us, self._times_us[-1]))
        expected_us = self.track.offset_us(first_us) if self.track else 0
        reach_us = REACH_INTERVALS * history.interval_us
        if batch.until_us < (from_us := first_us + expected_us - reach_us):
            return
        history.add(batch)
        history.forget(from_us)
        if len(chosen) > PAIRS_AT_ONCE and batch.until_us > chosen[-1][0] + expected_us + reach_us:
            evidence = Evidence(history.interval_us, expected_us - reach_us, expected_us + reach_us)
            pairs = list(pairwise(chosen))
            matched = evidence.add(pairs, history.between(*evidence.span_us(pairs))) > 1
            measured = evidence.estimate() if matched else None
            pause = self._learn(chosen[PAIRS_AT_ONCE // 2][0], measured if measured and measured.within(0.5) else None)
            self._chosen, self._next_us = [], chosen[-1][0] + pause * history.interval_us

    def _learn(self, t_us: int, measured: Offset | None) -> int:
        """Returns the intervals until the next measurement. Whatever is unexpected takes two that agree."""
        previous, self._previous = self._previous, measured
        if measured is None:
            return STILL_PAUSE_INTERVALS
        confirmed = previous is not None and abs(measured.offset_us - previous.offset_us) < 2 * measured.error_us
        if self.track is None and confirmed:
            self.track = OffsetTrack(t_us, measured)
        elif self.track is None or not self.track.see(t_us, measured, confirmed):
            return 0
        if not self.following and self._is_out(replace(measured, offset_us=self.track.offset_us(t_us))):
            self.following = confirmed
            return PAUSE_INTERVALS if confirmed else 0
        return PAUSE_INTERVALS

    def _is_out(self, tracked: Offset) -> bool:
        """Times that were not moved need more than a clear offset: of many looks, one would find a sensor's lag so."""
        change = abs(tracked.offset_us - (self._start.offset_us if self._start else 0)) / tracked.interval_us
        if self.offset_us:
            return change > LEAST_CHANGE_IF_MOVED
        return tracked.clear and change > (LEAST_CHANGE if self._start else 2 * LEAST_CHANGE)
