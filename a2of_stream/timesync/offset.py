"""Finds the offset between the frames' clock and the events' from the data alone."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from a2of_stream.packets import REORDER_US, Break, EventBatch, Frame, Packet
from a2of_stream.timesync.matching import TILES, EventHistory, Matcher, OnSensor, Part, Sums, View

STEPS_PER_INTERVAL = 16
REACH_INTERVALS = 4.5  # how far each way a recording is searched
MIN_CORRELATION = 0.2
MIN_PAIR_CORRELATION = 0.1  # a pair that matches no span this well is a still scene, or a cut
RESAMPLES = 48
PAIRS_AT_ONCE = 4  # they share most of their events

# What `find_offset` reads at most. These are counts and not seconds, so that it gives the same answer every time.
MAX_FRAMES, MAX_PIXELS, MAX_EVENTS, MAX_PAIRS = 400, 60_000_000, 15_000_000, 60

Pair = tuple[tuple[int, View], tuple[int, View]]


@dataclass(frozen=True)
class Offset:
    offset_us: int  # what must be added to the frames' times
    error_us: float  # from how far it moves when the data are resampled, and how blunt the best match is
    correlation: float  # of events and change at that offset: negative if the events' polarity is inverted
    correlation_as_given: float  # with no offset
    pairs: int  # how many pairs of frames had something to tell
    interval_us: float  # of the camera

    def within(self, intervals: float) -> bool:
        """Whether there is a match, and the offset is known to this share of a frame interval."""
        return abs(self.correlation) >= MIN_CORRELATION and self.error_us <= intervals * self.interval_us

    @property
    def sure(self) -> bool:
        return self.within(0.15)

    @property
    def clear(self) -> bool:
        """Whether correcting it is sure to help. A sensor's own lag makes a small offset out of none.

        That lag is longest where pixels fire seldom, which is also where the match is weak.
        """
        doubt_us = 1.5 * self.error_us / math.sqrt(max(abs(self.correlation), MIN_CORRELATION))
        return self.within(0.5) and abs(self.offset_us) > math.hypot(0.08 * self.interval_us, doubt_us)

    def __str__(self) -> str:
        return (
            f"{self.offset_us:+d} ± {self.error_us:.0f} µs ({self.offset_us / self.interval_us:+.2f} frame intervals), "
            f"at which events and frames correlate at {self.correlation:.2f} against {self.correlation_as_given:.2f}"
        )


class Evidence:
    """How well the latest pairs of frames match the events at each offset in a range."""

    def __init__(self, interval_us: float, lowest_us: float, highest_us: float, pairs: int = MAX_PAIRS) -> None:
        self.interval_us = interval_us
        self._step_us = max(round(interval_us / STEPS_PER_INTERVAL), math.ceil((highest_us - lowest_us) / 1000), 1)
        steps = np.arange(math.floor(lowest_us / self._step_us), math.ceil(highest_us / self._step_us) + 1)
        self.offsets_us = steps * self._step_us
        self._sums: deque[Sums] = deque(maxlen=pairs)

    def __len__(self) -> int:
        return len(self._sums)

    def span_us(self, pairs: list[Pair]) -> tuple[int, int]:
        """Of the events that `add` needs."""
        return int(pairs[0][0][0] + self.offsets_us[0]), int(pairs[-1][1][0] + self.offsets_us[-1])

    def add(self, pairs: list[Pair], events: list[Part]) -> int:
        """Returns how many of the pairs had something to tell."""
        matcher, added = Matcher(events, pairs[0][0][1], without_lag=True), 0
        for (t0_us, first), (t1_us, second) in pairs:
            sums = matcher.compare(first, second, t0_us + self.offsets_us, t1_us + self.offsets_us)
            # Chance alone gives a correlation of about one over the root of the number of cells.
            least = max(MIN_PAIR_CORRELATION, 6 / math.sqrt(first.cells[0].size))
            if sums and np.abs(sums.correlations()).max() >= least:
                self._sums.append(sums)
                added += 1
        return added

    def keep_last(self, pairs: int) -> None:
        while len(self._sums) > pairs:
            self._sums.popleft()

    def gains(self, offset_us: int) -> NDArray[np.float64]:
        """The change that an event stands for in each pair."""
        index = np.abs(self.offsets_us - offset_us).argmin()
        return np.abs([sums.gains()[index] for sums in self._sums])

    def estimate(self, pairs: slice = slice(None)) -> Offset | None:
        if not (sums := list(self._sums)[pairs]):
            return None
        both, events, change = (np.concatenate(column, axis=-1) for column in zip(*sums))
        # The first row of weights takes each tile of each pair once. The others resample them.
        weights = np.random.default_rng(0).exponential(size=(RESAMPLES + 1, len(sums) * TILES))
        weights[0] = 1
        # Not `@`: the threads of BLAS would go on spinning beside the engine.
        both, events, change = (np.einsum("rt,ot->ro", weights, terms) for terms in (both, events, change[None]))
        curves = both / np.sqrt(events * change + 1e-9)
        sign = -1 if -curves[0].min() > 1.1 * curves[0].max() else 1
        caps = _caps(sign * curves)
        peaks = (caps * np.arange(caps.shape[1])).sum(1) / (caps.sum(1) + 1e-12)
        best = round(peaks[0])
        # Where a blunt peak lies depends on the sensor's quirks, which resampling cannot show.
        error_steps = math.hypot(np.sqrt(np.mean((peaks[1:] - peaks[0]) ** 2)), 0.12 * np.count_nonzero(caps[0]))
        # A match has troughs beside it, up to half as deep, so one that is out of reach can look like an inverted one.
        to_end_us = min(best, len(self.offsets_us) - 1 - best) * self._step_us
        may_be_trough = -0.5 < curves[0, best] < 0 and to_end_us < 2 * self.interval_us
        if caps[0, 0] or caps[0, -1] or may_be_trough or _has_rival(sign * curves[0], best):
            error_steps = max(error_steps, self.interval_us / self._step_us)
        return Offset(
            offset_us=round(self.offsets_us[0] + peaks[0] * self._step_us),
            error_us=error_steps * self._step_us,
            correlation=float(curves[0, best]),
            correlation_as_given=float(np.interp(0, self.offsets_us, curves[0])),
            pairs=len(sums),
            interval_us=self.interval_us,
        )


def _caps(curves: NDArray[np.float64]) -> NDArray[np.float64]:
    """The top twentieth of each curve's highest hill."""
    caps = curves - 0.95 * curves.max(1, keepdims=True)
    hills = np.cumsum(caps <= 0, 1)
    return caps.clip(min=0) * (hills == np.take_along_axis(hills, curves.argmax(1)[:, None], 1))


def _has_rival(curve: NDArray[np.float64], best: int) -> bool:
    """Motion that repeats, such as a fan's, matches at several offsets."""
    hills = np.cumsum(curve < 0.8 * curve[best])
    return bool(curve[hills != hills[best]].max(initial=0) > 0.9 * curve[best])


def find_offset(packets: Iterable[Packet], on_sensor: OnSensor | None = None, stride: int = 1) -> Offset | None:
    """Search the start of a recording. None if it has no motion that shows in both frames and events.

    `on_sensor` brings a frame onto the event sensor's grid. `stride` says that the packets hold only every so-many-th
    of the camera's frames.
    """
    history, evidence = EventHistory(), None
    waiting: list[Pair] = []
    last: tuple[int, View] | None = None
    frames = pixels = events = 0
    for packet in packets:
        if isinstance(packet, Break):
            last = None
        elif isinstance(packet, Frame):
            frames, pixels = frames + stride, pixels + stride * packet.image.shape[0] * packet.image.shape[1]
            timed = packet.t_us, View(packet.image, on_sensor)
            waiting += [(last, timed)] if last and last[0] < timed[0] else []
            last = timed
        elif isinstance(packet, EventBatch):
            history.add(packet)
            events += len(packet.events)
            history.forget(-math.inf)
            if evidence is None and len(waiting) >= 3:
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
    interval_us = float(np.median([second[0] - first[0] for first, second in pairs])) / stride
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
