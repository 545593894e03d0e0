"""Measures how long frames take to arrive, by matching a few of them with the events now and then."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from a2of_stream.timesync.matching import EventHistory, Part, View
from a2of_stream.timesync.offset import PAIRS_AT_ONCE, REACH_INTERVALS, Evidence, Offset, Pair
from a2of_stream.timesync.settings import SyncSettings

EARLY_INTERVALS = 3.5  # how far a frame's stamp may precede its exposure


@dataclass(eq=False)
class Arrived:
    """A frame, and what has become known of it."""

    view: View
    host_us: int
    arrival: int  # how many came before it
    number: int  # the same, with those that the camera's counter shows as lost
    counted: bool
    compared: bool = False  # with the events
    t_us: int | None = None  # once that is known
    doubts: int = 0  # if it rests on arrival alone: how many frames must yet follow in step to bear it out
    exposure_us: int | None = None


class Measurement(NamedTuple):
    offset: Offset  # of the times that were assumed
    frame: Arrived  # the last that took part
    assumed_us: int  # its time
    alone: bool  # whether it holds only for these frames


class DelayMeter:
    """One measurement runs at a time, in a thread of its own unless `threaded` is false."""

    def __init__(self, settings: SyncSettings, threaded: bool) -> None:
        self._settings = settings
        self._worker = ThreadPoolExecutor(1, "frame timer") if threaded else None
        self._running: Future[Measurement | None] | None = None
        self._evidence: Evidence | None = None

    @property
    def busy(self) -> bool:
        return self._running is not None

    def range_us(self, interval_us: float, alone: bool = False) -> tuple[float, float]:
        """Of the offsets from a frame's arrival to its exposure that are tried. `alone` is in more of a hurry."""
        guess_us = -1000 * self._settings.delay_ms
        longer_us = max(1000 * self._settings.search_ms, REACH_INTERVALS * interval_us)
        return guess_us - longer_us, guess_us + (1.5 if alone else EARLY_INTERVALS + 0.5) * interval_us

    def start(self, frames: list[tuple[int, Arrived]], history: EventHistory, interval_us: float, alone: bool) -> None:
        """`frames` follow each other, and come with the times to assume. `alone` sets earlier evidence aside."""
        evidence = self._evidence
        if alone or evidence is None or abs(evidence.interval_us / interval_us - 1) > 0.1:
            evidence = Evidence(interval_us, *self.range_us(interval_us, alone))
            self._evidence = None if alone else evidence
        pairs: list[Pair] = list(pairwise((t_us, frame.view) for t_us, frame in frames))
        job = evidence, pairs, history.between(*evidence.span_us(pairs)), frames[-1], alone
        if self._worker:
            self._running = self._worker.submit(_measure, *job)
        else:
            self._running = Future()
            self._running.set_result(_measure(*job))

    def collect(self) -> Measurement | None:
        if self._running is None or not self._running.done():
            return None
        finished, self._running = self._running, None
        return finished.result()

    def forget(self) -> None:
        self._running = self._evidence = None

    def close(self) -> None:
        if self._worker:
            self._worker.shutdown(cancel_futures=True)


def _measure(
    evidence: Evidence, pairs: list[Pair], events: list[Part], last: tuple[int, Arrived], alone: bool
) -> Measurement | None:
    added = evidence.add(pairs, events)
    if not added or len(evidence) < PAIRS_AT_ONCE or not (offset := evidence.estimate()):
        return None
    if alone:
        if _has_lost_frame(evidence, offset):
            return None
    elif added == PAIRS_AT_ONCE < len(evidence):
        latest = evidence.estimate(slice(-added, None))
        if latest and latest.sure and contradicts(latest, offset.offset_us):  # the delay has changed
            evidence.keep_last(added)
            offset = latest
    return Measurement(offset, last[1], last[0], alone)


def _has_lost_frame(evidence: Evidence, offset: Offset) -> bool:
    """Its pair changes more than its events account for, and in fast motion the pairs disagree about the offset."""
    gains = evidence.gains(offset.offset_us)
    each = (evidence.estimate(slice(index, index + 1)) for index in range(len(evidence)))
    return gains.max() > 1.35 * gains.min() or not all(
        one and abs(one.offset_us - offset.offset_us) < max(0.15 * offset.interval_us, 2 * one.error_us) for one in each
    )


def contradicts(offset: Offset, offset_us: float) -> bool:
    return abs(offset.offset_us - offset_us) > 0.2 * offset.interval_us + 3 * offset.error_us
