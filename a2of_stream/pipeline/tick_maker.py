"""Makes a tick's frame. Where the network would be late, a thread makes key frames, and ticks extrapolate them."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace

import cv2
import numpy as np

from a2of_stream.engine.canvases import Canvases
from a2of_stream.engine.compositing import Difference
from a2of_stream.engine.engine import Engine
from a2of_stream.engine.regions import Size
from a2of_stream.engine.runner import Extras
from a2of_stream.events.activity import dilated
from a2of_stream.events.ring import EventRing
from a2of_stream.packets import Frame
from a2of_stream.pipeline.pairing import EVENTS_MISSING
from a2of_stream.pipeline.tick_view import KeyFrame, TickView
from a2of_stream.pipeline.ticks import STALE, Past, Tick

GROWTH_BLOCKS = 1  # room for the next ticks, which then share the regions and the network's context
FADE_TICKS = 4

KeyKind = tuple[Size | None, bool]  # its canvas, and whether the network's context is there already


class TickMaker:
    def __init__(self, canvases: Canvases, ring: EventRing) -> None:
        self._canvases, self._ring = canvases, ring
        self._view: TickView | None = None
        self._last: Frame | None = None
        self._jump: Difference | None = None
        self._fade_ticks = 0  # that are left
        self._thread = ThreadPoolExecutor(1, "prediction")
        self._making: Future[KeyFrame] | None = None
        self._key: KeyFrame | None = None
        self._key_view: TickView | None = None  # of the last key frame that was started
        self._key_s: dict[KeyKind, float] = {}  # what the last of each kind took

    def catch_up(self, tick: Tick, extras: Extras) -> None:
        """Make the last tick again, from a frame that came late. The next ticks then fade the difference out."""
        if self._last and self._last.t_us == tick.t_us and STALE not in (self._last.degraded, tick.degraded):
            self._fade_to(self._predicted(tick, extras))

    def frame(self, tick: Tick, extras: Extras) -> Frame:
        last = self._last
        if tick.degraded == STALE:
            image = last.image if last and last.t_us > tick.past.last.t_us else tick.past.last.image
            confidence = np.zeros(image.shape[:2], np.uint8) if extras.confidence else None
            self._last = Frame(image, tick.t_us, True, STALE, confidence=confidence)
            return self._last
        frame = self._predicted(tick, extras)
        if self._jump and self._fade_ticks:
            frame = replace(frame, image=self._jump.added_to(frame.image, self._fade_ticks / FADE_TICKS))
            self._fade_ticks -= 1
        if frame.confidence is not None:
            frame = replace(frame, confidence=np.asarray(cv2.convertScaleAbs(frame.confidence, alpha=1 - tick.age)))
        self._last = frame
        return frame

    def _fade_to(self, remade: Frame) -> None:
        assert self._last
        self._jump, self._fade_ticks = Difference(self._last.image, remade.image), FADE_TICKS - 1

    def _predicted(self, tick: Tick, extras: Extras) -> Frame:
        view = self._view_for(tick)
        if view.is_still:
            return view.unchanged(tick, extras)
        size = view.regions.canvas_size if view.regions else None
        engine = self._canvases.engine(size)
        assert isinstance(engine, Engine)
        if tick.budget_us is None or engine.device != "cpu":  # a GPU makes a frame sooner than the host warps one
            return view.by_network(engine, tick, extras)()
        if self._making and self._making.done():
            self._take_key(view, tick, extras)
        if self._making is None:
            kind, self._key_view, budget_s = (size, view is self._key_view), view, tick.budget_us / 1e6
            expected_s, finish = self._key_s.get(kind, 0), view.by_network(engine, tick, extras._replace(flow=True))
            self._making = making = self._thread.submit(self._timed_key, finish, tick.past, kind)
            if expected_s < budget_s and wait([making], budget_s).done:
                self._key, self._making = making.result(), None
                return replace(self._key.frame, flow=None)
        return view.extrapolated(self._key, tick, extras)

    def _view_for(self, tick: Tick) -> TickView:
        past = tick.past
        changed = past.since.changed(tick.t_us, tick.degraded != EVENTS_MISSING) if past.since else None
        if not (self._view and self._view.serves(past, changed)):
            regions = None if changed is None else self._canvases.regions(dilated(changed, GROWTH_BLOCKS))
            self._view = TickView(past, regions, self._ring)
        return self._view

    def _timed_key(self, finish: Callable[[], Frame], past: Past, kind: KeyKind) -> KeyFrame:
        started_s, frame = time.perf_counter(), finish()
        self._key_s[kind] = time.perf_counter() - started_s
        return KeyFrame(frame, past)

    def _take_key(self, view: TickView, tick: Tick, extras: Extras) -> None:
        """If it is the first to know a frame that came late, the difference is faded out."""
        assert self._making
        earlier, key, last = self._key, self._making.result(), self._last
        self._key, self._making = key, None
        if earlier and last and earlier.past is not key.past and earlier.frame.t_us > tick.past.last.t_us:
            self._fade_to(view.extrapolated(key, tick._replace(t_us=last.t_us), extras))
