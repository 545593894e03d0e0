"""Finds the offset between the frames' clock and the events' from the data alone."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from a2of_stream.packets import REORDER_US, Break, EventBatch, Frame, Packet
from a2of_stream.timesync.matching import TILES, TINY, EventHistory, Matcher, OnSensor, Part, Sums, TimedView, View

STEPS_PER_INTERVAL, MAX_STEPS = 16, 1000
REACH_INTERVALS = 4.5  # how far each way a recording is searched
MIN_CORRELATION = 0.2
MIN_PAIR_CORRELATION = 0.1  # a pair that matches no span this well is a still scene, or a cut
CHANCE_DEVIATIONS = 6  # chance gives correlations with a standard deviation of 1 / √cells
RESAMPLES = 48
PAIRS_FOR_INTERVAL = 3
PAIRS_AT_ONCE = 4  # they share most of their events

# Of the curve of correlations, as shares of its peak.
TOP = 0.95  # the offset is the centroid of what lies above this
VALLEY, RIVAL = 0.8, 0.9  # a second hill lies beyond a valley so deep, and counts if it is so high
INVERTED_RATIO = 1.1  # a trough so deep means that the polarity is inverted ...
MAX_TROUGH, TROUGH_INTERVALS = 0.5, 2  # ... unless it is weaker than this correlation, and this near the range's end
TOP_WIDTH_ERROR = 0.12  # where a blunt peak lies depends on the sensor's quirks, which resampling cannot show

# In frame intervals.
SURE_ERROR, USABLE_ERROR = 0.15, 0.5
SENSOR_LATENCY = 0.08  # a smaller offset is never clear
CLEAR_ERRORS = 1.5  # nor one within this many errors, at a correlation of 1

# What `find_offset` reads at most. These are counts and not seconds, so that it gives the same answer every time.
MAX_FRAMES, MAX_PIXELS, MAX_EVENTS, MAX_PAIRS = 400, 60_000_000, 15_000_000, 60

Pair = tuple[tuple[int, View], tuple[int, View]]  # two frames, each with its time in µs


@dataclass(frozen=True)
class Offset:
    offset_us: int  # what must be added to the frames' times
    error_us: float  # from how far it moves when the data are resampled, and how blunt the best match is
    correlation: float  # of events and change at that offset: negative if the events' polarity is inverted
    correlation_as_given: float  # with no offset
    pairs: int  # how many pairs of frames showed motion
    interval_us: float  # of the camera

    def within(self, intervals: float) -> bool:
        """Whether there is a match, and the offset is known to this share of a frame interval."""
        return abs(self.correlation) >= MIN_CORRELATION and self.error_us <= intervals * self.interval_us

    @property
    def sure(self) -> bool:
        return self.within(SURE_ERROR)

    @property
    def clear(self) -> bool:
        """Whether correcting it is sure to help. A sensor's own latency makes a small offset out of none.

        That latency is longest where pixels fire seldom, which is also where the match is weak.
        """
        margin_us = CLEAR_ERRORS * self.error_us / math.sqrt(max(abs(self.correlation), MIN_CORRELATION))
        least_us = math.hypot(SENSOR_LATENCY * self.interval_us, margin_us)
        return self.within(USABLE_ERROR) and abs(self.offset_us) > least_us

    def __str__(self) -> str:
        return (
            f"{self.offset_us:+d} ± {self.error_us:.0f} µs ({self.offset_us / self.interval_us:+.2f} frame intervals), "
            f"at which events and frames correlate at {self.correlation:.2f} against {self.correlation_as_given:.2f}"
        )


class Evidence:
    """The cross-correlation of the events with the change in the latest `pairs` of frames, at each offset."""

    def __init__(self, interval_us: float, lowest_us: float, highest_us: float, pairs: int = MAX_PAIRS) -> None:
        self.interval_us = interval_us
        self._step_us = max(round(interval_us / STEPS_PER_INTERVAL), math.ceil((highest_us - lowest_us) / MAX_STEPS), 1)
        steps = np.arange(math.floor(lowest_us / self._step_us), math.ceil(highest_us / self._step_us) + 1)
        self._offsets_us = steps * self._step_us
        self._sums: deque[Sums] = deque(maxlen=pairs)

    def __len__(self) -> int:
        """The pairs that showed motion."""
        return len(self._sums)

    def span_us(self, pairs: list[Pair]) -> tuple[int, int]:
        """Of the events that `add` needs."""
        (first_us, _), (last_us, _) = pairs[0][0], pairs[-1][1]
        return first_us + int(self._offsets_us[0]), last_us + int(self._offsets_us[-1])

    def add(self, pairs: list[Pair], events: list[Part]) -> int:
        """Returns how many of the pairs showed motion."""
        _, view = pairs[0][0]
        matcher = Matcher(events, view, with_silent_steps=True)
        least = max(MIN_PAIR_CORRELATION, CHANCE_DEVIATIONS / math.sqrt(view.cells[0].size))
        added = 0
        for (first_us, first), (second_us, second) in pairs:
            sums = matcher.compare(first, second, first_us + self._offsets_us, second_us + self._offsets_us)
            if sums and np.abs(sums.correlations()).max() >= least:
                self._sums.append(sums)
                added += 1
        return added

    def gains(self, offset_us: int) -> NDArray[np.float64]:
        """The change that an event stands for in each pair."""
        index = np.abs(self._offsets_us - offset_us).argmin()
        return np.abs([sums.gains()[index] for sums in self._sums])

    def estimate(self) -> Offset | None:
        return self._estimate(self._sums) if self._sums else None

    def estimates_by_pair(self) -> list[Offset]:
        return [self._estimate([sums]) for sums in self._sums]

    def _estimate(self, pairs: Sequence[Sums]) -> Offset:
        curves = _bootstrap(pairs)
        curve = curves[0]
        sign = -1 if -curve.min() > INVERTED_RATIO * curve.max() else 1
        tops = _tops(sign * curves)
        peaks = (tops * np.arange(len(curve))).sum(1) / (tops.sum(1) + 1e-12)
        best = round(peaks[0])
        scatter = np.sqrt(np.mean((peaks[1:] - peaks[0]) ** 2))
        error_us = math.hypot(scatter, TOP_WIDTH_ERROR * np.count_nonzero(tops[0])) * self._step_us
        # A match has troughs beside it, so one that is out of reach can look like an inverted one.
        to_end_us = min(best, len(curve) - 1 - best) * self._step_us
        may_be_trough = -MAX_TROUGH < curve[best] < 0 and to_end_us < TROUGH_INTERVALS * self.interval_us
        if tops[0, 0] or tops[0, -1] or may_be_trough or _has_rival(sign * curve, best):
            error_us = max(error_us, self.interval_us)
        return Offset(
            offset_us=round(self._offsets_us[0] + peaks[0] * self._step_us),
            error_us=error_us,
            correlation=float(curve[best]),
            correlation_as_given=float(np.interp(0, self._offsets_us, curve)),
            pairs=len(pairs),
            interval_us=self.interval_us,
        )


def _bootstrap(pairs: Sequence[Sums]) -> NDArray[np.float64]:
    """Correlations of shape (1 + RESAMPLES, offsets). Row 0 weighs all tiles alike, and the others at random."""
    weights = np.random.default_rng(0).exponential(size=(1 + RESAMPLES, len(pairs) * TILES))
    weights[0] = 1
    per_tile = (np.atleast_2d(np.concatenate(column, axis=-1)) for column in zip(*pairs))
    # Not `@`: the threads of BLAS would go on spinning beside the engine.
    cross, event_energy, change_energy = (np.einsum("rt,ot->ro", weights, terms) for terms in per_tile)
    return cross / np.sqrt(event_energy * change_energy + TINY)


def _tops(curves: NDArray[np.float64]) -> NDArray[np.float64]:
    """What each curve's highest hill has above `TOP` of its height."""
    above = curves - TOP * curves.max(1, keepdims=True)
    hills = np.cumsum(above <= 0, 1)
    highest = np.take_along_axis(hills, curves.argmax(1)[:, None], 1)
    return np.where(hills == highest, above.clip(min=0), 0)


def _has_rival(curve: NDArray[np.float64], best: int) -> bool:
    """Motion that repeats, such as a fan's, matches at several offsets."""
    hills = np.cumsum(curve < VALLEY * curve[best])
    return bool(curve[hills != hills[best]].max(initial=0) > RIVAL * curve[best])


def find_offset(packets: Iterable[Packet], on_sensor: OnSensor | None = None, stride: int = 1) -> Offset | None:
    """Search the start of a recording. None if it has no motion that shows in both frames and events.

    `on_sensor` brings a frame onto the event sensor's grid. `stride` says that the packets hold only every so-many-th
    of the camera's frames.
    """
    history, evidence = EventHistory(), None
    waiting: list[Pair] = []
    last: TimedView | None = None
    frames = pixels = events = 0
    for packet in packets:
        if isinstance(packet, Break):
            last = None
        elif isinstance(packet, Frame):
            frames += stride
            pixels += stride * packet.image.shape[0] * packet.image.shape[1]
            timed = TimedView(packet.t_us, View(packet.image, on_sensor))
            if last and last.t_us < timed.t_us:
                waiting.append((last, timed))
            last = timed
        elif isinstance(packet, EventBatch):
            events += len(packet.events)
            history.add(packet)
            history.forget(-math.inf)
            if evidence is None and len(waiting) >= PAIRS_FOR_INTERVAL:
                evidence = _evidence_for(waiting, stride)
                history.interval_us = evidence.interval_us
            ready = waiting[:PAIRS_AT_ONCE]
            if evidence is not None and len(ready) == PAIRS_AT_ONCE and evidence.span_us(ready)[1] < packet.until_us:
                evidence.add(ready, history.between(*evidence.span_us(ready)))
                history.forget(evidence.span_us(ready[-1:])[0])
                del waiting[:PAIRS_AT_ONCE]
        spent = max(frames / MAX_FRAMES, pixels / MAX_PIXELS, events / MAX_EVENTS)
        if evidence is not None and (len(evidence) >= MAX_PAIRS or (spent >= 1 and len(evidence) >= 2)):
            return evidence.estimate()  # the pairs that still wait have only some of their events
        if spent >= 2:
            break
    if waiting:
        evidence = _evidence_for(waiting, stride) if evidence is None else evidence
        evidence.add(waiting, history.between(*evidence.span_us(waiting)))
    return None if evidence is None else evidence.estimate()


def _evidence_for(pairs: list[Pair], stride: int) -> Evidence:
    interval_us = float(np.median([second_us - first_us for (first_us, _), (second_us, _) in pairs])) / stride
    return Evidence(interval_us, -REACH_INTERVALS * interval_us, REACH_INTERVALS * interval_us)


def with_offset(packets: Iterable[Packet], offset_at: Callable[[Packet], int]) -> Iterator[Packet]:
    """A recording's packets with an offset added to the frames, each of which again follows its events at once.

    `offset_at` is shown every packet, in its first order.
    """
    frames, others = deque[Frame | Break](), deque[Packet]()
    read_us = sent_us = stamp_us = -math.inf
    for packet in packets:
        offset_us = offset_at(packet)
        if isinstance(packet, Frame):
            frames.append(replace(packet, t_us=packet.t_us + offset_us))
            stamp_us = packet.t_us
        elif isinstance(packet, Break):
            frames.append(packet)
        else:
            others.append(packet)
            read_us = packet.until_us if isinstance(packet, EventBatch) else read_us
        while True:
            # A frame that was read ahead of its events shows that they have ended.
            whole_us = sent_us - REORDER_US - 1 if others else max(sent_us - REORDER_US - 1, stamp_us)
            if frames and (isinstance(frames[0], Break) or frames[0].t_us <= whole_us):
                yield frames.popleft()
            elif others and (frames or sent_us < read_us + offset_us - REORDER_US):
                yield (sent := others.popleft())
                sent_us = sent.until_us if isinstance(sent, EventBatch) else sent_us
            else:
                break
    yield from others
    yield from frames
