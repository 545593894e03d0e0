"""Carries a frame on for some milliseconds without the network: a warp at its velocity, corrected by the events."""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from a2of_stream.engine.engine import Fill
from a2of_stream.engine.graphs import padded_size
from a2of_stream.engine.warps import UNSURE, Field, identity_map
from a2of_stream.events.correction import BLOCK_PX
from a2of_stream.packets import Frame, FrameFormat, Image

CONTRAST_STEP, MOST_LOG_CHANGE = 0.25, 2
DARK_LEVELS = 30  # real sensors respond less in the dark than a logarithm does
EVENT_WEIGHT, EVENT_BLUR_PX = 0.75, 3  # the events give the coarse change, and the warp keeps the detail


class Extrapolator:
    """`backward_px_us` leads from each pixel to where it was a microsecond earlier."""

    def __init__(self, start: Frame, backward_px_us: Field) -> None:
        self._start, self._backward_px_us, self._brightness = start, backward_px_us, _brightness(start.image)
        size = padded_size(FrameFormat.of(start.image), BLOCK_PX)
        self._events = torch.from_numpy(np.zeros((1, 4, *size), np.float32))

    def frame(self, t_us: int, fill: Fill | None, with_confidence: bool) -> Frame:
        """With no `fill`, the warp stands alone."""
        start, (height, width) = self._start, self._brightness.shape
        points = cv2.scaleAdd(self._backward_px_us, t_us - start.t_us, identity_map(height, width))
        image = cv2.remap(start.image, points, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        if fill and t_us > start.t_us:
            fill(self._events, start.t_us, t_us, [])
            on, off = self._events.numpy()[0, :2, :height, :width]
            gain = cv2.exp(((on - off) * np.float32(CONTRAST_STEP)).clip(-MOST_LOG_CHANGE, MOST_LOG_CHANGE))
            missing = gain * self._brightness - _brightness(np.asarray(image))
            correction = cv2.blur(missing * np.float32(EVENT_WEIGHT), (EVENT_BLUR_PX, EVENT_BLUR_PX))
            image = cv2.add(image, cv2.merge([correction] * (image.size // correction.size)), dtype=cv2.CV_8U)
        confidence = start.confidence if with_confidence else None
        if with_confidence and confidence is None:
            confidence = np.full((height, width), UNSURE, np.uint8)
        return Frame(np.asarray(image, np.uint8), t_us, True, confidence=confidence, warped=True)


def _brightness(image: Image) -> NDArray[np.float32]:
    grey = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return np.add(grey, DARK_LEVELS, dtype=np.float32)
