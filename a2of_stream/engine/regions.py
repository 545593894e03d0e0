"""Packs the parts of a frame that changed onto a smaller canvas, so that an engine of a fixed shape can run on them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from a2of_stream.events.activity import Blocks
from a2of_stream.events.correction import BLOCK_PX, NOWHERE_PX, Origins, block_origins
from a2of_stream.packets import Image

MOST_BOXES = 96
SLOW_PATH_PX, USUAL_PATH_PX = 2.5, 7
# Of context around a box, as there is room, by how far things move. Next to a seam the network's flow is worse.
PADDING_BLOCKS = {SLOW_PATH_PX: (2, 1, 0), USUAL_PATH_PX: (2, 1), math.inf: (3, 2)}
SPECK_BLOCKS = 40  # a box of up to this area moves too little to need any

Size = tuple[int, int]  # (H, W) in pixels


class Box(NamedTuple):
    """In blocks."""

    top: int
    left: int
    height: int
    width: int

    @property
    def blocks(self) -> tuple[slice, slice]:
        return np.s_[self.top : self.top + self.height, self.left : self.left + self.width]

    @property
    def pixels(self) -> tuple[slice, slice]:
        return Box(*(BLOCK_PX * count for count in self)).blocks


class Region(NamedTuple):
    changed: Box  # of the frame
    shown: Box  # of the frame: that, and as much around it as there is room for
    place: Box  # of `shown`, on the canvas

    @property
    def changed_on_canvas(self) -> Box:
        top, left = self.changed.top - self.shown.top, self.changed.left - self.shown.left
        return self.changed._replace(top=self.place.top + top, left=self.place.left + left)


class Regions(NamedTuple):
    canvas_size: Size
    regions: Sequence[Region]

    @property
    def pixels(self) -> int:
        return self.canvas_size[0] * self.canvas_size[1]

    def packed(self, image: Image) -> Image:
        canvas = np.zeros((*self.canvas_size, *image.shape[2:]), np.uint8)
        for shown, place in self._crops():
            target = canvas[place.pixels]
            top, left = (min(at.start, side - 1) for at, side in zip(shown.pixels, image.shape))
            part = image[top : top + len(target), left : left + target.shape[1]]
            below, right = len(target) - len(part), target.shape[1] - part.shape[1]
            target[...] = cv2.copyMakeBorder(part, 0, below, 0, right, cv2.BORDER_REPLICATE) if below or right else part
        return canvas

    def origins(self) -> Origins:
        """Where in the frame each block of the canvas lies."""
        in_place = block_origins(*(side // BLOCK_PX for side in self.canvas_size))
        origins = np.full(in_place.shape, NOWHERE_PX, np.int32)
        for shown, place in self._crops():
            origins[place.blocks] = in_place[: place.height, : place.width] + (
                shown.left * BLOCK_PX,
                shown.top * BLOCK_PX,
            )
        return origins

    def covers(self, changed: Blocks) -> bool:
        return sum(np.count_nonzero(changed[x.changed.blocks]) for x in self.regions) == np.count_nonzero(changed)

    def _crops(self) -> set[tuple[Box, Box]]:
        return {(region.shown, region.place) for region in self.regions}


NO_CHANGE = Regions((0, 0), ())


def find_regions(
    changed: Blocks, canvas_sizes: Sequence[Size], path_px: float | None = USUAL_PATH_PX
) -> Regions | None:
    """On the first canvas that has room. None if there is none, and the whole frame is cheaper.

    `path_px` is None for erratic motion.
    """
    if not changed.any():
        return NO_CHANGE
    largest = max((height * width for height, width in canvas_sizes), default=0)
    if np.count_nonzero(changed) * BLOCK_PX**2 > largest or len(boxes := _boxes(changed)) > MOST_BOXES:
        return None
    left, top, width, height = cv2.boundingRect(changed)
    area = sum(box.height * box.width for box in boxes)
    paddings = next(x for most_px, x in PADDING_BLOCKS.items() if (math.inf if path_px is None else path_px) <= most_px)
    for size in canvas_sizes:
        canvas = Box(0, 0, size[0] // BLOCK_PX, size[1] // BLOCK_PX)
        if height <= canvas.height and width <= canvas.width:  # a plain crop keeps them as they lie to each other
            shown = _around(Box(top, left, height, width), canvas, changed.shape)
            return Regions(size, [Region(box, shown, canvas) for box in boxes])
        for padding in paddings if area <= canvas.height * canvas.width else ():
            padded = {_padded(box, padding, changed.shape): box for box in boxes}
            places, left_over = _guillotine(list(padded), canvas)
            if not left_over and len(padded) == len(boxes):
                return Regions(
                    size, [Region(padded[x], _around(x, place, changed.shape), place) for x, place in places]
                )
    return None


def _boxes(changed: Blocks) -> list[Box]:
    """They do not touch, and the largest comes first. The gaps that they close hold the path of a fast thing."""
    filled, count = changed.copy(), -1
    while True:
        stats = cv2.connectedComponentsWithStats(filled)[2][1:, :4].tolist()
        boxes = [Box(top, left, height, width) for left, top, width, height in stats]
        if len(boxes) in (1, count):
            return sorted(boxes, key=lambda box: -box.height * box.width)
        count = len(boxes)
        for box in boxes:
            filled[box.blocks] = 1


def _padded(box: Box, padding: int, frame_shape: tuple[int, ...]) -> Box:
    if box.height * box.width <= SPECK_BLOCKS:
        return box
    top, left = max(box.top - padding, 0), max(box.left - padding, 0)
    bottom, right = (
        min(box.top + box.height + padding, frame_shape[0]),
        min(box.left + box.width + padding, frame_shape[1]),
    )
    return Box(top, left, bottom - top, right - left)


def _guillotine(boxes: list[Box], space: Box) -> tuple[list[tuple[Box, Box]], list[Box]]:
    """Each box that fits with its place, and the others. Space that no other box takes is added to a place."""
    first = next((box for box in boxes if box.height <= space.height and box.width <= space.width), None)
    if first is None:
        return [], boxes
    top, left, height, width = space
    others = [box for box in boxes if box is not first]
    if height - first.height > width - first.width:  # the cut goes where it leaves the larger piece whole
        right = Box(top, left + first.width, first.height, width - first.width)
        bottom = Box(top + first.height, left, height - first.height, width)
    else:
        right = Box(top, left + first.width, height, width - first.width)
        bottom = Box(top + first.height, left, height - first.height, first.width)
    beside, others = _guillotine(others, right)
    below, others = _guillotine(others, bottom)
    place = Box(top, left, first.height if below else height, first.width if beside else width)
    return [(first, place), *beside, *below], others


def _around(box: Box, place: Box, frame_shape: tuple[int, ...]) -> Box:
    top = min(max(box.top - (place.height - box.height) // 2, 0), frame_shape[0] - place.height)
    left = min(max(box.left - (place.width - box.width) // 2, 0), frame_shape[1] - place.width)
    return place._replace(top=top, left=left)
