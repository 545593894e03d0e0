"""Keeps, in bounded memory, the frame pairs of a stream that tell most about how its two cameras line up."""

from collections import deque
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.packets import Break, EventBatch, EventLoss, Events, Frame, Image, Packet, join_events

MAX_SAMPLES = 20
MAX_BYTES = 1 << 29
MARGIN_INTERVALS = 4  # how far the two clocks may be apart
UNLOCKED_MARGIN_US = 250_000  # a fast camera's frames, timed by their arrival, can be later than that
MAX_SPAN_INTERVALS = 4  # slow motion is followed over several frames ...
ENOUGH_CHANGE = 0.04  # ... until this share of the picture has changed
CLEAR_CHANGE = 0.15  # in log brightness; less may be noise
TICK_US = 16
DARK = 10  # grey levels that keep the log of black finite

Plane = NDArray[np.float32]
_LOG = np.log(np.arange(256, dtype=np.float32) + DARK)


class _Chunk:
    """Events at four bytes each: a cell that tells pixel and polarity, and a table of where each tick starts."""

    def __init__(self, events: Events, size: tuple[int, int], start_us: int, end_us: int) -> None:
        self.start_us, self.end_us = start_us, end_us
        x, y = np.minimum(events["x"], size[1] - 1), np.minimum(events["y"], size[0] - 1)
        self.cells = (y.astype(np.int32) * size[1] + x) * 2 + events["on"]
        ticks = np.maximum.accumulate(events["t_us"]) // TICK_US
        firsts = np.flatnonzero(np.diff(ticks, prepend=ticks[:1] - 1))
        self.times_us, self.firsts = ticks[firsts] * TICK_US + TICK_US // 2, np.append(firsts, len(events))
        self.nbytes = self.cells.nbytes + 2 * self.firsts.nbytes

    def between(self, t0_us: float, t1_us: float) -> NDArray[np.int32]:
        return self.cells[slice(*self.firsts[np.searchsorted(self.times_us, [t0_us, t1_us])])]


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
        cells = [chunk.between(self.before.t_us + offset_us, self.after.t_us + offset_us) for chunk in self.chunks]
        counts = np.bincount(np.concatenate(cells), minlength=2 * self.sensor_size[0] * self.sensor_size[1])
        return (counts[1::2] - counts[::2]).astype(np.float32).reshape(self.sensor_size)

    @property
    def margin_us(self) -> float:
        return _margin_us(self.after, self.interval_us)

    @cached_property
    def offset_range_us(self) -> tuple[float, float]:
        """The offsets for which the events are there."""
        slack_us = 0.1 * self.interval_us
        return self.chunks[0].start_us - self.before.t_us - slack_us, self.chunks[
            -1
        ].end_us - self.after.t_us + slack_us

    def covers(self, offset_us: float) -> bool:
        return self.offset_range_us[0] <= offset_us <= self.offset_range_us[1]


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
        self._last_frame_us = 0

    def add(self, packet: Packet) -> None:
        if isinstance(packet, EventBatch):
            if self._start_us is None:
                self._start_us = int(packet.events["t_us"].min(initial=packet.until_us))
            self._until_us = packet.until_us
            self._batches.append(packet.events)
            self._batched += len(packet.events)
            if self._batched > 1 << 20 or len(self._batches) > 1000:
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
        while sum(chunk.nbytes for chunk in self._chunks) > MAX_BYTES // 2 or len(self._chunks) > 256:
            self._chunks.popleft()  # the frames have stopped

    def _add_frame(self, frame: Frame) -> None:
        grey = np.asarray(
            frame.image if frame.image.ndim == 2 else cv2.cvtColor(frame.image, cv2.COLOR_RGB2GRAY), np.uint8
        )
        self._run.append(Frame(grey, frame.t_us, degraded=frame.degraded))
        first, last, span = self._run[0], self._run[-1], len(self._run) - 1
        if span == 0:
            return
        step = max(1, grey.shape[1] // 200)
        change = cv2.blur(_log_change(first.image[::step, ::step], last.image[::step, ::step]), (2, 2))
        changed_share = float(np.mean(np.abs(change - np.median(change)) > CLEAR_CHANGE))
        interval_us = (last.t_us - first.t_us) / span
        if changed_share >= ENOUGH_CHANGE or span == MAX_SPAN_INTERVALS:
            self._run = [last]
            if changed_share > 0:
                self._waiting.append(Sample(first, last, interval_us, changed_share, self._size, []))
        margin_us = _margin_us(last, interval_us)
        while self._waiting and (self._waiting[0].after.t_us + margin_us < self._until_us or len(self._waiting) > 64):
            self._keep(self._waiting.popleft())
        needed_us = (self._waiting[0].before if self._waiting else first).t_us - margin_us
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


def _margin_us(frame: Frame, interval_us: float) -> float:
    return max(MARGIN_INTERVALS * interval_us, UNLOCKED_MARGIN_US if frame.degraded else 0)


def _worth(neighbours: tuple[Sample, Sample]) -> float:
    """Of keeping both, and not only the better."""
    earlier, later = neighbours
    return (later.after.t_us - earlier.after.t_us) * min(earlier.changed_share, later.changed_share, 0.2)


def _log_change(before: Image, after: Image) -> Plane:
    return cv2.subtract(cv2.LUT(after, _LOG), cv2.LUT(before, _LOG))  # type: ignore[return-value]
