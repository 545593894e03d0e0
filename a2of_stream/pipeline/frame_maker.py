"""The engines of a mode, joined to the ring that holds their events."""

import math
from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from a2of_stream.config import Processing
from a2of_stream.engine.canvases import Canvases, Opener
from a2of_stream.engine.compositing import Compositor
from a2of_stream.engine.engine import MAX_SLOTS, Fill, Made
from a2of_stream.engine.loading import open_engine
from a2of_stream.engine.regions import SLOW_PATH_PX, Regions
from a2of_stream.engine.runner import NO_EXTRAS, Extras, StartFlow
from a2of_stream.engine.warps import Warper, key_times_us
from a2of_stream.events.analysis import Analysis
from a2of_stream.events.correction import NO_CORRECTION, Correction
from a2of_stream.events.ring import EventRing
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.model.network import Network
from a2of_stream.model.weights import choose_weights, load_network, load_predictor
from a2of_stream.packets import EventBatch, Frame
from a2of_stream.pipeline.governor import EngineCost
from a2of_stream.pipeline.tick_maker import TickMaker
from a2of_stream.pipeline.ticks import Tick

OFFLINE_MAX_EVENTS = 1 << 27  # in one pair: 2 GiB, taken only if they come
LEAST_KEYS, FRAMES_A_KEY = 3, 4  # where the motion is smooth
MOST_KEY_STEP_PX = 1.0  # over longer steps, warps lose 2 to 4 dB against the network
LEAST_WARPING_PIXELS = 1 << 15  # on a smaller canvas, warps save too little
LEAST_DIS_CORRELATION = 0.6  # of events and frames. Below it, too few events are there to correct a rough start flow.
MOST_SHARED_REGION_PATH_PX = 12  # a faster thing before a fixed camera tends to turn or change its shape
KEY_FLOW_PATHS_PX = (3, 18, 40, 70, 100)  # one key flow, and one more for each that the motion exceeds


def configured_networks(settings: Processing) -> list[Network]:
    networks: list[Network] = []
    if settings.interpolates:
        networks.append(load_network(choose_weights(settings.network, settings.weights)))
    if settings.predicts:
        networks.append(load_predictor(settings.predictor_weights))
    return networks


def most_new_frames(settings: Processing, network: Network) -> int:
    if network.predicts:
        return 1
    return settings.frames_per_pair - 1 if settings.frames_per_pair else MAX_SLOTS


class Plan(NamedTuple):
    """How a pair's frames are best made."""

    pixels: int  # that the engine runs on
    regions: Regions | None = None  # None for the whole frame
    correction: Correction = NO_CORRECTION
    smooth_px: float | None = None  # of the motion, if a few times may stand for it
    start_flow: StartFlow = "pwc"

    def keys(self, count: int) -> int:
        """How many of `count` new frames the network is to make. The others are warped."""
        if self.smooth_px is None or self.pixels < LEAST_WARPING_PIXELS:
            return count
        return min(count, max(LEAST_KEYS, count // FRAMES_A_KEY, math.ceil(self.smooth_px / MOST_KEY_STEP_PX)))

    @property
    def key_flows(self) -> int | None:
        """For how many of those it need find the flow. None for all."""
        if self.smooth_px is None or (self.regions and self.smooth_px > MOST_SHARED_REGION_PATH_PX):
            return None
        return 1 + bisect(KEY_FLOW_PATHS_PX, self.smooth_px)


def _start_flow(analysis: Analysis) -> StartFlow:
    correction, _, smooth_px, _, correlation = analysis
    if not correction.use_events or (correlation is not None and correlation < LEAST_DIS_CORRELATION):
        return "pwc"
    return "dis" if smooth_px is not None and smooth_px <= SLOW_PATH_PX else "auto"


class Maker(ABC):
    """What the loop hands events and work items to."""

    name = "none"
    economises = False  # whether a plan may do without PWC-Net, and share or warp what the network makes
    in_flight = 0  # batches and captured frames that may wait for it, so that it never waits for the loop

    def __init__(self, geometry: Geometry, device: str, max_events: int = OFFLINE_MAX_EVENTS) -> None:
        self.frame_format = geometry.output_format
        self.ring = EventRing(device, max_events, geometry.event_map, self.frame_format[:2])
        self.costs: dict[int, EngineCost] = {}  # as seen while warming up, by a plan's pixels

    def push(self, batch: EventBatch, spent_until_us: int) -> int:
        """Returns how many events, needed still, had to go."""
        self.ring.release(spent_until_us)
        return self.ring.push(batch)

    def plan(self, analysis: Analysis | None) -> Plan:
        pixels = self.frame_format.height * self.frame_format.width
        return Plan(pixels, correction=analysis.correction if analysis else NO_CORRECTION)

    def filler(self, plan: Plan) -> Fill:
        return partial(self.ring.fill, correction=plan.correction, origins=plan.regions and plan.regions.origins())

    @abstractmethod
    def interpolate(
        self, first: Frame, second: Frame, times_us: Sequence[int], plan: Plan, keys: int, extras: Extras = NO_EXTRAS
    ) -> Iterator[Made]: ...

    def predict(self, tick: Tick, with_confidence: bool) -> Frame:
        raise NotImplementedError

    def catch_up(self, tick: Tick) -> None:
        raise NotImplementedError


class FrameMaker(Maker):
    """`networks` are an interpolator, a predictor, both or neither."""

    def __init__(
        self,
        networks: Sequence[Network],
        settings: Processing,
        geometry: Geometry,
        max_events: int = OFFLINE_MAX_EVENTS,
        overlap: bool = False,
        opener: Opener = open_engine,
    ) -> None:
        self.interpolation: Canvases | None = None
        self.prediction: Canvases | None = None
        engine_settings, device = settings.engine, "cpu"
        for network in networks:
            most, overlaps = most_new_frames(settings, network), overlap and not network.predicts
            canvases = Canvases(network, geometry.output_format, engine_settings, most, overlaps, opener)
            self.name, device, engine_settings = canvases.dense.name, canvases.dense.device, canvases.settings
            if network.predicts:
                self.prediction = canvases
            else:
                self.interpolation, self.in_flight = canvases, 4 + 2 * canvases.dense.pairs_at_once
        super().__init__(geometry, device, max_events)
        self.keep_grain = settings.keep_grain
        # A GPU finds a flow, or makes a frame, sooner than the host could do without it.
        self.economises = device == "cpu" and self.interpolation is not None and self.interpolation.sparse
        self._ticks = self.prediction and TickMaker(self.prediction, self.ring)

    def plan(self, analysis: Analysis | None) -> Plan:
        whole = super().plan(analysis)
        if analysis is None or self.interpolation is None or not self.interpolation.sparse:
            return whole
        regions = self.interpolation.regions(analysis.changed, analysis.smooth_px)
        pixels = regions.pixels if regions else whole.pixels
        if not self.economises:
            return Plan(pixels, regions, whole.correction)
        return Plan(pixels, regions, whole.correction, analysis.smooth_px, _start_flow(analysis))

    def interpolate(
        self, first: Frame, second: Frame, times_us: Sequence[int], plan: Plan, keys: int, extras: Extras = NO_EXTRAS
    ) -> Iterator[Made]:
        """The network makes `keys` of the frames, and the others are warped."""
        extras = extras._replace(
            grain=self.keep_grain,
            key_flows=plan.key_flows,
            start_flow=plan.start_flow,
            sharp_edges=self.economises and plan.correction.use_events,
        )
        regions = plan.regions
        if regions is None:
            yield from self._on_canvas(first, second, times_us, plan, keys, extras)
            return
        compositor = Compositor(first, second, regions, extras)
        if not regions.regions:
            for start in range(0, len(times_us), MAX_SLOTS):
                yield Made(partial(compositor.backgrounds, times_us[start : start + MAX_SLOTS]))
            return
        first, second = (Frame(regions.packed(frame.image), frame.t_us) for frame in (first, second))
        for made in self._on_canvas(first, second, times_us, plan, keys, extras):
            yield made._replace(frames=partial(compositor.wholes, made.frames))

    def predict(self, tick: Tick, with_confidence: bool) -> Frame:
        assert self._ticks
        return self._ticks.frame(tick, Extras(confidence=with_confidence, grain=self.keep_grain))

    def catch_up(self, tick: Tick) -> None:
        assert self._ticks
        self._ticks.catch_up(tick, Extras(grain=self.keep_grain))

    def _on_canvas(
        self, first: Frame, second: Frame, times_us: Sequence[int], plan: Plan, keys: int, extras: Extras
    ) -> Iterator[Made]:
        assert self.interpolation
        engine, fill = self.interpolation.engine(plan.regions and plan.regions.canvas_size), self.filler(plan)
        if keys >= len(times_us):
            return (batch.lazily() for batch in engine.interpolate(first, second, times_us, fill, extras))
        warper = Warper(first, second, times_us, extras)
        if not keys:
            return warper.without_keys()
        keys_us = key_times_us(first.t_us, second.t_us, times_us, keys)
        return warper.around(
            engine.interpolate(first, second, keys_us, fill, extras._replace(motion=True)), keys_us[-1]
        )
