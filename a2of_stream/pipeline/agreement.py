"""The one measurement of whether a recording's events fit its frames, for `replay`, `evaluate`, `info` and `doctor`."""

import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from a2of_stream.geometry.mapping import Geometry
from a2of_stream.packets import Break, EventBatch, Frame, Packet, join_events
from a2of_stream.pipeline.change_maps import ChangeMaps, Map, correlation
from a2of_stream.pipeline.event_check import LEAST_ON_AVERAGE
from a2of_stream.recordings import Recording
from a2of_stream.recordings.recording import up_to_any_damage

if TYPE_CHECKING:
    from a2of_stream.timesync.offset import Offset

MOST_PAIRS = 16  # that are compared: those that changed most
MOST_EVENTS = 1 << 22  # that are kept, evenly thinned
FAR_US, FAR_STEPS = 2_000_000, 200  # the search for clocks that are many frames apart, each way
CLEARLY_BETTER = 0.25  # in correlation
PROBLEM_INTERVALS = 0.25  # a smaller offset is only worth a note
_UNKNOWN = (
    "the events do not follow the first frames' change: the cameras are not aligned (run `a2of-stream calibrate`), "
    "or their clocks are far apart (give --time-offset-us)"
)
_FLIPS = {"y is flipped": (0,), "x is flipped": (1,), "x and y are flipped": (0, 1)}


@dataclass(frozen=True)
class Agreement:
    offset: "Offset | None"  # as it was measured. On one clock it is the sensor's latency.
    one_clock: bool
    moves: bool  # whether enough changed in the frames to tell anything
    inverted: bool = False  # with the setting `invert_polarity` as it is
    fault: str | None = None  # why the events do not fit, and the cure
    holds_throughout: bool = False  # whether that cause is known, so that no later pair can fit either

    @property
    def clock_offset(self) -> "Offset | None":
        """What the frames' times are clearly off by."""
        if not (self.offset and self.offset.clear) or (self.holds_throughout and not self.inverted):
            return None
        is_latency = self.one_clock and 2 * abs(self.offset.offset_us) < self.offset.interval_us
        return None if is_latency else self.offset

    def clock_advice(self, recording: Recording) -> str:
        assert self.offset
        offset_us = recording.options.time_offset_us + self.offset.offset_us
        return f"the frames' times seem to be off by {self.offset}: give --time-offset-us {offset_us}"

    @property
    def clock_is_a_problem(self) -> bool:
        offset = self.clock_offset
        return offset is not None and abs(offset.offset_us) > PROBLEM_INTERVALS * offset.interval_us


def measure_agreement(
    recording: Recording, geometry: Geometry, invert_polarity: bool, stride: int = 1, packets: Iterable[Packet] = ()
) -> Agreement:
    """From the recording's start, or from `packets` that hold only every `stride`th of its frames."""
    from a2of_stream.timesync.offset import find_offset  # late: Numba is slow to import

    sample = _Sample(geometry)
    seen = sample.watch(up_to_any_damage(iter(packets or recording.packets())))
    offset = find_offset(seen, geometry.frame_on_sensor, stride)
    if not sample.pairs:
        return Agreement(offset, recording.one_clock, moves=False)
    near_us = offset.offset_us if offset and offset.clear else 0
    inverted = bool(offset and offset.within(0.5) and (offset.correlation < 0) != invert_polarity)
    if inverted:
        swapped = "the events run against the frames' change, as if ON and OFF were swapped: "
        swapped += f"give --set invert_polarity={str(not invert_polarity).lower()}"
        return Agreement(offset, recording.one_clock, True, True, swapped, holds_throughout=True)
    fault = _fault(sample, near_us, recording)
    return Agreement(offset, recording.one_clock, True, False, fault, holds_throughout=fault not in (None, _UNKNOWN))


class _SampledPair(NamedTuple):
    t0_us: int
    t1_us: int
    change: Map


class _Sample:
    def __init__(self, geometry: Geometry) -> None:
        self._geometry, self._maps = geometry, ChangeMaps(geometry)
        self.pairs: list[_SampledPair] = []
        self._batches: list[EventBatch] = []
        self._stride, self._count = 1, 0

    def watch(self, packets: Iterable[Packet]) -> Iterator[Packet]:
        last = None
        for packet in packets:
            if isinstance(packet, Break):
                last = None
            elif isinstance(packet, Frame):
                now = packet.t_us, self._maps.log_intensity(self._geometry.frame(packet.image))
                if last and (change := self._maps.frame_change(last[1], now[1])) is not None:
                    self.pairs.append(_SampledPair(last[0], now[0], change))
                last = now
            elif isinstance(packet, EventBatch):
                self._keep(packet)
            yield packet

    def correlation(self, offset_us: int, flipped: tuple[int, ...] = ()) -> float | None:
        """The median over the pairs that have events, if `offset_us` is added to the frames' times."""
        self._batches = self._joined(1)
        found: list[float] = []
        for t0_us, t1_us, change in self.pairs:
            span_us = t0_us + offset_us, t1_us + offset_us
            if len(found) < MOST_PAIRS and self._maps.count(self._batches, *span_us):
                found.append(correlation(change, np.flip(self._maps.event_change(self._batches, *span_us), flipped)))
        return statistics.median(found) if len(found) >= min(len(self.pairs), 3 if offset_us else 1) else None

    def _keep(self, batch: EventBatch) -> None:
        kept = batch.events[:: self._stride]
        self._batches.append(EventBatch(kept, batch.until_us))
        self._count += len(kept)
        if self._count > MOST_EVENTS:
            self._batches, self._stride, self._count = self._joined(2), 2 * self._stride, self._count // 2

    def _joined(self, stride: int) -> list[EventBatch]:
        if not self._batches or (len(self._batches) == 1 == stride):
            return self._batches
        return [EventBatch(join_events([x.events[::stride] for x in self._batches]), self._batches[-1].until_us)]


def _fault(sample: _Sample, near_us: int, recording: Recording) -> str | None:
    sample.pairs.sort(key=lambda pair: -np.count_nonzero(pair.change))
    if (as_given := sample.correlation(near_us)) is None:
        return None  # each pair will tell that it has no events
    needed = max(as_given + CLEARLY_BETTER, LEAST_ON_AVERAGE + CLEARLY_BETTER / 2)
    flips = {name: sample.correlation(0, axes) or 0 for name, axes in _FLIPS.items()}
    if flips[flip := max(flips, key=flips.__getitem__)] >= needed:
        return f"the events do not follow the frames' change, as their {flip}: run `a2of-stream calibrate` on it"
    if as_given >= LEAST_ON_AVERAGE:
        return None
    step_us = max(min(pair.t1_us - pair.t0_us for pair in sample.pairs) // 2, FAR_US // FAR_STEPS // 4)
    reach_us = min(FAR_US // step_us, FAR_STEPS) * step_us
    far = {offset_us: sample.correlation(offset_us) or 0 for offset_us in range(-reach_us, reach_us + 1, step_us)}
    if far[best_us := max(far, key=far.__getitem__)] >= needed:
        return (
            f"the events do not follow the frames' change, as the clocks are about {abs(best_us) / 1e3:.0f} ms apart: "
            f"give --time-offset-us {recording.options.time_offset_us + _refined(sample, best_us, step_us)}"
        )
    return _UNKNOWN


def _refined(sample: _Sample, offset_us: int, step_us: int) -> int:
    near_us = (offset_us + quarters * step_us // 4 for quarters in range(-3, 4))
    return max(near_us, key=lambda tried_us: sample.correlation(tried_us) or 0)
