"""Frames that are stored as one array, with their times in another: MVSEC, v2e and memory-mapped NumPy folders."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.recordings.contents import Array, FrameTrack, StoredFrame, checked_size
from a2of_stream.recordings.formats.array_events import Arrays
from a2of_stream.recordings.inference import named_column, stamp_unit, words
from a2of_stream.recordings.normalise import to_us
from a2of_stream.recordings.options import Unit

MAX_FRAMES = 1 << 24
_IMAGE_NAMES = ("image_raw", "images", "image", "frames", "frame")
_IMAGE_WORDS = {"image", "images", "frame", "frames", "raw"}


class FrameArrays(NamedTuple):
    images: str
    stamps: str


def find_frames(arrays: Arrays, path: Path, event_times: str | None = None) -> FrameArrays | None:
    """The names of the arrays. `event_times` names one that cannot be the frames'."""
    images = next((name for name in _IMAGE_NAMES if name in arrays and len(arrays[name].shape) in (3, 4)), None)
    if images is None:
        return None
    count, *shape = arrays[images].shape
    candidates = [name for name in arrays if name != event_times and _names_frame_times(name)]
    if not candidates:
        return None  # without times, they may as well be pictures of the events
    check_image_shape(shape, images, path)
    if count > MAX_FRAMES:
        raise InputError(f"{path} has more than the limit of {MAX_FRAMES} frames in one array")
    lengths = {name: math.prod(arrays[name].shape) for name in candidates}
    stamps = next((name for name in candidates if lengths[name] == count), None)
    if stamps is None:
        raise InputError(f"{path} has {count} images but {lengths[candidates[0]]} times in {candidates[0]}")
    return FrameArrays(images, stamps)


def _names_frame_times(name: str) -> bool:
    others = [word for word in words(name) if word not in _IMAGE_WORDS]
    return name == "timestamps" or (others != words(name) and bool(others) and named_column(others[0]) == "t")


def check_image_shape(shape: Sequence[int], name: str, path: Path) -> None:
    if len(shape) < 2 or math.prod(shape[2:]) > 4:
        raise InputError(f"{path}: {name} has images of the shape {tuple(shape)}, not (H, W) or (H, W, channels)")
    checked_size(shape[0], shape[1], path)


def frame_track(load: Callable[[int], Array], stamps: Array, unit: Unit | None, path: Path) -> FrameTrack | None:
    """`load` is given a frame's index."""
    stamps = stamps.ravel()
    if not len(stamps):
        return None
    times_us = to_us(stamps, unit or stamp_unit(stamps, path, "s"), path)

    def frames() -> Iterator[StoredFrame]:
        return (StoredFrame(int(t_us), partial(load, index)) for index, t_us in enumerate(times_us))

    rising = (np.diff(times_us) > 0).all()
    return FrameTrack(frames, len(times_us), times_us if rising else None)
