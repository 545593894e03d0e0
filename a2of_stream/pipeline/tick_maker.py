"""Makes the frame of a tick, with the predictor's engines."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from torch import Tensor

from a2of_stream.engine.canvases import Canvases
from a2of_stream.engine.compositing import Compositor, Difference
from a2of_stream.engine.engine import Engine
from a2of_stream.engine.regions import Regions
from a2of_stream.engine.runner import Extras
from a2of_stream.events.activity import Blocks, dilated
from a2of_stream.events.correction import NO_CORRECTION
from a2of_stream.events.ring import EventRing
from a2of_stream.packets import Frame
from a2of_stream.pipeline.pairing import EVENTS_MISSING
from a2of_stream.pipeline.ticks import STALE, Past, Tick

GROWTH_BLOCKS = 1  # room for the next ticks, which then share the regions and the network's context
FADE_TICKS = 4


class _View:
    """The past's two frames on a canvas, or whole."""

    def __init__(self, past: Past, regions: Regions | None) -> None:
        self.past, self.regions = past, regions
        self.frames, self.origins = [past.first, past.last], None
        if regions and regions.regions:
            self.frames = [Frame(regions.packed(x.image), x.t_us) for x in self.frames]
            self.origins = regions.origins()

    def serves(self, past: Past, changed: Blocks | None) -> bool:
        return past is self.past and (self.regions is None or (changed is not None and self.regions.covers(changed)))


class TickMaker:
    def __init__(self, canvases: Canvases, ring: EventRing) -> None:
        self._canvases, self._ring = canvases, ring
        self._view: _View | None = None
        self._last: Frame | None = None
        self._jump: Difference | None = None
        self._fade_ticks = 0  # that are left

    def catch_up(self, tick: Tick, extras: Extras) -> None:
        """Make the last tick again, from a frame that came late. The next ticks then fade the difference out."""
        if self._last and self._last.t_us == tick.t_us and STALE not in (self._last.degraded, tick.degraded):
            self._jump = Difference(self._last.image, self._predicted(tick, extras).image)
            self._fade_ticks = FADE_TICKS - 1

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

    def _predicted(self, tick: Tick, extras: Extras) -> Frame:
        past, t_us = tick.past, tick.t_us
        changed = past.since.changed(t_us, tick.degraded != EVENTS_MISSING) if past.since else None
        if not (self._view and self._view.serves(past, changed)):
            self._view = _View(
                past, None if changed is None else self._canvases.regions(dilated(changed, GROWTH_BLOCKS))
            )
        view, regions = self._view, self._view.regions
        compositor = regions and Compositor(past.first, past.last, regions, extras)
        if compositor and regions and not regions.regions:
            return replace(compositor.background(t_us), degraded=tick.degraded)
        correction = past.since.correction(t_us) if past.since else NO_CORRECTION

        def fill(out: Tensor, t0_us: int, t1_us: int, cuts_us: Sequence[int]) -> bool:
            """The sensor answers late, so its last moments are yet to come."""
            t1_us = min(t1_us, t_us - correction.latency_us)
            use_events = correction.use_events and t1_us > t0_us and (past.is_pair or t0_us == past.last.t_us)
            span_us = t0_us, max(t1_us, t0_us + 1)
            return self._ring.fill(out, *span_us, cuts_us, correction._replace(use_events=use_events), view.origins)

        engine = self._canvases.engine(regions.canvas_size if regions else None)
        assert isinstance(engine, Engine)
        batch = engine.predict(view.frames[0], view.frames[1], t_us, fill, extras)
        (frame,) = batch.frames()
        degraded = tick.degraded if batch.all_events else "events overrun"
        return replace(compositor.whole(frame) if compositor else frame, degraded=degraded)
