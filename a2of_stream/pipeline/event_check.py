"""Analyses each pair's events, and says whether they belong to its frames. If not, they would be worse than none."""

from typing import NamedTuple

from a2of_stream.config import Processing
from a2of_stream.events.analysis import Analyser, Analysis
from a2of_stream.events.latency import Latency, LatencyTracker
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.packets import EventBatch, Frame

NO_EVENTS, MISFIT = "no events", "events that do not fit"
# Correlations. Real clips have 0.8 to 0.95, and with a fault 0 to 0.3.
USUAL, LEAST_OF_A_PAIR, LEAST_ON_AVERAGE = 0.8, 0.35, 0.45
SMOOTHING = 0.4  # so one odd pair, as at a step in exposure, keeps its events


class Verdict(NamedTuple):
    analysis: Analysis
    fault: str | None = None


class EventCheck:
    """A look ahead may have found the latency, or that no event `fits`, as when an axis is flipped."""

    def __init__(
        self, geometry: Geometry, settings: Processing, fits: bool = True, known_latency_us: int | None = None
    ) -> None:
        self.analyser, self._fits = Analyser(geometry.output_format[:2], geometry.event_map), fits
        self._shape, self._average = geometry.output_format.shape, USUAL
        self._latency: Latency = LatencyTracker(geometry.output_on_sensor, known_latency_us)
        if settings.event_latency_ms != "auto":
            self._latency = Latency(round(settings.event_latency_ms * 1000))

    @property
    def latency_us(self) -> int:
        return self._latency.latency_us

    def push(self, batch: EventBatch, spent_until_us: int) -> None:
        events = self.analyser.events
        events.release(self._latency.needed_from_us(spent_until_us))
        events.push(batch)
        self._latency.events_came(batch.until_us, events)

    def judge(self, first: Frame, second: Frame, sudden_change: bool, until_us: int | None = None) -> Verdict | None:
        """None for a sudden change that the events do not explain, and for frames of another grid."""
        if first.image.shape != self._shape:
            return None
        analysis = self.analyser.analyse(first, second, self.latency_us, until_us)
        if sudden_change and (analysis.correlation or 0) < LEAST_OF_A_PAIR:
            return None
        if fault := self._fault(analysis):
            return Verdict(self.analyser.frames_alone(first, second), fault)
        self._latency.pair_taken(first, second, self.analyser.events)
        return Verdict(analysis)

    def _fault(self, analysis: Analysis) -> str | None:
        """Where the frames show no change, the last verdict stands: something may have crossed between them."""
        if (found := analysis.correlation) is not None:
            if not analysis.has_events:
                return NO_EVENTS
            self._average += SMOOTHING * (found - self._average)
        if self._fits and (self._average >= LEAST_ON_AVERAGE or (found or 0) >= LEAST_OF_A_PAIR):
            return None
        return MISFIT
