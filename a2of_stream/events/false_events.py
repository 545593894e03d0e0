"""Events that no motion caused: the shutter's bursts, hot pixels and lamp flicker."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from a2of_stream.common.jit import kernel
from a2of_stream.events.correction import BLOCK_PX, MOST_BURSTS, MOST_HOT_PIXELS, FalseEvents
from a2of_stream.events.maps import CellGrid, cell_of, quick_median, sign_of
from a2of_stream.events.recent import Words

CHUNK_EVENTS = 1 << 14
BIN_US = 100
BURST_RATIO, BURST_EXCESS = 4, 25  # a burst's bin has this many times the usual count, and this many more
LONGEST_BURST_US = 1200
NEAR_FRAME_US, SAME_PHASE_US = 1500, 300
HOT_COUNT, HOT_RATIO = 8, 3  # a hot pixel has this many more events than this multiple of its busiest neighbour's
MAINS_FLICKER_HZ = (100, 120)
FLICKER_WINDOW_US = 40_000  # the least in which flicker can be told from a passing edge
FLICKER_PARTS = 4
LEAST_COMMON_COHERENCE, LEAST_COHERENCE = 0.1, 0.35  # of all events, and of a block's in each part of the window
_HASHES = 4093


class ShutterBursts:
    """A DAVIS240's shutter sets off a burst of events at a fixed time from each frame."""

    def __init__(self) -> None:
        self._phases_us = np.empty(0, np.int64)  # from the last pair's short bursts to its second frame

    def find(self, words: Words, start_us: int, end_us: int, t0_us: int, t1_us: int) -> list[int]:
        """The edges of the bursts among the events of (start, end], for frames at t0 and t1.

        Once one is locked to the frames, all count: the others belong to frames that were lost or withheld.
        """
        bin_us = max(BIN_US, (end_us - start_us) // 10_000)
        counts = np.zeros((end_us - start_us) // bin_us + 3, np.int32)  # with an empty bin at each end
        _count_in_bins(words, start_us - bin_us, bin_us, counts)
        high = counts > BURST_RATIO * quick_median(counts[:, None]) + BURST_EXCESS
        spans_us = start_us + bin_us * np.flatnonzero(high[1:] != high[:-1]).reshape(-1, 2)
        spans_us = spans_us[spans_us[:, 1] - spans_us[:, 0] <= LONGEST_BURST_US]
        earlier_us, self._phases_us = self._phases_us, t1_us - spans_us[:MOST_BURSTS, 0]
        if not 0 < len(spans_us) <= MOST_BURSTS:
            return []
        at_a_frame = np.abs(spans_us[:, :1] - [t0_us, t1_us]) <= NEAR_FRAME_US
        as_before = np.abs(self._phases_us[:, None] - earlier_us) <= SAME_PHASE_US
        return spans_us.ravel().tolist() if at_a_frame.any() or as_before.any() else []


class HotPixels:
    def __init__(self, sensor_size: tuple[int, ...]) -> None:
        self._counts = np.zeros((sensor_size[0] + 2, sensor_size[1] + 2), np.int32)  # zero between calls

    def find(self, words: Words) -> list[int]:
        addresses = np.empty(len(words) // HOT_COUNT + 1, np.int64)
        return sorted(addresses[: _find_hot(words, self._counts, addresses)][:MOST_HOT_PIXELS].tolist())


def flickering_blocks(words: Words, start_us: int, end_us: int, grid: CellGrid) -> NDArray[np.bool_] | None:
    """Those whose events follow the mains throughout, in the phase that all events have in common.

    A passing edge does not last, and the opposite edges of a thing that vibrates are in opposite phases.
    """
    phasors = np.zeros(len(MAINS_FLICKER_HZ), np.complex128)
    some = words[:: len(words) // 4096 + 1].copy()
    _add_phasors(some, start_us, phasors)
    strongest = int(np.abs(phasors).argmax())
    if abs(phasors[strongest]) <= LEAST_COMMON_COHERENCE * len(some) + 2 * np.sqrt(len(some)):
        return None
    in_phase, counts = np.zeros((2, FLICKER_PARTS, *grid.block_shape), np.float32)
    wave = MAINS_FLICKER_HZ[strongest], float(np.angle(phasors[strongest]))
    _project(words, start_us, end_us, *wave, grid.cells, grid.shape[1], BLOCK_PX // grid.cell_px, in_phase, counts)
    flickers = np.asarray((in_phase > LEAST_COHERENCE * counts).all(0))
    return flickers if flickers.any() else None


def without_false_events(parts: Iterable[Words], false_events: FalseEvents) -> Iterator[Words]:
    bursts_us, hot_pixels = (np.array(values, np.int64) for values in false_events)
    may_be_hot = np.zeros(_HASHES, np.bool_)
    may_be_hot[hot_pixels % _HASHES] = True
    for words in parts:
        for start in range(0, max(len(words), 1), CHUNK_EVENTS):
            kept = words[start : start + CHUNK_EVENTS].copy()
            yield kept[: _drop(kept, bursts_us, hot_pixels, may_be_hot)]


@kernel
def _drop(words: Words, bursts_us: Words, hot_pixels: Words, may_be_hot: NDArray[np.bool_]) -> int:
    kept = edges = 0  # how many edges lie before the event
    for index in range(len(words)):
        t_us, word = words[index, 0], words[index, 1]
        while edges < len(bursts_us) and bursts_us[edges] < t_us:
            edges += 1
        while edges and bursts_us[edges - 1] >= t_us:
            edges -= 1
        address = word & 0xFFFFFFFF
        if may_be_hot[address % _HASHES] and hot_pixels[np.searchsorted(hot_pixels[:-1], address)] == address:
            continue
        words[kept, 0], words[kept, 1] = t_us, word
        kept += edges % 2 == 0
    return kept


@kernel
def _count_in_bins(words: Words, start_us: int, bin_us: int, counts: NDArray[np.int32]) -> None:
    per_us = 1 / bin_us
    for t_us in words[:, 0]:
        counts[min(max(int((t_us - start_us - 0.5) * per_us), 1), len(counts) - 2)] += 1


@kernel
def _find_hot(words: Words, counts: NDArray[np.int32], addresses: Words) -> int:
    """`counts` has a border of one pixel."""
    busy = 0
    for address in words[:, 1]:
        x, y = (address & 0xFFFF) + 1, ((address >> 16) & 0xFFFF) + 1
        if y < counts.shape[0] - 1 and x < counts.shape[1] - 1:
            counts[y, x] += 1
            if counts[y, x] == HOT_COUNT:
                addresses[busy] = address & 0xFFFFFFFF
                busy += 1
    hot = 0
    for address in addresses[:busy]:
        x, y = (address & 0xFFFF) + 1, (address >> 16) + 1
        count, counts[y, x] = counts[y, x], 0
        if count >= HOT_COUNT + HOT_RATIO * counts[y - 1 : y + 2, x - 1 : x + 2].max():
            addresses[hot] = address
            hot += 1
        counts[y, x] = count
    for address in words[:, 1]:
        counts[
            min(((address >> 16) & 0xFFFF) + 1, len(counts) - 1), min((address & 0xFFFF) + 1, counts.shape[1] - 1)
        ] = 0
    return hot


@kernel
def _add_phasors(words: Words, start_us: int, phasors: NDArray[np.complex128]) -> None:
    for index, hertz in enumerate(MAINS_FLICKER_HZ):
        for t_us, address in words:
            phasors[index] += sign_of(address) * np.exp(2j * np.pi * hertz * 1e-6 * (t_us - start_us))


@kernel
def _project(
    words: Words,
    start_us: int,
    end_us: int,
    hertz: int,
    phase: float,
    cells: NDArray[np.int32],
    columns: int,
    cells_a_block: int,
    in_phase: NDArray[np.float32],
    counts: NDArray[np.float32],
) -> None:
    for t_us, address in words:
        cell = cell_of(cells, address)
        if cell >= 0:
            part = min(max((t_us - start_us) * FLICKER_PARTS // (end_us - start_us), 0), FLICKER_PARTS - 1)
            row, column = cell // columns // cells_a_block, cell % columns // cells_a_block
            in_phase[part, row, column] += sign_of(address) * np.cos(2e-6 * np.pi * hertz * (t_us - start_us) - phase)
            counts[part, row, column] += 1
