"""Times for the frames of an image folder or a video."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.sources.recordings.contents import EventTrack, FrameTrack, Reading, StoredFrame
from a2of_stream.sources.recordings.inference import stamp_unit
from a2of_stream.sources.recordings.normalise import to_us


def timed(track: FrameTrack, events: EventTrack | None, path: Path, reading: Reading) -> FrameTrack:
    if track.untimed is None:
        return track
    if not track.untimed.stamp_files:
        raise InputError(f"{path} has no stamp file")
    stamps = np.loadtxt(track.untimed.stamp_files[0], ndmin=1)
    if len(stamps) != track.count:
        raise InputError(f"{path} has {track.count} images and {len(stamps)} stamps")
    times_us = to_us(stamps, stamp_unit(stamps, path, "us"), path)

    def frames() -> Iterator[StoredFrame]:
        stored = (frame for frame in track.frames() if isinstance(frame, StoredFrame))
        return (StoredFrame(t_us, frame.load) for t_us, frame in zip(times_us.tolist(), stored))

    return FrameTrack(frames, len(times_us), times_us)
