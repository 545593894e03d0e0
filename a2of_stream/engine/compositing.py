"""Whole frames from the canvas's: each region is pasted on a background that costs one blend."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.common.jit import kernel
from a2of_stream.engine.regions import Regions
from a2of_stream.engine.runner import Extras
from a2of_stream.events.correction import BLOCK_PX
from a2of_stream.packets import Frame, Image

FEATHER_PX = 8  # within a region's margin
GRAIN_PX = 3


class Difference:
    """Of two images, at half its size about the middle grey so that it fits 8 bits."""

    def __init__(self, target: Image, source: Image, blur_px: int = 1) -> None:
        self._levels = cv2.addWeighted(target, 0.5, source, -0.5, 128)
        if blur_px > 1:
            cv2.blur(self._levels, (blur_px, blur_px), self._levels)

    def added_to(self, image: Image, share: float) -> Image:
        return np.asarray(cv2.addWeighted(image, 1, self._levels, 2 * share, -256 * share))


class Compositor:
    """For one pair. Past its end, as in prediction, the background is its second frame."""

    def __init__(self, first: Frame, second: Frame, regions: Regions, extras: Extras) -> None:
        self._first, self._second, self._extras = first, second, extras
        self._size = second.image.shape[:2]
        corners = [(*region.changed, *region.changed_on_canvas[:2]) for region in regions.regions]
        self._boxes = np.array(corners, np.int64).reshape(-1, 6) * BLOCK_PX

    def background(self, t_us: int) -> Frame:
        first, second, extras = self._first, self._second, self._extras
        tau = (t_us - first.t_us) / (second.t_us - first.t_us)
        if tau >= 1:
            image = second.image.copy()
        elif not extras.grain:
            image = np.asarray(cv2.addWeighted(first.image, 1 - tau, second.image, tau, 0))
        else:  # a blend would average the two frames' grain away
            image = self._change.added_to(*((first.image, tau) if tau <= 0.5 else (second.image, tau - 1)))
        flow = np.zeros((*self._size, 4), np.float16) if extras.flow else None
        confidence = np.full(self._size, 255, np.uint8) if extras.confidence else None
        return Frame(image, t_us, True, flow=flow, confidence=confidence)

    def whole(self, on_canvas: Frame) -> Frame:
        frame = self.background(on_canvas.t_us)
        _paste(*(x.image.reshape(len(x.image), -1) for x in (frame, on_canvas)), self._boxes, self._size[1])
        for target, source in ((frame.flow, on_canvas.flow), (frame.confidence, on_canvas.confidence)):
            if target is not None and source is not None:
                for top, left, height, width, canvas_top, canvas_left in self._boxes.tolist():
                    part = target[top : top + height, left : left + width]
                    part[...] = source[canvas_top:, canvas_left:][: len(part), : part.shape[1]]
        return replace(frame, warped=on_canvas.warped)

    def backgrounds(self, times_us: Sequence[int]) -> list[Frame]:
        return [self.background(t_us) for t_us in times_us]

    def wholes(self, on_canvas: Callable[[], list[Frame]]) -> list[Frame]:
        return [self.whole(frame) for frame in on_canvas()]

    @cached_property
    def _change(self) -> Difference:
        return Difference(self._second.image, self._first.image, GRAIN_PX)


@kernel
def _opacity(at: int, start: int, length: int, side: int) -> int:
    """Out of `FEATHER_PX`. A side that lies on the frame's border is not feathered."""
    from_start = at + 1 if start > 0 else FEATHER_PX
    from_end = length - at if start + length < side else FEATHER_PX
    return min(from_start, from_end, FEATHER_PX)


@kernel
def _paste(image: Image, canvas: Image, boxes: NDArray[np.int64], frame_width: int) -> None:
    """Each row of both holds its pixels' channels in a run."""
    channels = image.shape[1] // frame_width
    for top, left, height, width, canvas_top, canvas_left in boxes:
        columns = np.empty(max(min(width, frame_width - left), 0) * channels, np.uint16)
        for x in range(len(columns)):
            columns[x] = _opacity(x // channels, left, width, frame_width)
        for y in range(min(height, len(image) - top)):
            row = np.uint16(_opacity(y, top, height, len(image)))
            target, source = image[top + y, left * channels :], canvas[canvas_top + y, canvas_left * channels :]
            for x in range(len(columns)):
                opacity = min(row, columns[x])
                target[x] = (
                    np.uint16(source[x] * opacity + target[x] * (FEATHER_PX - opacity) + FEATHER_PX // 2) // FEATHER_PX
                )
