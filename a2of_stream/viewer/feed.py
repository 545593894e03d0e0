"""Fills the history from a stream. A topic costs the pipeline time, so it is received only while a page shows it."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from a2of_stream.errors import InputError
from a2of_stream.transport.protocol import ReceivedFrame, encode_jpeg
from a2of_stream.transport.subscriber import Subscriber
from a2of_stream.viewer.flow_colour import FlowPainter
from a2of_stream.viewer.health import Health
from a2of_stream.viewer.history import History, Picture
from a2of_stream.viewer.layers import paint_confidence, slice_events

_PANES = ("stream", "camera", "predicted", "flow", "confidence", "events")
_LEASE_S = 3.0
_TICK_S = 0.1
_PAINT_STEP_US = 4000  # no display shows more
_PAINT_QUALITY = 90


class Feed:
    """`subscribe` opens a subscriber of the stream's JPEGs, with further options."""

    def __init__(self, subscribe: Callable[..., Subscriber], history: History, health: Health) -> None:
        self._subscribe, self.history, self.health = subscribe, history, health
        self._asked_s = dict.fromkeys(_PANES, -math.inf)
        self._painted_us: dict[str, int] = {}
        self._flow_painter = FlowPainter()
        self._closed = threading.Event()
        self._subscriber = subscribe(pace=True)

    def ask_for(self, panes: Iterable[str]) -> None:
        for pane in self._asked_s.keys() & panes:
            self._asked_s[pane] = time.monotonic()

    def record(self) -> None:
        """Until it is closed."""
        for name in ("camera", "predicted"):
            threading.Thread(target=self._record_series, args=(name,), name=f"a2of-{name}", daemon=True).start()
        subscriber, takes_events = self._subscriber, False
        with contextlib.suppress(EOFError):
            while True:
                frame = _receive(subscriber)
                self.health.note(subscriber, frame)
                if takes_events:
                    self._add_events()
                if frame:
                    self._add("stream", frame)
                takes_events = self._is_shown("events")
                subscriber.set_events(takes_events)
                subscriber.set_flow(self._is_shown("flow"))
                subscriber.set_confidence(self._is_shown("stream") and self._is_shown("confidence"))

    def close(self) -> None:
        self._closed.set()
        self._subscriber.close()

    def _record_series(self, name: str) -> None:
        while not self._closed.wait(_TICK_S):
            if not self._wants_series(name):
                continue
            # Live, these are shown as they come. A replay sends them as fast as they are taken.
            options: dict[str, Any] = {name: True, "pace": name == "predicted" and self.health.is_replay}
            # The error is a stream that no longer predicts, or a key that `record` reports.
            with contextlib.suppress(InputError), self._subscribe(**options) as subscriber:
                while self._wants_series(name):
                    subscriber.set_confidence(name == "predicted" and self._is_shown("confidence"))
                    if frame := _receive(subscriber):
                        self._add(name, frame)
            self.history.clear(name)

    def _wants_series(self, name: str) -> bool:
        return self._is_shown(name) and not self._closed.is_set() and (name != "predicted" or self.health.predicts)

    def _is_shown(self, pane: str) -> bool:
        return time.monotonic() - self._asked_s[pane] < _LEASE_S

    def _add(self, name: str, frame: ReceivedFrame) -> None:
        """The frame comes last, so that a page finds what belongs to it."""

        def add(timeline: str, data: Any, **facts: Any) -> None:
            self.history.add(frame.stream, timeline, Picture(frame.t_us, bytes(data), facts))

        if frame.flow is not None and self._is_due("flow", frame.t_us):
            jpeg = encode_jpeg(self._flow_painter.paint(frame.flow), _PAINT_QUALITY)
            add("flow", jpeg, scale_px=self._flow_painter.scale_px)
        if frame.confidence is not None and self._is_due(f"{name} confidence", frame.t_us):
            add(f"{name} confidence", encode_jpeg(paint_confidence(frame.confidence), _PAINT_QUALITY))
        data = bytes(frame.payload)
        if name == "stream" and not frame.interpolated:
            add("captured", data, method=frame.method)
        # A replay's `unix_us` is the recording's, and says nothing of how old a frame is.
        age_us = 0 if self.health.is_replay else max(0, frame.sent_unix_us - frame.unix_us)
        facts = {"method": frame.method, "degraded": frame.degraded, "predicted_from_us": frame.predicted_from_us}
        add(name, data, age_us=age_us, **facts)

    def _add_events(self) -> None:
        events = self._subscriber.take_events()
        if stream := self.health.stream:
            for picture in slice_events(events):
                self.history.add(stream, "events", picture)

    def _is_due(self, timeline: str, t_us: int) -> bool:
        if 0 <= t_us - self._painted_us.get(timeline, -math.inf) < _PAINT_STEP_US:
            return False
        self._painted_us[timeline] = t_us
        return True


def _receive(subscriber: Subscriber) -> ReceivedFrame | None:
    try:
        return subscriber.receive(timeout_s=_TICK_S)
    except TimeoutError:
        return None
