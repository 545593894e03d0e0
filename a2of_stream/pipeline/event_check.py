"""Whether a pair's events belong to its frames. Those that do not would make worse frames than none."""

from collections import deque

from a2of_stream.geometry.mapping import Geometry
from a2of_stream.packets import EventBatch, Frame, FrameFormat
from a2of_stream.pipeline.change_maps import ChangeMaps, Map, correlation

NO_EVENTS, MISFIT = "no events", "events that do not fit"
# Correlations. Real clips have 0.8 to 0.95, and with a fault 0 to 0.3.
USUAL, LEAST_OF_A_PAIR, LEAST_ON_AVERAGE = 0.8, 0.35, 0.45
SMOOTHING = 0.4  # so one odd pair, as at a step in exposure, keeps its events
MOST_HELD_EVENTS = 1 << 24


class EventCheck:
    """`fits` is False if a look ahead has found a fault that holds throughout, such as a flipped axis."""

    def __init__(self, geometry: Geometry, fits: bool = True) -> None:
        self._maps, self._format, self._fits = ChangeMaps(geometry), geometry.output_format, fits
        self._batches: deque[EventBatch] = deque()
        self._held = 0
        self._average = USUAL
        self._last: tuple[Frame, Map] | None = None  # a pair's second frame is the next one's first

    def push(self, batch: EventBatch, spent_until_us: int) -> None:
        batches = self._batches
        while batches and (batches[0].until_us <= spent_until_us or self._held > MOST_HELD_EVENTS):
            self._held -= len(batches.popleft().events)
        if len(batch.events):
            batches.append(batch)
            self._held += len(batch.events)

    def explains(self, first: Frame, second: Frame) -> bool:
        return (self._correlation(first, second) or 0) >= LEAST_OF_A_PAIR

    def fault(self, first: Frame, second: Frame) -> str | None:
        """Where the frames show no change, the last verdict stands: something may have crossed between them."""
        found = self._correlation(first, second)
        if found is not None and not self._maps.count(self._batches, first.t_us, second.t_us):
            return NO_EVENTS
        if found is not None:
            self._average += SMOOTHING * (found - self._average)
        if self._fits and (self._average >= LEAST_ON_AVERAGE or (found or 0) >= LEAST_OF_A_PAIR):
            return None
        return MISFIT

    def _correlation(self, first: Frame, second: Frame) -> float | None:
        if FrameFormat.of(first.image) != self._format:
            return None
        before = self._last[1] if self._last and self._last[0] is first else self._maps.log_intensity(first.image)
        self._last = second, self._maps.log_intensity(second.image)
        if (change := self._maps.frame_change(before, self._last[1])) is None:
            return None
        return correlation(change, self._maps.event_change(self._batches, first.t_us, second.t_us))
