"""Recordings: one file per format, behind one interface."""

from pathlib import Path
from typing import Any

from a2of_stream.common.settings import validate
from a2of_stream.recordings.options import RecordingOptions, RecordingSettings
from a2of_stream.recordings.recording import Recording

__all__ = ["Recording", "RecordingOptions", "RecordingSettings", "open_recording"]


def open_recording(path: str | Path, events: str | Path | None = None, **options: Any) -> Recording:
    """Open a file or a folder. `events` is a second one that holds the events.

    The keywords are the fields of `RecordingOptions`, such as `time_offset_us`, `start_s` and `end_s`.
    """
    return Recording(Path(path).expanduser(), validate(RecordingOptions, {"events": events, **options}, None))
