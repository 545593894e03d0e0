"""A moment is what the panes show together: a frame of the stream or a predicted one, and what belongs to it."""

import json
from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

from a2of_stream.viewer.history import History, Picture, Timelines
from a2of_stream.viewer.layers import EVENT_SLICE_US

Moment = dict[str, Picture]  # by pane
LEADS = ("stream", "predicted")
EVENT_WINDOW_US = 2 * EVENT_SLICE_US
_MAX_HELD_US = 5_000_000  # under load most pairs get no new frame, and so no flow and no confidence
_EVENTS_DUE_US = 300_000  # they are sent at least every 250 ms, so a longer silence is a still scene
_PREDICTION_STOPPED_S = 1.0
_TIME = attrgetter("t_us")


def lead_of(panes: Collection[str]) -> str:
    """The timeline whose frames set the time of the others."""
    return "predicted" if "predicted" in panes else "stream"


def live_moment(history: History, panes: Collection[str], shown: int, timeout_s: float) -> tuple[int, Moment]:
    """Waits for a change from the number `shown`. Returns the new number, and no panes if nothing came."""
    timelines, lead = history.timelines, lead_of(panes)
    with history.changed:
        if not history.changed.wait_for(lambda: history.changes != shown, timeout_s):
            return shown, {}
        frame = timelines[lead][-1] if timelines[lead] else None
        camera = camera_at(timelines, float("inf"))
        if lead == "predicted" and frame and camera and camera.arrived_s - frame.arrived_s > _PREDICTION_STOPPED_S:
            frame = None
        if frame:
            return history.changes, moment_of(timelines, panes, frame)
        return history.changes, {"camera": camera} if camera else {}


def moment_of(timelines: Timelines, panes: Collection[str], frame: Picture) -> Moment:
    lead = lead_of(panes)
    camera = camera_for(timelines, frame)
    found = {
        lead: frame,
        "camera": camera,
        "flow": _held(timelines["flow"], frame.t_us),
        "confidence": _held(timelines[f"{lead} confidence"], frame.t_us),
    }
    if "events" in panes:
        # A prediction follows the events, so it would hide how well they fit the camera.
        under = (frame, partial(_at, timelines[lead])) if lead == "stream" else (camera, partial(camera_at, timelines))
        found["events"], found["points"] = _events_over(timelines["events"], *under)
    return {
        name: replace(picture, facts=picture.facts | {"behind_us": frame.t_us - picture.t_us})
        for name, picture in found.items()
        if picture and (name in panes or name == "points")
    }


def camera_for(timelines: Timelines, frame: Picture) -> Picture | None:
    """A camera is late, so a prediction gets the frame that it was made from, and not the last one before its time."""
    from_us = frame.facts.get("predicted_from_us")
    return camera_at(timelines, frame.t_us if from_us is None else from_us)


def camera_at(timelines: Timelines, t_us: float) -> Picture | None:
    """The stream's own captured frames stand in while `camera/jpeg` is not received."""
    candidates = (_at(timelines[name], t_us) for name in ("camera", "captured"))
    return max(filter(None, candidates), key=_TIME, default=None)


def pack_moment(number: int, moment: Moment) -> bytes:
    """A line of JSON, and then the pictures whose sizes it gives."""
    parts = {name: picture.facts | {"size": len(picture.data)} for name, picture in moment.items()}
    line = json.dumps({"number": number, "parts": parts}).encode()
    return b"".join([line, b"\n", *(picture.data for picture in moment.values())])


def _at(pictures: Sequence[Picture], t_us: float) -> Picture | None:
    index = bisect_right(pictures, t_us, key=_TIME)
    return pictures[index - 1] if index else None


def _held(pictures: Sequence[Picture], t_us: int) -> Picture | None:
    picture = _at(pictures, t_us)
    return picture if picture and t_us - picture.t_us <= _MAX_HELD_US else None


def _events_over(
    slices: Sequence[Picture], frame: Picture | None, frame_at: Callable[[int], Picture | None]
) -> tuple[Picture | None, Picture | None]:
    """A frame and the events around its time. It is an earlier frame while this one's events are on their way."""
    if frame is None or not slices:
        return frame, None
    if 0 < frame.t_us - slices[-1].t_us < _EVENTS_DUE_US:
        frame = frame_at(slices[-1].t_us) or frame
    middle_us = frame.t_us - EVENT_SLICE_US // 2  # a slice's time is its start
    first, last = (bisect_right(slices, middle_us + side * EVENT_WINDOW_US // 2, key=_TIME) for side in (-1, 1))
    near = [slices[index] for index in range(first, last)]
    facts = {"count": sum(part.facts["count"] for part in near), "window_us": EVENT_WINDOW_US}
    return frame, Picture(frame.t_us, b"".join(part.data for part in near), facts)
