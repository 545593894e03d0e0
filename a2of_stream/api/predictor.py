"""Frames for the present in the caller's process, with no camera and no socket."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from a2of_stream.api.arguments import as_array, checked_events, checked_frame, device_of, on_device, whole_microseconds
from a2of_stream.common.settings import validate
from a2of_stream.config import Processing
from a2of_stream.errors import InputError
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.packets import EventBatch, Frame, FrameFormat, sorted_events
from a2of_stream.pipeline.event_check import EventCheck
from a2of_stream.pipeline.frame_maker import OFFLINE_MAX_EVENTS, FrameMaker, configured_networks
from a2of_stream.pipeline.pairing import MAX_FRAME_LATENCY_US, Pairing
from a2of_stream.pipeline.ticks import Ticker
from a2of_stream.pipeline.warm_up import warmed_maker


class Predictor:
    """Give it frames and events as they come, and call it with an instant. Use one per thread and per camera.

    What it has been given of later instants has no say. `engine` takes the keys of a configuration's `engine` section.
    """

    def __init__(
        self,
        weights: str | Path | None = None,
        backend: str = "auto",
        *,
        keep_grain: bool = True,
        event_latency_ms: float | Literal["auto"] = "auto",
        **engine: Any,
    ) -> None:
        values: dict[str, Any] = {
            "mode": "predict",
            "predictor_weights": weights,
            "engine": {"backend": backend, **engine},
        }
        values |= {"keep_grain": keep_grain, "event_latency_ms": event_latency_ms}
        self._settings = validate(Processing, values, None)
        self._networks = configured_networks(self._settings)
        self._ticker = Ticker(Pairing())
        self._maker: FrameMaker | None = None
        self._early: list[EventBatch] = []  # until the first frame tells the size
        self._device: torch.device | None = None

    def add_frame(self, frame: Frame) -> None:
        """It may come after the events of its time, as a camera's frames do. The first one loads the engine."""
        checked, ticker = checked_frame(frame, "frame"), self._ticker
        frame_format, newest = FrameFormat.of(checked.image), ticker.upcoming[-1] if ticker.upcoming else ticker.last
        if newest and checked.t_us <= newest.t_us:
            raise InputError(f"frames must come in order, but {checked.t_us} µs follows {newest.t_us} µs")
        if self._maker is None:
            self._open(frame_format)
        elif frame_format != self._maker.frame_format:
            raise InputError(f"the frame is {frame_format}, but the first one was {self._maker.frame_format}")
        self._device = device_of(frame.image)
        ticker.push(Frame(checked.image.reshape(frame_format.shape).copy(), checked.t_us))

    def add_events(self, events: Any) -> None:
        """Each call's must follow the last call's."""
        if len(checked := sorted_events(checked_events(events).copy())):
            self._push(EventBatch(checked, max(int(checked["t_us"][-1]), self._ticker.pairing.until_us)))

    def __call__(self, t_us: int, confidence: bool = False) -> Frame:
        """The picture at `t_us`, which must not fall from call to call. Its `degraded` says if anything was amiss."""
        t_us, ticker = int(whole_microseconds(as_array(t_us), "t_us")), self._ticker
        if t_us < ticker.after_us:
            raise InputError(f"time must not go back, but {t_us} µs follows {ticker.after_us} µs")
        came_late = False
        while ticker.upcoming and ticker.upcoming[0].t_us <= t_us:
            came_late = ticker.advance()
        if self._maker is None or ticker.last is None:
            raise InputError(f"there is no frame at or before {t_us} µs to predict from: call add_frame first")
        if came_late:
            self._maker.catch_up(ticker.tick(ticker.after_us))
        if t_us == ticker.last.t_us:
            ticker.after_us = t_us
            sure = np.full(ticker.last.image.shape[:2], 255, np.uint8) if confidence else None
            frame = replace(ticker.last, confidence=sure)
        else:
            frame = self._maker.predict(ticker.tick(t_us), confidence)
        maps = None if frame.confidence is None else on_device(frame.confidence, self._device)
        image = on_device(frame.image.copy(), self._device)
        return replace(frame, image=image, confidence=maps, predicted_from_us=ticker.last.t_us)

    def _open(self, frame_format: FrameFormat) -> None:
        geometry = Geometry(self._settings, frame_format, frame_format[:2])
        self._maker = warmed_maker(self._networks, self._settings, OFFLINE_MAX_EVENTS, geometry)
        self._ticker.pairing.change_check(EventCheck(geometry, self._settings))
        while self._early:
            self._push(self._early.pop(0))

    def _push(self, batch: EventBatch) -> None:
        if self._maker is None:
            self._early = [*(x for x in self._early if x.until_us > batch.until_us - MAX_FRAME_LATENCY_US), batch]
            return
        self._maker.push(batch, self._ticker.spent_until_us() + min(self._ticker.pairing.latency_us, 0))
        self._ticker.push(batch)
