"""The exposures that rpg_dvs_ros publishes beside a DAVIS's frames, in microseconds and with no stamp."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from a2of_stream.packets import Break
from a2of_stream.recordings.contents import Damaged, FrameTrack, StoredFrame, damage
from a2of_stream.recordings.formats import ros_messages
from a2of_stream.recordings.formats.bag_storage import ERRORS, Bag

MAX_APART = 0.4  # in frame periods, between the logging of a frame and of its exposure


def with_exposures(track: FrameTrack, bag: Bag, image_topic: str, exposure_topic: str) -> FrameTrack:
    """`track` has a frame for each image. Finding the exposures takes one pass, when the first frame is asked for."""

    @cache
    def exposures_us() -> dict[int, int]:
        return _exposures_by_index(bag, image_topic, exposure_topic)

    def frames() -> Iterator[StoredFrame | Break]:
        for index, frame in enumerate(track.frames()):
            yield frame._replace(exposure_us=exposures_us().get(index)) if isinstance(frame, StoredFrame) else frame

    return replace(track, frames=frames)


def _exposures_by_index(bag: Bag, image_topic: str, exposure_topic: str) -> dict[int, int]:
    """Either message may be logged first, and either may be lost, so each goes to the frame nearest in the log."""
    images_ns, logged = [], []
    with suppress(Damaged), damage(bag.path, *ERRORS):  # damage is reported when the frames are read
        for topic, data, logged_ns in bag.logged_messages(image_topic, exposure_topic):
            if topic == image_topic:
                images_ns.append(logged_ns)
            else:
                logged.append((logged_ns, ros_messages.int32(data)))
    if len(images_ns) < 2 or not logged:
        return {}
    logged_at_ns, exposures_us = np.array(logged, np.float64).T
    periods_ns = np.diff(images_ns)
    nearest = np.searchsorted(images_ns[:-1] + periods_ns / 2, logged_at_ns)
    fits = (np.abs(np.take(images_ns, nearest) - logged_at_ns) < MAX_APART * np.median(periods_ns)) & (exposures_us > 0)
    return dict(zip(nearest[fits].tolist(), exposures_us[fits].astype(int).tolist()))
