"""The clips that pages have frozen, and saving one as a video."""

import secrets
import threading
from collections import OrderedDict
from pathlib import Path
from typing import Any

from a2of_stream.packets import Frame, Image
from a2of_stream.sinks.files import open_output
from a2of_stream.sinks.side_by_side import SideBySide
from a2of_stream.transport.protocol import MalformedMessage, decode_jpeg
from a2of_stream.viewer.history import Picture, Timelines
from a2of_stream.viewer.moments import LEADS, camera_for

MAX_CLIPS = 8
_LABELS = {"stream": "a2of-stream", "predicted": "Prediction"}


class Clips:
    """A page releases its clip when it goes live. If too many do not, the one that is longest unused goes."""

    def __init__(self) -> None:
        self._clips: OrderedDict[str, Timelines] = OrderedDict()
        self._lock = threading.Lock()

    def keep(self, clip: Timelines) -> str:
        name = secrets.token_hex(8)
        with self._lock:
            self._clips[name] = clip
            if len(self._clips) > MAX_CLIPS:
                self._clips.popitem(last=False)
        return name

    def use(self, name: str) -> Timelines | None:
        with self._lock:
            if name in self._clips:
                self._clips.move_to_end(name)
            return self._clips.get(name)

    def release(self, name: str) -> None:
        with self._lock:
            self._clips.pop(name, None)


def describe_clip(clip: Timelines) -> dict[str, Any]:
    """For each lead with frames: their times from the clip's start, and which of them are captured."""
    leads = {lead: clip[lead] for lead in LEADS if clip[lead]}
    start_us = min((frames[0].t_us for frames in leads.values()), default=0)
    return {
        lead: {
            "times_us": [frame.t_us - start_us for frame in frames],
            "captured": [index for index, frame in enumerate(frames) if frame.facts["method"] == "captured"],
        }
        for lead, frames in leads.items()
    }


def save_clip(clip: Timelines, lead: str, path: Path, slowdown: float, with_camera: bool) -> None:
    with open_output(path, slowdown=slowdown) as video:
        both = SideBySide(video, ("Camera", _LABELS[lead]))
        held: Picture | None = None
        for picture in clip[lead]:
            if (image := _decoded(picture)) is None:
                continue
            frame = Frame(image, picture.t_us, picture.facts["method"] != "captured")
            if with_camera:
                camera = camera_for(clip, picture)
                both.write_beside(None if camera is held else _decoded(camera), frame)
                held = camera
            else:
                video.write(frame)


def _decoded(picture: Picture | None) -> Image | None:
    try:
        return decode_jpeg(picture.data) if picture else None
    except MalformedMessage:
        return None
