"""New frames in the caller's process, with no camera and no socket."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from a2of_stream.common.settings import validate
from a2of_stream.config import Processing
from a2of_stream.engine.engine import MAX_SLOTS
from a2of_stream.errors import InputError
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.model.registry import DEFAULT_NETWORK
from a2of_stream.packets import (
    EVENT_DTYPE,
    MAX_SIDE_PX,
    EventBatch,
    Events,
    Frame,
    FrameFormat,
    Image,
    join_events,
    make_events,
)
from a2of_stream.pipeline.frame_maker import OFFLINE_MAX_EVENTS, FrameMaker, configured_network

_FIELDS = (("t_us", "t", "timestamp"), ("x",), ("y",), ("on", "p", "polarity"))  # ours, and the camera SDKs'
_END_OF_TIME_US = 1 << 62


class Interpolator:
    """Builds an engine for each frame size that it meets, and keeps the last. Use one per thread.

    `engine` takes the keys of a configuration's `engine` section, such as `precision`.
    """

    def __init__(
        self, weights: str | Path | None = None, backend: str = "auto", network: str = DEFAULT_NETWORK, **engine: Any
    ) -> None:
        values = {"weights": weights, "network": network, "engine": {"backend": backend, **engine}}
        self._settings = validate(Processing, values | {"factor": MAX_SLOTS + 1}, None)
        self._network = configured_network(self._settings)
        self._maker: FrameMaker | None = None

    def __call__(
        self, frame0: Frame, frame1: Frame, events: Events | EventBatch | Iterable[EventBatch], times_us: ArrayLike
    ) -> Image:
        """One image for each of `times_us`, stacked. Events outside the pair or the frame are ignored."""
        first, second = _checked_frame(frame0, "frame0"), _checked_frame(frame1, "frame1")
        frame_format = FrameFormat.of(first.image)
        if first.image.shape != second.image.shape:
            raise InputError(f"frame0 is {frame_format}, but frame1 is {FrameFormat.of(second.image)}")
        if second.t_us <= first.t_us:
            raise InputError(f"frame1 ({second.t_us} µs) must be later than frame0 ({first.t_us} µs)")
        times = _whole_microseconds(np.ravel(times_us), "times_us")
        if len(outside := times[(times < first.t_us) | (times > second.t_us)]):
            raise InputError(f"the time {outside[0]} µs lies outside the pair, {first.t_us} to {second.t_us} µs")
        batch = EventBatch(_checked_events(events), _END_OF_TIME_US)

        images = np.empty((len(times), *first.image.shape), np.uint8)
        images[times == first.t_us], images[times == second.t_us] = first.image, second.image
        if between_us := np.setdiff1d(times, [first.t_us, second.t_us]).tolist():
            maker = self._maker_for(frame_format)
            maker.ring.clear()
            maker.ring.push(batch)
            for made in list(maker.batches(first, second, between_us)):
                for t_us, image in zip(made.times_us, made.images()):
                    images[times == t_us] = image.reshape(first.image.shape)
        return images

    def _maker_for(self, frame_format: FrameFormat) -> FrameMaker:
        if self._maker is None or self._maker.frame_format != frame_format:
            geometry = Geometry(self._settings, frame_format, frame_format[:2])
            self._maker = FrameMaker(self._network, self._settings, geometry)
        return self._maker


def _checked_frame(frame: Any, name: str) -> Frame:
    if not (hasattr(frame, "image") and hasattr(frame, "t_us")):
        raise InputError(f"{name} needs its time: pass a2of_stream.Frame(image, t_us)")
    image = np.asarray(frame.image)
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,)):
        raise InputError(f"{name} must be uint8, (H, W) grey or (H, W, 3) RGB, and is {image.dtype} {image.shape}")
    if not all(1 <= side <= MAX_SIDE_PX for side in image.shape[:2]):
        raise InputError(f"{name} is {FrameFormat.of(image)}, and a side must be 1 to {MAX_SIDE_PX} pixels")
    return Frame(image, int(_whole_microseconds(np.asarray(frame.t_us), f"{name}.t_us")))


def _whole_microseconds(times: NDArray, name: str) -> NDArray[np.int64]:
    if times.dtype.kind not in "iuf" or (times.dtype.kind == "f" and not np.isfinite(times).all()):
        raise InputError(f"{name} must be numbers of microseconds")
    if times.dtype.kind == "f" and times.size and 0 < np.abs(times).max() < 1:
        raise InputError(f"{name} must be microseconds on the frames' clock, and not seconds or shares of the pair")
    return (times.round() if times.dtype.kind == "f" else times).astype(np.int64)


def _checked_events(events: Any) -> Events:
    if isinstance(events, EventBatch):
        events = events.events
    if not isinstance(events, np.ndarray):
        if not isinstance(events, Iterable):
            raise InputError("events must be a structured array, an EventBatch or a list of them; [] means none")
        events = join_events([_as_ours(part.events if isinstance(part, EventBatch) else part) for part in events])
    if len(events) > OFFLINE_MAX_EVENTS:
        raise InputError(f"{len(events)} events are more than the limit of {OFFLINE_MAX_EVENTS} for one call")
    return _as_ours(events)


def _as_ours(events: Any) -> Events:
    dtype = getattr(events, "dtype", None)
    if dtype == EVENT_DTYPE:
        return events
    present = getattr(dtype, "names", None) or ()
    names = [next((name for name in known if name in present), None) for known in _FIELDS]
    if None in names:
        raise InputError("events need the fields t_us, x, y and on: see a2of_stream.make_events(t_us, x, y, on)")
    t_us, x, y, on = (events[name] for name in names)
    if t_us.dtype.kind == "f" and (t_us != t_us.round()).any():
        raise InputError("the events' times must be whole microseconds")
    return make_events(t_us, x, y, on)
