"""Small maps of a pair: what changed as its frames show it, and as its events do. They should be alike."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.common.jit import kernel
from a2of_stream.events.correction import BLOCK_PX
from a2of_stream.events.recent import Sample, Words
from a2of_stream.packets import EventMap, Image, within

TILE_PX = 16  # the maps are padded to whole tiles
MOST_CELLS = 300_000
MOST_COARSE_CELLS = 6000
NOISE_CHANGE = 0.03  # in log intensity
CLEAR_CHANGE = 0.15  # over a whole coarse cell
LEAST_CHANGED_CELLS = 4
_LOG_INTENSITY = np.log1p(np.arange(256, dtype=np.float32) / 10)  # the 10 keeps dark noise small

Map = NDArray[np.float32]


class FrameMaps(NamedTuple):
    levels: Image
    log_intensity: Map


class CellGrid:
    """Square cells of 2, 4 or 8 pixels on the frames' grid, each with at least one of the sensor's if it can."""

    def __init__(self, size: tuple[int, int], event_map: EventMap | None, most_cells: int = MOST_CELLS) -> None:
        height, width = size
        points = np.indices(size, np.float32)[::-1].transpose(1, 2, 0) if event_map is None else event_map.to_output
        inside = within(points, size)
        seen_px = height * width if event_map is None else within(event_map.to_sensor, points.shape).sum()
        least_area_px = max(seen_px / max(int(inside.sum()), 1), height * width / most_cells)
        self.cell_px = next((side for side in (2, 4) if side**2 >= least_area_px), BLOCK_PX)
        self.shape = rows, columns = tuple(-(-side // TILE_PX) * TILE_PX // self.cell_px for side in size)
        x, y = np.moveaxis(np.where(inside[..., None], points + 0.5, 0) // self.cell_px, -1, 0).astype(np.int32)
        self.cells = np.where(inside, y * columns + x, -1).astype(np.int32)  # of each pixel of the sensor
        pixels = np.bincount(self.cells[inside], minlength=rows * columns).reshape(self.shape)
        self._seen = (pixels > 0).astype(np.float32)
        self._per_pixel = (self._seen / np.maximum(pixels, 1)).astype(np.float32)
        self._sign = -1 if event_map is not None and event_map.inverted else 1
        self._last_signs = np.zeros(self.cells.shape, np.int8)  # zero between calls

    @property
    def block_shape(self) -> tuple[int, int]:
        return self.shape[0] * self.cell_px // BLOCK_PX, self.shape[1] * self.cell_px // BLOCK_PX

    def frame_maps(self, image: Image) -> FrameMaps:
        levels = shrunk(image, self.cell_px)
        below, right = (whole - side for whole, side in zip(self.shape, levels.shape))
        levels = np.asarray(cv2.copyMakeBorder(levels, 0, below, 0, right, cv2.BORDER_REPLICATE))
        grey = levels if levels.ndim == 2 else cv2.cvtColor(levels, cv2.COLOR_RGB2GRAY)
        return FrameMaps(np.asarray(levels, np.uint8), np.asarray(cv2.LUT(grey, _LOG_INTENSITY)))

    def frame_change(self, first: FrameMaps, second: FrameMaps) -> Map:
        """In log intensity, less noise and automatic exposure. It is 0 where the sensor does not see."""
        change = second.log_intensity - first.log_intensity
        change -= quick_median(change)
        change -= change.clip(-NOISE_CHANGE, NOISE_CHANGE)
        change *= self._seen
        return change

    def event_maps(self, sample: Sample, last_twice: bool = True) -> tuple[Map, Map]:
        """The change that the events add up to, in contrast steps; and how many of the sample lie in each cell.

        A pixel's last event counts twice. The pixel has gone on that way since, so a plain sum would lag behind.
        """
        signed, counts = np.zeros((2, *self.shape), np.float32)
        last_weight = np.float32(last_twice / sample.stride)
        _add(sample.words, self.cells, last_weight, self._last_signs, signed.ravel(), counts.ravel())
        signed *= self._per_pixel
        signed *= self._sign * sample.stride
        return signed, counts

    def count_blocks(self, words: Words, counts: Map) -> None:
        """Add the events to those of their blocks."""
        _count_blocks(words, self.cells, self.shape[1], BLOCK_PX // self.cell_px, counts)


def shrunk(image: NDArray, factor: int) -> NDArray:
    """The means of squares, without the rows and columns that are left over. `factor` is a power of two."""
    for _ in range(factor.bit_length() - 1):  # halving is several times faster than OpenCV's other factors
        height, width = (max(side // 2, 1) for side in image.shape[:2])
        image = cv2.resize(image[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
    return image


def quick_median(cells: NDArray) -> float:
    """Of about a thousand of them."""
    step = max(math.isqrt(cells.size // 1000), 1)
    some = cells[::step, ::step].flatten()
    some.partition(len(some) // 2)
    return float(some[len(some) // 2])


def clear_change(change: Map) -> Map | None:
    """On coarse cells, and 0 where it is not clear. None if too little is left to compare."""
    coarse = _coarse(change)
    coarse = coarse * (np.abs(coarse) >= CLEAR_CHANGE - NOISE_CHANGE)
    return coarse if np.count_nonzero(coarse) >= LEAST_CHANGED_CELLS else None


def correlation(clear: Map, event_change: Map) -> float:
    """Where the frames clearly changed. Both are compressed, so that neither a lamp nor a hot pixel decides it."""
    return _compressed_correlation(clear.ravel(), _coarse(event_change).ravel())


def _coarse(cells: Map) -> Map:
    return shrunk(cells, next(1 << n for n in range(8) if cells.size <= MOST_COARSE_CELLS * 4**n))


@kernel
def _compressed_correlation(frames: Map, events: Map) -> float:
    product = frame_squares = event_squares = 0.0
    for change, total in zip(frames, events):
        if change:
            product += math.copysign(math.sqrt(abs(change * total)), change * total)
            frame_squares, event_squares = frame_squares + abs(change), event_squares + abs(total)
    return product / (math.sqrt(frame_squares * event_squares) + 1e-9)


@kernel
def cell_of(cells: NDArray[np.int32], address: int) -> int:
    """−1 for none."""
    x, y = address & 0xFFFF, (address >> 16) & 0xFFFF
    return cells[y, x] if y < cells.shape[0] and x < cells.shape[1] else -1


@kernel
def sign_of(address: int) -> int:
    return 1 if (address >> 32) & 0xFF else -1


@kernel
def _count_blocks(words: Words, cells: NDArray[np.int32], columns: int, cells_a_block: int, counts: Map) -> None:
    for address in words[:, 1]:
        cell = cell_of(cells, address)
        if cell >= 0:
            counts[cell // columns // cells_a_block, cell % columns // cells_a_block] += 1


@kernel
def _add(
    words: Words, cells: NDArray[np.int32], last_weight: float, last_signs: NDArray[np.int8], signed: Map, counts: Map
) -> None:
    for address in words[:, 1]:
        cell = cell_of(cells, address)
        if cell >= 0:
            signed[cell] += sign_of(address)
            counts[cell] += 1
            last_signs[(address >> 16) & 0xFFFF, address & 0xFFFF] = sign_of(address)
    for address in words[:, 1]:
        x, y, cell = address & 0xFFFF, (address >> 16) & 0xFFFF, cell_of(cells, address)
        if cell >= 0:
            signed[cell] += last_weight * last_signs[y, x]
            last_signs[y, x] = 0
