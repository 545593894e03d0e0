"""The part of the frame that ticks work on, and the two ways to make it: by the network, or by extrapolation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from a2of_stream.engine.compositing import Compositor
from a2of_stream.engine.engine import Engine
from a2of_stream.engine.extrapolation import Extrapolator
from a2of_stream.engine.regions import Regions
from a2of_stream.engine.runner import Extras
from a2of_stream.events.activity import Blocks
from a2of_stream.events.correction import NO_CORRECTION, Correction
from a2of_stream.events.ring import EventRing
from a2of_stream.packets import Frame, Image
from a2of_stream.pipeline.ticks import Past, Tick


class KeyFrame(NamedTuple):
    """A whole frame from the network, with its flow."""

    frame: Frame
    past: Past


class TickView:
    """The past's two frames on a canvas, or whole."""

    def __init__(self, past: Past, regions: Regions | None, ring: EventRing) -> None:
        self.past, self.regions, self._ring = past, regions, ring
        self.is_still = regions is not None and not regions.regions
        self._origins = regions.origins() if regions and regions.regions else None
        self._frames = [Frame(self._packed(x.image), x.t_us) for x in (past.first, past.last)]
        self._extrapolator: tuple[KeyFrame | None, Extrapolator] | None = None

    def serves(self, past: Past, changed: Blocks | None) -> bool:
        return past is self.past and (self.regions is None or (changed is not None and self.regions.covers(changed)))

    def unchanged(self, tick: Tick, extras: Extras) -> Frame:
        assert self.regions
        frame = Compositor(self.past.first, self.past.last, self.regions, extras).background(tick.t_us)
        return replace(frame, degraded=tick.degraded)

    def by_network(self, engine: Engine, tick: Tick, extras: Extras) -> Callable[[], Frame]:
        """It reads the events at once. The rest may run on another thread."""
        past, correction = self.past, self._correction(tick)

        def fill(out: Tensor, t0_us: int, t1_us: int, cuts_us: Sequence[int]) -> bool:
            """The sensor answers late, so its last moments are yet to come."""
            t1_us = min(t1_us, tick.t_us - correction.latency_us)
            use_events = correction.use_events and t1_us > t0_us and (past.is_pair or t0_us == past.last.t_us)
            span_us = t0_us, max(t1_us, t0_us + 1)
            return self._ring.fill(out, *span_us, cuts_us, correction._replace(use_events=use_events), self._origins)

        launch = engine.prepare_prediction(self._frames[0], self._frames[1], tick.t_us, fill, extras)

        def finish() -> Frame:
            batch = launch()
            return self._whole(batch.frames()[0], extras, tick.degraded if batch.all_events else "events overrun")

        return finish

    def extrapolated(self, key: KeyFrame | None, tick: Tick, extras: Extras) -> Frame:
        """From the later of the key frame and the last captured one. Warp and events span the same time."""
        if self._extrapolator is None or self._extrapolator[0] is not key:
            self._extrapolator = key, self._new_extrapolator(key)
        correction = self._correction(tick)._replace(latency_us=0)
        fill = partial(self._ring.fill, correction=correction, origins=self._origins)
        frame = self._extrapolator[1].frame(tick.t_us, None if tick.degraded else fill, extras.confidence)
        return self._whole(frame, extras, tick.degraded)

    def _new_extrapolator(self, key: KeyFrame | None) -> Extrapolator:
        past, start = self.past, self._frames[1]
        if key is None or key.frame.flow is None or key.frame.t_us < (past.first if past.is_pair else start).t_us:
            return Extrapolator(start, np.zeros((*start.image.shape[:2], 2), np.float32))
        if key.frame.t_us > start.t_us:
            start = Frame(self._packed(key.frame.image), key.frame.t_us)
        if key.frame.confidence is not None:
            start = replace(start, confidence=self._packed(key.frame.confidence))
        to_first = self._packed(key.frame.flow.view(np.uint8)).view(np.float16)[..., :2]
        return Extrapolator(start, np.divide(to_first, key.frame.t_us - key.past.first.t_us, dtype=np.float32))

    def _correction(self, tick: Tick) -> Correction:
        return self.past.since.correction(tick.t_us) if self.past.since else NO_CORRECTION

    def _packed(self, image: Image) -> Image:
        return self.regions.packed(image) if self.regions else image

    def _whole(self, frame: Frame, extras: Extras, degraded: str | None) -> Frame:
        if self.regions:
            frame = Compositor(self.past.first, self.past.last, self.regions, extras).whole(frame)
        return replace(frame, degraded=degraded)
