"""New frames in the caller's process, with no camera and no socket."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from a2of_stream.api.arguments import as_array, checked_events, checked_frame, device_of, on_device, whole_microseconds
from a2of_stream.common.settings import validate
from a2of_stream.config import Processing
from a2of_stream.engine.engine import MAX_SLOTS
from a2of_stream.engine.runner import Extras
from a2of_stream.errors import InputError
from a2of_stream.events.analysis import Analyser
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.model.registry import DEFAULT_NETWORK
from a2of_stream.packets import EventBatch, Events, Frame, FrameFormat, select_events, sorted_events
from a2of_stream.pipeline.frame_maker import FrameMaker, configured_networks


class Interpolator:
    """Builds engines for each frame size that it meets, and keeps the last size's. Use one per thread.

    `engine` takes the keys of a configuration's `engine` section, such as `precision`. No call depends on another, so
    the sensor's latency is not tracked here, but given.
    """

    def __init__(
        self,
        weights: str | Path | None = None,
        backend: str = "auto",
        network: str = DEFAULT_NETWORK,
        *,
        keep_grain: bool = True,
        event_latency_ms: float = 0,
        **engine: Any,
    ) -> None:
        values: dict[str, Any] = {"weights": weights, "network": network, "engine": {"backend": backend, **engine}}
        values |= {"factor": MAX_SLOTS + 1, "keep_grain": keep_grain, "event_latency_ms": event_latency_ms}
        self._settings = validate(Processing, values, None)
        if self._settings.event_latency_ms == "auto":
            raise InputError("event_latency_ms must be a number here: `status` and `replay` tell a sensor's")
        self._latency_us = round(self._settings.event_latency_ms * 1000)
        self._networks = configured_networks(self._settings)
        self._parts: tuple[FrameMaker, Analyser] | None = None

    def __call__(self, frame0: Frame, frame1: Frame, events: Any, times_us: ArrayLike, confidence: bool = False) -> Any:
        """One image for each of `times_us`, stacked; with `confidence`, those and a stack of their (H, W) maps.

        Events outside the pair or the frame are ignored. If `frame0` holds a torch tensor, the results are tensors.
        """
        first, second = checked_frame(frame0, "frame0"), checked_frame(frame1, "frame1")
        if first.image.shape != second.image.shape:
            raise InputError(f"frame0 is {FrameFormat.of(first.image)}, but frame1 is {FrameFormat.of(second.image)}")
        if second.t_us <= first.t_us:
            raise InputError(f"frame1 ({second.t_us} µs) must be later than frame0 ({first.t_us} µs)")
        times = whole_microseconds(np.ravel(as_array(times_us)), "times_us")
        if len(outside := times[(times < first.t_us) | (times > second.t_us)]):
            raise InputError(f"the time {outside[0]} µs lies outside the pair, {first.t_us} to {second.t_us} µs")
        events = checked_events(events)

        images = np.empty((len(times), *first.image.shape), np.uint8)
        maps = np.full((len(times) if confidence else 0, *first.image.shape[:2]), 255, np.uint8)
        images[times == first.t_us], images[times == second.t_us] = first.image, second.image
        if between_us := np.setdiff1d(times, [first.t_us, second.t_us]).tolist():
            for frame in self._made(first, second, events, between_us, confidence):
                for index in np.flatnonzero(times == frame.t_us):
                    images[index] = frame.image.reshape(first.image.shape)
                    if frame.confidence is not None:
                        maps[index] = frame.confidence
        device = device_of(frame0.image)
        return (on_device(images, device), on_device(maps, device)) if confidence else on_device(images, device)

    def _made(self, first: Frame, second: Frame, events: Events, times_us: list[int], confidence: bool) -> list[Frame]:
        frame_format = FrameFormat.of(first.image)
        if self._parts is None or self._parts[0].frame_format != frame_format:
            geometry = Geometry(self._settings, frame_format, frame_format[:2])
            self._parts = FrameMaker(self._networks, self._settings, geometry), Analyser(frame_format[:2])
        maker, analyser = self._parts
        first, second = (
            Frame(np.ascontiguousarray(x.image.reshape(frame_format.shape)), x.t_us) for x in (first, second)
        )
        start_us, end_us = first.t_us + self._latency_us, second.t_us + self._latency_us
        inside = (events["t_us"] > start_us) & (events["t_us"] <= end_us)
        batch = EventBatch(sorted_events(events if inside.all() else select_events(events, inside)), end_us)
        maker.ring.clear()
        maker.ring.push(batch)
        analyser.restart()
        analyser.events.push(batch)
        plan = maker.plan(analyser.analyse(first, second, self._latency_us))
        made = maker.interpolate(first, second, times_us, plan, plan.keys(len(times_us)), Extras(confidence=confidence))
        return [frame for batch in list(made) for frame in batch.frames()]
