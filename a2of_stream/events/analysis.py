"""Compares a pair's events with its frames on the host, to say how the device is to correct them and where to work."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from a2of_stream.events.activity import MOST_ROUGHNESS, Blocks, changed_blocks, path_px, roughness
from a2of_stream.events.correction import BLOCK_PX, NOWHERE_PX, Correction, FalseEvents, Shifts
from a2of_stream.events.false_events import (
    FLICKER_WINDOW_US,
    HotPixels,
    ShutterBursts,
    flickering_blocks,
    without_false_events,
)
from a2of_stream.events.maps import CellGrid, FrameMaps, Map, clear_change, correlation, shrunk
from a2of_stream.events.parallax import ParallaxSearch
from a2of_stream.events.recent import RecentEvents, Sample
from a2of_stream.events.registration import shifted
from a2of_stream.packets import EventMap, Frame

LEAST_SAMPLE_EVENTS = 40_000  # and one for each cell
SEARCH_GAIN = 0.25  # the correlation that a search for shifts finds by chance
MOST_BURST_LOSS = 0.005  # of correlation with the frames. Bursts that hold more tell of real change.
FLICKER_CHANGE = 0.05  # in log intensity; where the frames changed more, flickering events are still needed


class Analysis(NamedTuple):
    correction: Correction
    changed: Blocks
    smooth_px: float | None = None  # how far things move, if they do so smoothly enough for key frames
    has_events: bool = False
    correlation: float | None = None  # of events and frames, if the frames changed enough to tell


class Analyser:
    """The result depends on nothing but the packets, so a recording repeats its live run."""

    def __init__(self, size: tuple[int, int], event_map: EventMap | None = None) -> None:
        self.grid, self.events = CellGrid(size, event_map), RecentEvents()
        self._bursts, self._hot_pixels = ShutterBursts(), HotPixels(self.grid.cells.shape)
        self._most_events = LEAST_SAMPLE_EVENTS + self.grid.shape[0] * self.grid.shape[1] // 2
        self._parallax = ParallaxSearch(self.grid, self._most_events, may_skip=event_map is None)
        self._known: list[tuple[Frame, FrameMaps]] = []  # a pair's second frame is the next one's first

    def restart(self) -> None:
        """Forget the events and the earlier pairs."""
        self.events, self._bursts, self._known = RecentEvents(), ShutterBursts(), []
        self._parallax.restart()

    def analyse(self, first: Frame, second: Frame, latency_us: int = 0, until_us: int | None = None) -> Analysis:
        """No event after `until_us` counts."""
        grid, maps, end_us = self.grid, self._maps(first, second), second.t_us + latency_us
        span_us = first.t_us + latency_us, max(min(end_us, until_us or end_us), first.t_us + latency_us + 1)
        change, raw = grid.frame_change(*maps), self.events.sample(*span_us, self._most_events)
        clear = clear_change(change)
        false_events = FalseEvents(
            self._bursts.find(raw.words, *span_us, first.t_us, second.t_us), self._hot_pixels.find(raw.words)
        )
        sample = _without(raw, false_events)
        signed, counts = grid.event_maps(sample)
        if false_events.bursts_us and clear is not None:
            # A shutter mostly trips pixels that were about to fire. Without those events, motion seems to slow down.
            with_bursts = _without(raw, false_events._replace(bursts_us=()))
            maps_with_bursts = grid.event_maps(with_bursts)
            if correlation(clear, signed) < correlation(clear, maps_with_bursts[0]) - MOST_BURST_LOSS:
                false_events, sample, (signed, counts) = (
                    false_events._replace(bursts_us=()),
                    with_bursts,
                    maps_with_bursts,
                )
        agreement = None if clear is None else correlation(clear, signed)
        shifts = self._parallax.find(change, signed, agreement, self.events, span_us)
        found = None if clear is None else best_correlation(clear, signed, shifts, grid.cell_px)
        counts = counts if shifts is None else shifted(counts, shifts, grid.cell_px)
        if (flickering := self._flickering(sample, *span_us, change)) is not None:
            shifts = _muted(shifts, flickering)
            cells_a_block = BLOCK_PX // grid.cell_px
            counts = counts * ~flickering.repeat(cells_a_block, 0).repeat(cells_a_block, 1)
        is_smooth = roughness(sample.words, *span_us, grid) <= MOST_ROUGHNESS
        return Analysis(
            Correction(latency_us, false_events, shifts),
            changed_blocks(*maps, counts, grid.cell_px),
            smooth_px=path_px(maps, counts, sample.stride, grid.cell_px) if is_smooth else None,
            has_events=len(raw.words) > 0,
            correlation=found,
        )

    def frames_alone(self, first: Frame, second: Frame) -> Analysis:
        """With nothing but the two frames to go by, the network's motion is smooth."""
        changed = changed_blocks(*self._maps(first, second), np.zeros(self.grid.shape, np.float32), self.grid.cell_px)
        return Analysis(Correction(use_events=False), changed, smooth_px=0)

    def _maps(self, first: Frame, second: Frame) -> tuple[FrameMaps, FrameMaps]:
        self._known = [
            next((known for known in self._known if known[0] is frame), None)
            or (frame, self.grid.frame_maps(frame.image))
            for frame in (first, second)
        ]
        return self._known[0][1], self._known[1][1]

    def _flickering(self, sample: Sample, start_us: int, end_us: int, change: Map) -> NDArray[np.bool_] | None:
        if end_us - start_us < FLICKER_WINDOW_US:
            start_us = end_us - FLICKER_WINDOW_US
            sample = self.events.sample(start_us, end_us, self._most_events)
        if (blocks := flickering_blocks(sample.words, start_us, end_us, self.grid)) is None:
            return None
        return blocks & (shrunk(np.abs(change), BLOCK_PX // self.grid.cell_px) < FLICKER_CHANGE)


def best_correlation(clear: Map, event_change: Map, shifts: Shifts | None, cell_px: int) -> float:
    """As the events lie, or as they are registered."""
    as_given = correlation(clear, event_change)
    if shifts is None:
        return as_given
    return max(as_given, correlation(clear, shifted(event_change, shifts, cell_px)) - SEARCH_GAIN)


def _without(sample: Sample, false_events: FalseEvents) -> Sample:
    if not false_events:
        return sample
    return Sample(np.concatenate(list(without_false_events([sample.words], false_events))), sample.stride)


def _muted(shifts: Shifts | None, blocks: NDArray[np.bool_]) -> Shifts:
    return np.where(blocks[..., None], np.int32(NOWHERE_PX), np.zeros(2, np.int32) if shifts is None else shifts)
