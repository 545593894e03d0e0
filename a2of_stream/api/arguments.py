"""A caller's frames, events and times, checked and in the pipeline's own forms; and results in the caller's."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from a2of_stream.errors import InputError
from a2of_stream.packets import (
    EVENT_DTYPE,
    MAX_SIDE_PX,
    EventBatch,
    Events,
    Frame,
    FrameFormat,
    join_events,
    make_events,
)
from a2of_stream.pipeline.frame_maker import OFFLINE_MAX_EVENTS

_FIELDS = (("t_us", "t", "timestamp"), ("x",), ("y",), ("on", "p", "polarity"))  # ours, and the camera SDKs'


def as_array(values: Any) -> NDArray:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)


def device_of(image: Any) -> torch.device | None:
    return image.device if isinstance(image, torch.Tensor) else None


def on_device(array: NDArray, device: torch.device | None) -> Any:
    """A tensor for a caller who gave one."""
    return array if device is None else torch.from_numpy(array).to(device)


def checked_frame(frame: Any, name: str) -> Frame:
    if not (hasattr(frame, "image") and hasattr(frame, "t_us")):
        raise InputError(f"{name} needs its time: pass a2of_stream.Frame(image, t_us)")
    image = as_array(frame.image)
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,)):
        raise InputError(f"{name} must be uint8, (H, W) grey or (H, W, 3) RGB, and is {image.dtype} {image.shape}")
    if not all(1 <= side <= MAX_SIDE_PX for side in image.shape[:2]):
        raise InputError(f"{name} is {FrameFormat.of(image)}, and a side must be 1 to {MAX_SIDE_PX} pixels")
    return Frame(image, int(whole_microseconds(as_array(frame.t_us), f"{name}.t_us")))


def whole_microseconds(times: NDArray, name: str) -> NDArray[np.int64]:
    if times.dtype.kind not in "iuf" or (times.dtype.kind == "f" and not np.isfinite(times).all()):
        raise InputError(f"{name} must be numbers of microseconds")
    if times.dtype.kind == "f" and times.size and 0 < np.abs(times).max() < 1:
        raise InputError(f"{name} must be microseconds on the frames' clock, and not seconds or shares of the pair")
    return (times.round() if times.dtype.kind == "f" else times).astype(np.int64)


def checked_events(events: Any) -> Events:
    if isinstance(events, EventBatch):
        events = events.events
    if isinstance(events, torch.Tensor):
        if events.ndim != 2 or events.shape[1] != len(_FIELDS) or events.is_floating_point():
            raise InputError("a tensor of events must be whole numbers, (N, 4): t_us, x, y and on")
        events = make_events(*as_array(events).T)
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
