"""Frames on their way to the sinks, in the order of their times."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from a2of_stream.packets import Frame, Sink, host_now_us
from a2of_stream.pipeline.statistics import Statistics

if TYPE_CHECKING:
    from a2of_stream.engine.engine import Batch


class _Making(NamedTuple):
    batch: "Batch"
    degraded: str | None


class Outbox:
    def __init__(
        self,
        sinks: Sequence[Sink],
        statistics: Statistics,
        unix_us: Callable[[int], int],
        on_engine_error: Callable[[Exception], None],
    ) -> None:
        self._sinks, self._statistics = sinks, statistics
        self._unix_us, self._on_engine_error = unix_us, on_engine_error
        self._items: deque[Frame | _Making] = deque()
        self.sinks_us = 0  # spent in the sinks so far

    def put(self, frame: Frame) -> None:
        self._items.append(frame)

    def put_batch(self, batch: "Batch", degraded: str | None) -> None:
        self._items.append(_Making(batch, degraded if batch.all_events else "events overrun"))

    def discard_batches(self) -> None:
        self._items = deque(item for item in self._items if isinstance(item, Frame))

    def deliver(self, may_wait: int = 0) -> None:
        """Send all that is ready, and wait for the rest until only `may_wait` items are left."""
        while self._items:
            item = self._items[0]
            try:
                if isinstance(item, _Making) and len(self._items) <= may_wait and not item.batch.download.arrived():
                    return
                frames = _frames_of(self._items.popleft())
            except Exception as error:  # whatever a runtime raises
                self._on_engine_error(error)
                continue
            for frame in frames:
                self._send(frame)

    def send_camera(self, frame: Frame) -> None:
        frame = replace(frame, unix_us=self._unix_us(frame.t_us))
        for sink in self._sinks:
            sink.write_camera(frame)

    def _send(self, frame: Frame) -> None:
        started_us = host_now_us()
        frame = replace(frame, unix_us=self._unix_us(frame.t_us))
        for sink in self._sinks:
            sink.write(frame)
        self._statistics.totals["sent"] += 1
        self._statistics.totals["new"] += frame.interpolated
        self.sinks_us += host_now_us() - started_us


def _frames_of(item: Frame | _Making) -> list[Frame]:
    if isinstance(item, Frame):
        return [item]
    made = zip(item.batch.times_us, item.batch.images(), item.batch.flows())
    return [Frame(image, t_us, True, item.degraded, flow=flow) for t_us, image, flow in made]
