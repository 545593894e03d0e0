"""Confidence and events, in the forms in which the page draws them."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from a2of_stream.packets import Events, Image
from a2of_stream.transport.sensor_payloads import ON_BIT
from a2of_stream.viewer.history import Picture

EVENT_SLICE_US = 5000
_MAX_SLICE_EVENTS = 15_000  # of more, an even sample is drawn
_MAX_WIDTH_PX = 640
_GUESS, _HALF_SURE, _SURE = (255, 224, 130), (214, 64, 110), (16, 22, 34)  # as the legend in style.css
_RAMP = np.stack([np.interp(range(256), (0, 128, 255), ends) for ends in zip(_GUESS, _HALF_SURE, _SURE)], 1)
_COLOURS = _RAMP.round().astype(np.uint8)


def paint_confidence(confidence: Image) -> Image:
    """Guesses are bright, and sure pixels dark."""
    step = math.ceil(confidence.shape[1] / _MAX_WIDTH_PX)
    return _COLOURS.take(confidence[::step, ::step], axis=0)


def slice_events(events: Events) -> Iterator[Picture]:
    """Each event becomes two little-endian u16: x, and y with the top bit for ON."""
    if not len(events):
        return
    numbers = np.maximum.accumulate(events["t_us"]) // EVENT_SLICE_US
    bounds = [0, *(np.flatnonzero(np.diff(numbers)) + 1), len(events)]
    for start, end in itertools.pairwise(bounds):
        sample = events[start : end : math.ceil((end - start) / _MAX_SLICE_EVENTS)]
        points = np.stack([sample["x"], sample["y"] | sample["on"] * np.uint16(ON_BIT)], 1).astype("<u2")
        yield Picture(int(numbers[start]) * EVENT_SLICE_US, points.tobytes(), {"count": int(end - start)})
