"""Where in a pair anything changed, and whether it changed smoothly."""

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.common.jit import kernel
from a2of_stream.events.correction import BLOCK_PX
from a2of_stream.events.maps import CellGrid, FrameMaps, Map, cell_of, quick_median, shrunk
from a2of_stream.events.recent import Words

LEAST_LEVELS, NOISE_RATIO, MOST_NOISE_LEVELS = 4, 4, 2  # a cell changed by the first, plus the second × the median
STRONG_LEVELS = 30
LEAST_EVENTS, MOST_NOISE_EVENTS = 5, 12  # in a block
MARGIN_BLOCKS = 1
BLIND_MARGIN_BLOCKS = 5  # where no events show the path
TIME_BINS, AREA_PX = 8, 64
MOST_ROUGHNESS = 0.25
USUAL_STEP = 0.3  # of an event, in log intensity

Blocks = NDArray[np.uint8]  # 1 or 0 for each


def changed_blocks(first: FrameMaps, second: FrameMaps, counts: Map, cell_px: int) -> Blocks:
    """With room around them for the network. `counts` are the cells' events."""
    levels = _difference(first, second, cell_px)
    events = shrunk(counts, BLOCK_PX // cell_px) * (BLOCK_PX // cell_px) ** 2
    changed = dilated(busy_blocks(events) | (levels > 0), MARGIN_BLOCKS)
    unseen = (levels > STRONG_LEVELS) & ~dilated(events > min(quick_median(events), MOST_NOISE_EVENTS), 2).view(bool)
    return changed | dilated(unseen, BLIND_MARGIN_BLOCKS)


def busy_blocks(events: Map, pairs: float = 1) -> NDArray[np.bool_]:
    """Those with more events than noise gives in the time of that many pairs."""
    noise = min(quick_median(events), MOST_NOISE_EVENTS * pairs)
    return events > LEAST_EVENTS + noise + 5 * np.sqrt(noise)


def _difference(first: FrameMaps, second: FrameMaps, cell_px: int) -> Map:
    """For each block, by how many levels it changed beyond noise and automatic exposure."""
    side_px = max(cell_px, 4)
    before, after = (shrunk(x.levels, side_px // cell_px) for x in (first, second))
    gain = quick_median((after[::4, ::4] + np.float32(4)) / (before[::4, ::4] + np.float32(4)))
    levels = np.asarray(cv2.absdiff(cv2.convertScaleAbs(before, alpha=gain), after))
    if levels.ndim == 3:
        levels = np.maximum(np.maximum(levels[..., 0], levels[..., 1]), levels[..., 2])
    noise = min(quick_median(levels), MOST_NOISE_LEVELS)
    if side_px < BLOCK_PX:
        levels = np.maximum(levels[::2], levels[1::2])
        levels = np.maximum(levels[:, ::2], levels[:, 1::2])
    return levels - np.float32(LEAST_LEVELS + NOISE_RATIO * noise)


def dilated(blocks: NDArray[np.bool_] | Blocks, reach: int) -> Blocks:
    return np.asarray(cv2.dilate(blocks.view(np.uint8), np.ones((2 * reach + 1,) * 2, np.uint8)), np.uint8)


def path_px(maps: tuple[FrameMaps, FrameMaps], counts: Map, stride: int, cell_px: int) -> float:
    """Roughly how far things move where the events are: the change that those add up to, over the frames' gradient.

    Unlike flow from the frames, it does not fail on large motion.
    """
    rows, below = np.s_[:-1:4], np.s_[1::4]
    weight = cv2.blur(counts, (5, 5))[rows, 1:]
    across = (np.abs(np.diff(x.log_intensity[rows])) for x in maps)
    down = (np.abs(x.log_intensity[below] - x.log_intensity[rows])[:, 1:] for x in maps)
    gradient = sum(float((part * weight).sum()) for part in (*across, *down)) / 2
    return USUAL_STEP * stride * float((counts[rows, 1:] * weight).sum()) / cell_px / (gradient + 1e-3)


def roughness(words: Words, t0_us: int, t1_us: int, grid: CellGrid) -> float:
    """How far the event rate of each area jumps about within the pair, beyond chance, as a share of the rate."""
    cells_an_area = AREA_PX // grid.cell_px
    counts = np.zeros((TIME_BINS, *(-(-side // cells_an_area) for side in grid.shape)), np.float32)
    _count(
        words[:: len(words) // 20_000 + 1].copy(),
        t0_us,
        t1_us,
        grid.cells,
        grid.shape[1],
        cells_an_area.bit_length() - 1,
        counts,
    )
    expected = (counts[:-2] + counts[2:]) / 2
    jumps = np.abs(counts[1:-1] - expected) - np.sqrt(1.5 * np.maximum(expected, counts[1:-1]))
    return float(jumps.clip(min=0).sum() / (counts[1:-1].sum() + 1))


@kernel
def _count(
    words: Words, t0_us: int, t1_us: int, cells: NDArray[np.int32], columns: int, area_bits: int, counts: Map
) -> None:
    bins_per_us, width = TIME_BINS / (t1_us - t0_us), np.uint32(columns)
    for index in range(len(words)):
        cell = cell_of(cells, words[index, 1])
        if cell >= 0:
            step = min(max(int((words[index, 0] - t0_us) * bins_per_us), 0), TIME_BINS - 1)
            row, column = divmod(np.uint32(cell), width)
            counts[step, row >> area_bits, column >> area_bits] += 1
