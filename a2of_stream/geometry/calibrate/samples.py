"""Keeps, in bounded memory, the frame pairs of a stream that tell most about how its two cameras line up."""

from collections import deque
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_high

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.packets import (
    EVENT_DTYPE,
    Break,
    EventBatch,
    EventLoss,
    Events,
    Frame,
    Image,
    Packet,
    event_words,
    join_events,
    make_events,
)
from a2of_stream.timesync.silent_steps import silent_steps

MAX_SAMPLES = 20
MAX_BYTES = 1 << 29
MARGIN_INTERVALS = 4  # how far the two clocks may be apart
UNLOCKED_MARGIN_US = 250_000  # a fast camera's frames, timed by their arrival, can be later than that
MAX_SPAN_INTERVALS = 4  # slow motion is followed over several frames ...
ENOUGH_CHANGE = 0.04  # ... until this share of the picture has changed
AMPLE_CHANGE = 0.2  # a larger share makes a sample no better
CLEAR_CHANGE = 0.15  # in log brightness; less may be noise
THUMBNAIL_PX = 200  # the width at which that share is measured
MISSING_INTERVALS = 0.1  # of events that a sample may lack at either end
MAX_CHUNK_EVENTS, MAX_CHUNK_BATCHES, MAX_CHUNKS, MAX_WAITING = 1 << 20, 1000, 256, 64
TICK_US = 16
DARK = 10  # grey levels that keep the log of black finite

Plane = NDArray[np.float32]
_LOG = np.log(np.arange(256, dtype=np.float32) + DARK)


class _Chunk:
    """Events at four bytes each: a code, 2 × pixel + polarity, and a table of where each tick starts."""

    def __init__(self, events: Events, size: tuple[int, int], start_us: int, end_us: int) -> None:
        self.start_us, self.end_us = start_us, end_us
        self._codes = _encode(events, size)
        ticks = np.maximum.accumulate(events["t_us"]) // TICK_US
        firsts = np.flatnonzero(np.diff(ticks, prepend=ticks[:1] - 1))
        self._times_us = ticks[firsts] * TICK_US + TICK_US // 2
        self._firsts = np.append(firsts, len(events))
        self.nbytes = self._codes.nbytes + self._times_us.nbytes + self._firsts.nbytes

    def codes(self, start_us: float, end_us: float) -> NDArray[np.int32]:
        first, last = self._times_us.searchsorted([start_us, end_us])
        return self._codes[self._firsts[first] : self._firsts[last]]

    def events(self, start_us: float, end_us: float, width: int) -> Events:
        first, last = self._times_us.searchsorted([start_us, end_us])
        times_us = self._times_us[first:last].repeat(np.diff(self._firsts[first : last + 1]))
        codes = self.codes(start_us, end_us)
        y, x = np.divmod(codes >> 1, width)
        return make_events(times_us, x, y, codes & 1)


@dataclass(eq=False)
class Sample:
    """Two grey frames, with the events between them and for some time on both sides."""

    before: Frame
    after: Frame
    interval_us: float
    changed_share: float
    sensor_size: tuple[int, int]
    chunks: list[_Chunk]

    def frame_change(self) -> Plane:
        return _log_change(self.before.image, self.after.image)

    def event_change(self, offset_us: float) -> Plane:
        """ON less OFF events between the frames, if `offset_us` is added to the frames' times."""
        codes = [chunk.codes(self.before.t_us + offset_us, self.after.t_us + offset_us) for chunk in self.chunks]
        return self._net_counts(np.concatenate(codes))

    def level_changes(self, offsets_us: list[float]) -> list[Plane]:
        """`event_change` at some offsets that lie close together, with the sensor's silent steps added."""
        context_us = self.after.t_us - self.before.t_us  # the events on both sides show where a pixel turned
        start_us = self.before.t_us + min(offsets_us) - context_us
        end_us = self.after.t_us + max(offsets_us) + context_us
        events = join_events([chunk.events(start_us, end_us, self.sensor_size[1]) for chunk in self.chunks])
        steps = silent_steps(event_words(events), *self.sensor_size).reshape(-1).view(EVENT_DTYPE)
        codes, changes = _encode(steps, self.sensor_size), []
        for offset_us in offsets_us:
            inside = (steps["t_us"] >= self.before.t_us + offset_us) & (steps["t_us"] < self.after.t_us + offset_us)
            changes.append(self.event_change(offset_us) + self._net_counts(codes[inside]))
        return changes

    @property
    def margin_us(self) -> float:
        return _margin_us(self.after, self.interval_us)

    def covers(self, offset_us: float) -> bool:
        """Whether the events for this offset are there."""
        slack_us = MISSING_INTERVALS * self.interval_us
        starts_in_time = self.chunks[0].start_us - slack_us <= self.before.t_us + offset_us
        return starts_in_time and self.after.t_us + offset_us <= self.chunks[-1].end_us + slack_us

    def _net_counts(self, codes: NDArray[np.int32]) -> Plane:
        counts = np.bincount(codes, minlength=2 * self.sensor_size[0] * self.sensor_size[1])
        return (counts[1::2] - counts[::2]).astype(np.float32).reshape(self.sensor_size)


def median_period_us(samples: list[Sample]) -> float:
    return median_high(sample.interval_us for sample in samples)


class Sampler:
    """Give it every packet, then call `finish`. It prefers pairs with much change, spread over time."""

    def __init__(self, sensor_size: tuple[int, int]) -> None:
        self._size = sensor_size
        self._samples: list[Sample] = []
        self._waiting: deque[Sample] = deque()  # for the events after them
        self._chunks: deque[_Chunk] = deque()
        self._batches: list[Events] = []
        self._batched = 0
        self._start_us: int | None = None  # of `_batches`
        self._until_us = 0
        self._run: list[Frame] = []  # since the last sample

    def add(self, packet: Packet) -> None:
        if isinstance(packet, EventBatch):
            if self._start_us is None:
                self._start_us = int(packet.events["t_us"].min(initial=packet.until_us))
            self._until_us = packet.until_us
            self._batches.append(packet.events)
            self._batched += len(packet.events)
            if self._batched > MAX_CHUNK_EVENTS or len(self._batches) > MAX_CHUNK_BATCHES:
                self._close_chunk()
        elif isinstance(packet, Frame):
            self._close_chunk()
            self._add_frame(packet)
        elif isinstance(packet, Break):
            self._run = []
        elif isinstance(packet, EventLoss):
            self.finish()
            self._chunks.clear()
            self._start_us = None

    def finish(self) -> list[Sample]:
        self._close_chunk()
        while self._waiting:
            self._keep(self._waiting.popleft())
        return self._samples

    def _close_chunk(self) -> None:
        if self._batches and self._start_us is not None:
            self._chunks.append(_Chunk(join_events(self._batches), self._size, self._start_us, self._until_us))
            self._batches, self._batched, self._start_us = [], 0, self._until_us
        while sum(chunk.nbytes for chunk in self._chunks) > MAX_BYTES // 2 or len(self._chunks) > MAX_CHUNKS:
            self._chunks.popleft()  # the frames have stopped

    def _add_frame(self, frame: Frame) -> None:
        grey = frame.image if frame.image.ndim == 2 else cv2.cvtColor(frame.image, cv2.COLOR_RGB2GRAY)
        self._run.append(Frame(np.asarray(grey, np.uint8), frame.t_us, degraded=frame.degraded))
        first, last, span = self._run[0], self._run[-1], len(self._run) - 1
        if span == 0:
            return
        changed_share = _changed_share(first.image, last.image)
        interval_us = (last.t_us - first.t_us) / span
        if changed_share >= ENOUGH_CHANGE or span == MAX_SPAN_INTERVALS:
            self._run = [last]
            if changed_share > 0:
                self._waiting.append(Sample(first, last, interval_us, changed_share, self._size, []))
        margin_us = _margin_us(last, interval_us)
        waiting = self._waiting
        while waiting and (waiting[0].after.t_us + margin_us < self._until_us or len(waiting) > MAX_WAITING):
            self._keep(waiting.popleft())
        needed_us = (waiting[0].before if waiting else first).t_us - margin_us
        while self._chunks and self._chunks[0].end_us < needed_us:
            self._chunks.popleft()

    def _keep(self, sample: Sample) -> None:
        start_us, end_us = sample.before.t_us - sample.margin_us, sample.after.t_us + sample.margin_us
        sample.chunks = [chunk for chunk in self._chunks if chunk.end_us >= start_us and chunk.start_us <= end_us]
        if sample.chunks:
            self._samples.append(sample)
        while len(self._samples) > MAX_SAMPLES or (len(self._samples) > 2 and self._held_bytes() > MAX_BYTES):
            closest = min(pairwise(self._samples), key=_worth)
            self._samples.remove(min(closest, key=lambda sample: sample.changed_share))

    def _held_bytes(self) -> int:
        chunks = {chunk for sample in self._samples for chunk in sample.chunks}
        return sum(chunk.nbytes for chunk in chunks) + sum(2 * sample.after.image.nbytes for sample in self._samples)


def _encode(events: Events, size: tuple[int, int]) -> NDArray[np.int32]:
    x, y = np.minimum(events["x"], size[1] - 1), np.minimum(events["y"], size[0] - 1)
    return (y.astype(np.int32) * size[1] + x) * 2 + events["on"]


def _changed_share(before: Image, after: Image) -> float:
    step = max(1, before.shape[1] // THUMBNAIL_PX)
    change = cv2.blur(_log_change(before[::step, ::step], after[::step, ::step]), (2, 2))
    return float(np.mean(np.abs(change - np.median(change)) > CLEAR_CHANGE))


def _margin_us(frame: Frame, interval_us: float) -> float:
    return max(MARGIN_INTERVALS * interval_us, UNLOCKED_MARGIN_US if frame.degraded else 0)


def _worth(neighbours: tuple[Sample, Sample]) -> float:
    """Of keeping both, and not only the better."""
    earlier, later = neighbours
    return (later.after.t_us - earlier.after.t_us) * min(earlier.changed_share, later.changed_share, AMPLE_CHANGE)


def _log_change(before: Image, after: Image) -> Plane:
    return cv2.subtract(cv2.LUT(after, _LOG), cv2.LUT(before, _LOG))  # type: ignore[return-value]
