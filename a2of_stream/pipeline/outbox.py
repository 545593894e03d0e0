"""Frames on their way to the sinks, in the order of their times."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from a2of_stream.common.interrupts import uninterrupted
from a2of_stream.config import Mode
from a2of_stream.packets import Frame, Sink, host_now_us
from a2of_stream.pipeline.statistics import Statistics

if TYPE_CHECKING:
    from a2of_stream.engine.engine import Made


class _Making(NamedTuple):
    made: "Made"
    degraded: str | None


def _all_or_none(sinks: Sequence[Sink]) -> AbstractContextManager[None]:
    """Ctrl-C waits, or a video could lack a frame that was published."""
    return uninterrupted() if len(sinks) > 1 else nullcontext()


class Outbox:
    def __init__(
        self,
        sinks: Sequence[Sink],
        mode: Mode,
        statistics: Statistics,
        unix_us: Callable[[int], int],
        on_engine_error: Callable[[Exception], None],
    ) -> None:
        self._sinks, self._statistics = sinks, statistics
        self._unix_us, self._on_engine_error = unix_us, on_engine_error
        self._of_pairs = [sink for sink in sinks if sink.takes_both_streams or mode != "predict"]
        self._of_ticks = [sink for sink in sinks if sink.takes_both_streams or mode == "predict"]
        self._items: deque[Frame | _Making] = deque()
        self.sinks_us = self.finishing_us = 0  # spent so far in the sinks, and in warps and compositing

    @property
    def wants_flow(self) -> bool:
        return any(sink.wants_flow for sink in self._sinks)

    @property
    def wants_confidence(self) -> bool:
        return any(sink.wants_confidence for sink in self._sinks)

    def put(self, frame: Frame) -> None:
        self._items.append(frame)

    def put_made(self, made: "Made", degraded: str | None) -> None:
        self._items.append(_Making(made, degraded if made.all_events else "events overrun"))

    def engine_failed(self, error: Exception) -> None:
        self._items = deque(item for item in self._items if isinstance(item, Frame))
        self._on_engine_error(error)

    def deliver(self, may_wait: int = 0) -> None:
        """Send all that is ready, and wait for the rest until only `may_wait` items are left."""
        while self._items:
            item = self._items[0]
            try:
                if isinstance(item, _Making) and len(self._items) <= may_wait and not item.made.download.arrived():
                    return
                frames = self._frames_of(self._items.popleft())
            except Exception as error:  # whatever a runtime raises
                self.engine_failed(error)
                continue
            started_us = host_now_us()
            with _all_or_none(self._of_pairs):
                for frame in frames:
                    self._send(frame, self._of_pairs)
                    self._statistics.totals.update(sent=1, new=frame.interpolated, warped=frame.warped)
            self.sinks_us += host_now_us() - started_us

    def send_predicted(self, frame: Frame) -> None:
        with _all_or_none(self._of_ticks):
            self._send(frame, self._of_ticks)
        self._statistics.totals.update(predicted=1, predicted_warped=frame.warped)

    def send_camera(self, frame: Frame) -> None:
        frame = replace(frame, unix_us=self._unix_us(frame.t_us))
        for sink in self._sinks:
            sink.write_camera(frame)

    def _send(self, frame: Frame, sinks: Sequence[Sink]) -> None:
        frame = replace(frame, unix_us=self._unix_us(frame.t_us))
        for sink in sinks:
            sink.write(frame)

    def _frames_of(self, item: Frame | _Making) -> list[Frame]:
        if isinstance(item, Frame):
            return [item]
        item.made.download.wait()
        started_us = host_now_us()
        frames = item.made.frames()
        self.finishing_us += host_now_us() - started_us
        return [replace(frame, degraded=item.degraded) for frame in frames] if item.degraded else frames
