"""Tracks how late the sensor's pixels answer. It is a few milliseconds, and more in the dark."""

from a2of_stream.events.recent import RecentEvents
from a2of_stream.packets import Frame
from a2of_stream.timesync.matching import OnSensor, View, thinned_parts
from a2of_stream.timesync.offset import Evidence, Offset

MOST_LATENCY_US = 20_000
FIRST_PAIRS, PAIRS_BETWEEN, KEPT_PAIRS = 3, 16, 8  # the first are all measured, and then one now and then
LEAST_CORRELATION = 0.4
MOST_EVENTS = 50_000  # in a measurement, which would otherwise hold up a live pair
LEAST_LATENCY_US = 300
HISTORY_US = 3 * MOST_LATENCY_US  # of events before a pair, for the search here and for that for flicker


def as_latency_us(offset: Offset | None) -> int | None:
    """None unless the measurement is sure enough to help."""
    if offset is None or abs(offset.correlation) < LEAST_CORRELATION or not offset.within(0.5):
        return None
    if abs(offset.offset_us) > MOST_LATENCY_US:
        return None
    # Too much costs more than too little, and events that lead their frames are less likely than an error.
    margin_us = offset.error_us / 4 if offset.offset_us > 0 else 2 * offset.error_us
    if (size_us := abs(offset.offset_us) - margin_us) < LEAST_LATENCY_US:
        return 0
    return round(size_us) if offset.offset_us > 0 else offset.offset_us


def latency_left_us(offset: Offset) -> int:
    """Once the frames' times have been moved by all of `offset`. Here too, too much costs more than too little."""
    return -min(round(offset.error_us / 2), MOST_LATENCY_US)


class Latency:
    """A fixed latency."""

    def __init__(self, latency_us: int = 0) -> None:
        self.latency_us = latency_us  # of the next pair

    def needed_from_us(self, spent_until_us: int) -> int:
        """The time after which events are needed, if no pair is to begin before `spent_until_us`."""
        return spent_until_us - HISTORY_US

    def pair_taken(self, first: Frame, second: Frame, events: RecentEvents) -> None:
        pass

    def events_came(self, until_us: int, events: RecentEvents) -> None:
        pass


class LatencyTracker(Latency):
    """A pair is measured while the host waits for the next, and counts from the one after that, live and in replay."""

    def __init__(self, on_sensor: OnSensor, known_us: int | None = None) -> None:
        super().__init__(known_us or 0)
        self._next_us = self.latency_us  # of the pair after that
        self._on_sensor, self._least_pairs = on_sensor, 1 if known_us is None else FIRST_PAIRS
        self._is_known = known_us is not None
        self._evidence: Evidence | None = None
        self._pending: tuple[Frame, Frame] | None = None
        self._pairs = 0

    def needed_from_us(self, spent_until_us: int) -> int:
        return min(self._pending[0].t_us if self._pending else spent_until_us, spent_until_us) - HISTORY_US

    def pair_taken(self, first: Frame, second: Frame, events: RecentEvents) -> None:
        self._measure(events)
        self.latency_us, self._pairs = self._next_us, self._pairs + 1
        is_learning = not self._is_known and self._pairs <= FIRST_PAIRS
        if is_learning or self._pairs % PAIRS_BETWEEN == 0:
            self._pending = first, second

    def events_came(self, until_us: int, events: RecentEvents) -> None:
        if self._pending and until_us > self._pending[1].t_us + self._reach_us(*self._pending) * 5 // 4:
            self._measure(events)

    @staticmethod
    def _reach_us(first: Frame, second: Frame) -> int:
        return min((second.t_us - first.t_us) * 3 // 4, 2 * MOST_LATENCY_US)

    def _measure(self, events: RecentEvents) -> None:
        if not self._pending:
            return
        (first, second), self._pending = self._pending, None
        reach_us = self._reach_us(first, second)
        if self._evidence is None:
            self._evidence = Evidence(reach_us, -reach_us, reach_us, KEPT_PAIRS)
        pair = (first.t_us, View(first.image, self._on_sensor)), (second.t_us, View(second.image, self._on_sensor))
        parts = thinned_parts(events.between(*self._evidence.span_us([pair])), MOST_EVENTS)
        if self._evidence.add([pair], parts) and len(self._evidence) >= self._least_pairs:
            found_us = as_latency_us(self._evidence.estimate())
            self._next_us = self._next_us if found_us is None else found_us
