"""The one measurement of whether a recording's events fit its frames, for `replay`, `evaluate`, `info` and `doctor`."""

import statistics
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from a2of_stream.events.analysis import best_correlation
from a2of_stream.events.correction import BLOCK_PX, Shifts
from a2of_stream.events.maps import MOST_COARSE_CELLS, CellGrid, Map, clear_change
from a2of_stream.events.parallax import find_parallax
from a2of_stream.events.recent import RecentEvents
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.packets import Break, EventBatch, Frame, Image, Packet, join_events
from a2of_stream.pipeline.event_check import LEAST_ON_AVERAGE
from a2of_stream.recordings import Recording
from a2of_stream.recordings.recording import up_to_any_damage

if TYPE_CHECKING:
    from a2of_stream.timesync.offset import Offset

MOST_PAIRS = 16  # that are compared: those that changed most
MOST_EVENTS = 1 << 22  # that are kept, evenly thinned
MOST_PAIR_EVENTS = 50_000  # that are looked at
FAR_US, FAR_STEPS = 2_000_000, 200  # the search for clocks that are many frames apart, each way
CLEARLY_BETTER = 0.25  # in correlation
LEAST_PARALLAX_PX = 2
PARALLAX_GAIN = 0.1  # in correlation, from undoing it
PARALLAX_CORRELATION = 0.65  # that it must reach to move the clock as well: the two together fit much by chance
PROBLEM_INTERVALS = 0.25  # a smaller offset is only worth a note
_UNKNOWN = (
    "the events do not follow the first frames' change: the cameras are not aligned (run `a2of-stream calibrate`), "
    "or their clocks are far apart (give --time-offset-us)"
)
_FLIPS = {"y is flipped": (0,), "x is flipped": (1,), "x and y are flipped": (0, 1)}

Parallax = tuple[float, float] | None  # x and y


@dataclass(frozen=True)
class Agreement:
    offset: "Offset | None"  # as it was measured. On one clock it is the sensor's latency.
    one_clock: bool
    moves: bool  # whether enough changed in the frames to tell anything
    inverted: bool = False  # with the setting `invert_polarity` as it is
    fault: str | None = None  # why the events do not fit, and the cure
    holds_throughout: bool = False  # whether that cause is known, so that no later pair can fit either
    parallax_px: Parallax = None  # by which the frames were moved to measure the offset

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
    recording: Recording,
    geometry: Geometry,
    invert_polarity: bool,
    stride: int = 1,
    thinned: Callable[[Iterator[Packet]], Iterator[Packet]] = iter,
) -> Agreement:
    """From the recording's start. `thinned` leaves only every `stride`th of its frames."""
    from a2of_stream.timesync.offset import find_offset  # late: Numba is slow to import

    def packets() -> Iterator[Packet]:
        return up_to_any_damage(thinned(recording.packets()))

    sample = _Sample(geometry)
    offset = find_offset(sample.watch(packets()), geometry.frame_on_sensor, stride)
    sample.pairs.sort(key=lambda pair: -np.count_nonzero(pair.clear))
    # A shift along the motion looks like an offset of the clocks, though it matches less well than the shift does.
    parallax_px = sample.parallax_px()
    shifted = parallax_px and find_offset(packets(), on_sensor(geometry, parallax_px), stride)
    needed = PARALLAX_GAIN + (abs(offset.correlation) if offset else 0)
    if shifted and abs(shifted.correlation) > max(needed, PARALLAX_CORRELATION if shifted.clear else 0):
        return _judged(sample, shifted, recording, invert_polarity, parallax_px)
    return _judged(sample, offset, recording, invert_polarity)


def on_sensor(geometry: Geometry, parallax_px: Parallax) -> Callable[[Image], Image]:
    """Brings a camera's frame to where the sensor sees its moving things."""
    return partial(_with_parallax, geometry, parallax_px) if parallax_px else geometry.frame_on_sensor


def _with_parallax(geometry: Geometry, parallax_px: tuple[float, float], image: Image) -> Image:
    output, move = geometry.frame(image), np.column_stack([np.eye(2), parallax_px])
    moved = cv2.warpAffine(output, move, output.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
    return geometry.output_on_sensor(np.asarray(moved, np.uint8))


def _judged(
    sample: "_Sample",
    offset: "Offset | None",
    recording: Recording,
    invert_polarity: bool,
    parallax_px: Parallax = None,
) -> Agreement:
    if not sample.pairs:
        return Agreement(offset, recording.one_clock, moves=False)
    near_us = offset.offset_us if offset and offset.clear else 0
    inverted = bool(offset and offset.within(0.5) and (offset.correlation < 0) != invert_polarity)
    if inverted:
        swapped = "the events run against the frames' change, as if ON and OFF were swapped: "
        swapped += f"give --set invert_polarity={str(not invert_polarity).lower()}"
        return Agreement(offset, recording.one_clock, True, True, swapped, holds_throughout=True)
    fault = _fault(sample, near_us, recording, registered=parallax_px is not None)
    return Agreement(offset, recording.one_clock, True, False, fault, fault not in (None, _UNKNOWN), parallax_px)


class _SampledPair(NamedTuple):
    t0_us: int
    t1_us: int
    change: Map
    clear: Map


class _Sample:
    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._grid = CellGrid(geometry.output_format[:2], geometry.event_map, MOST_COARSE_CELLS)
        self.pairs: list[_SampledPair] = []
        self._batches: list[EventBatch] = []
        self._stride, self._count = 1, 0

    def watch(self, packets: Iterable[Packet]) -> Iterator[Packet]:
        last = None
        for packet in packets:
            if isinstance(packet, Break):
                last = None
            elif isinstance(packet, Frame):
                now = packet.t_us, self._grid.frame_maps(self._geometry.frame(packet.image))
                if last and (clear := clear_change(change := self._grid.frame_change(last[1], now[1]))) is not None:
                    self.pairs.append(_SampledPair(last[0], now[0], change, clear))
                last = now
            elif isinstance(packet, EventBatch):
                self._keep(packet)
            yield packet

    def correlation(self, offset_us: int, flipped: tuple[int, ...] = (), registered: bool = False) -> float | None:
        """The median over the pairs that have events, if `offset_us` is added to the frames' times."""
        cell_px, found = self._grid.cell_px, list[float]()
        rows, columns = (-(-side // cell_px) for side in self._geometry.output_format[:2])
        for pair, signed in self._with_events(offset_us):
            signed[:rows, :columns] = np.flip(signed[:rows, :columns], flipped)
            shifts = self._parallax(pair, signed, offset_us) if registered else None
            found.append(best_correlation(pair.clear, signed, shifts, cell_px))
        return statistics.median(found) if len(found) >= min(len(self.pairs), 3 if offset_us else 1) else None

    def parallax_px(self) -> Parallax:
        """The median shift of the events where the frames changed most, unless it is small."""
        found: list[np.ndarray] = [np.zeros((1, 2))]
        for pair, signed in self._with_events(0):
            blocks = [side * self._grid.cell_px // BLOCK_PX for side in signed.shape]
            energy = cv2.resize(np.square(pair.change), blocks[::-1], interpolation=cv2.INTER_AREA)
            shifts, changed = self._parallax(pair, signed, 0), energy > energy.max() / 10
            found.append(np.zeros((changed.sum(), 2)) if shifts is None else shifts[changed])
        x, y = np.median(np.concatenate(found), 0).tolist()
        return (x, y) if max(abs(x), abs(y)) >= LEAST_PARALLAX_PX else None

    def _parallax(self, pair: _SampledPair, signed: Map, offset_us: int) -> Shifts | None:
        span_us = pair.t0_us + offset_us, pair.t1_us + offset_us
        return find_parallax(pair.change, signed, self._grid, self._events(), span_us, MOST_PAIR_EVENTS)

    def _events(self) -> RecentEvents:
        self._batches, events = self._joined(1), RecentEvents()
        for batch in self._batches:
            events.push(batch)
        return events

    def _with_events(self, offset_us: int) -> Iterator[tuple[_SampledPair, Map]]:
        """The first pairs that have events, each with their signed sum."""
        events = self._events()
        samples = ((x, events.sample(x.t0_us + offset_us, x.t1_us + offset_us, MOST_PAIR_EVENTS)) for x in self.pairs)
        return islice(((pair, self._grid.event_maps(x)[0]) for pair, x in samples if len(x.words)), MOST_PAIRS)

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


def _fault(sample: _Sample, near_us: int, recording: Recording, registered: bool) -> str | None:
    if (as_given := sample.correlation(near_us, registered=registered)) is None:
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
    return None if (sample.correlation(near_us, registered=True) or 0) >= LEAST_ON_AVERAGE else _UNKNOWN


def _refined(sample: _Sample, offset_us: int, step_us: int) -> int:
    near_us = (offset_us + quarters * step_us // 4 for quarters in range(-3, 4))
    return max(near_us, key=lambda tried_us: sample.correlation(tried_us) or 0)
