"""Flow as a picture: hue is the direction of motion, and brightness its size."""

import math
from typing import Any

import cv2
import numpy as np

from a2of_stream.packets import Flow, Image

_MAX_WIDTH_PX = 320
_MIN_SCALE_PX = 2.0  # so that the noise of a still scene stays dark
_SCALE_DECAY = 0.99
_AS_FLOAT32 = np.nan_to_num(np.arange(1 << 16, dtype=np.uint16).view(np.float16), posinf=0, neginf=0).astype(np.float32)


class FlowPainter:
    def __init__(self) -> None:
        self.scale_px = _MIN_SCALE_PX  # the motion across a pair that is shown at full brightness

    def paint(self, flow: Flow) -> Image:
        step = math.ceil(flow.shape[1] / _MAX_WIDTH_PX)
        pixels = np.ascontiguousarray(flow).view(np.uint64)[::step, ::step]  # a pixel as one word is copied faster
        ends = _AS_FLOAT32.take(np.ascontiguousarray(pixels).view(np.uint16))
        x, y = (ends[..., 2 + axis] - ends[..., axis] for axis in (0, 1))
        size, angle = cv2.cartToPolar(x, y, angleInDegrees=True)
        fast_px = float(np.percentile(size[::4, ::4], 99))
        self.scale_px = max(fast_px, _SCALE_DECAY * self.scale_px, _MIN_SCALE_PX)
        hue, value = cv2.convertScaleAbs(angle, alpha=0.5), cv2.convertScaleAbs(size, alpha=255 / self.scale_px)
        hsv: Any = cv2.merge([hue, np.full_like(hue, 215), value])
        return np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB))
