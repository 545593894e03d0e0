"""Kernels are compiled and memory is touched in a first pair, which must not be a live one."""

import itertools
import time
from collections.abc import Sequence
from functools import partial

import numpy as np

from a2of_stream.cameras.simulated.scene import Scene
from a2of_stream.config import Processing
from a2of_stream.engine.canvases import Opener
from a2of_stream.engine.compositing import Compositor
from a2of_stream.engine.cpu_grain import image_with_grain
from a2of_stream.engine.dis import Match
from a2of_stream.engine.engine import Engine, Fill
from a2of_stream.engine.loading import open_engine
from a2of_stream.engine.regions import find_regions
from a2of_stream.engine.runner import Extras
from a2of_stream.events.correction import BLOCK_PX, Correction, FalseEvents, block_origins
from a2of_stream.events.latency import LatencyTracker
from a2of_stream.events.since_frame import SinceFrame
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.model.network import Network
from a2of_stream.packets import EventBatch, Frame, FrameFormat, make_events
from a2of_stream.pipeline.event_check import EventCheck
from a2of_stream.pipeline.frame_maker import FrameMaker
from a2of_stream.pipeline.governor import EngineCost
from a2of_stream.timesync import matching

_EVERYTHING = Extras(flow=True, confidence=True, motion=True, grain=True, key_flows=1, sharp_edges=True)
_CORRECTION = Correction(false_events=FalseEvents(hot_pixels=[1]))


def warmed_maker(
    networks: Sequence[Network], settings: Processing, max_events: int, geometry: Geometry, opener: Opener = open_engine
) -> FrameMaker:
    maker = FrameMaker(networks, settings, geometry, max_events, opener=opener)
    maker.ring.push(EventBatch(make_events([1], [0], [0], [True]), 1))
    for canvases in filter(None, (maker.interpolation, maker.prediction)):
        for size in (None, *canvases.sizes):
            engine = canvases.engine(size)
            assert isinstance(engine, Engine)
            if canvases is maker.prediction:
                for fill in _fills(engine, maker):
                    engine.prepare_prediction(*_blank_pair(engine, 2), 3, fill, _EVERYTHING)().frames()
            else:
                maker.costs[engine.frame_format.height * engine.frame_format.width] = _exercise(engine, maker)
    maker.ring.clear()
    if networks:
        _compile_compositing()
        _compile_match()
    _compile_analysis()
    return maker


def _fills(engine: Engine, maker: FrameMaker) -> list[Fill]:
    """Each way in which the events may reach this engine."""
    origins = block_origins(*(side // BLOCK_PX for side in engine.padded_size))
    ways = (origins, None) if engine.frame_format == maker.frame_format else (origins,)
    return [partial(maker.ring.fill, correction=_CORRECTION, origins=way) for way in ways]


def _blank_pair(engine: Engine, interval_us: int) -> tuple[Frame, Frame]:
    blank = np.zeros(engine.frame_format.shape, np.uint8)
    return Frame(blank, 0), Frame(blank, interval_us)


def _exercise(engine: Engine, maker: FrameMaker) -> EngineCost:
    def seconds(count: int, fill: Fill, extras: Extras) -> float:
        started_s = time.perf_counter()
        for batch in engine.interpolate(*_blank_pair(engine, count + 1), range(1, count + 1), fill, extras):
            batch.frames()
        return time.perf_counter() - started_s

    fills = _fills(engine, maker)
    for count, fill in itertools.product(sorted({engine.slots, *engine.batch_sizes}, reverse=True), fills):
        if fill is fills[0] or count == 1 or engine.device != "cpu":  # only a GPU has a graph for each count
            seconds(count, fill, _EVERYTHING)
    with_pwc = Extras(sharp_edges=maker.economises)
    usual = with_pwc._replace(start_flow="dis" if maker.economises else "pwc")
    # The lesser of two, since one that a stall had lengthened would keep the network from being tried.
    first_s, by_pwc_s = (min(seconds(1, fills[0], extras) for _ in range(2)) for extras in (usual, with_pwc))
    all_s = seconds(engine.slots, fills[0], usual)
    further_s = max(all_s - first_s, 0) / (engine.slots - 1) if engine.slots > 1 else first_s
    return EngineCost(first_s, further_s, max(by_pwc_s - first_s, 0))


def _compile_analysis() -> None:
    """With events that flicker and do not fit the frames, which takes it through every branch."""
    frame_format, settings, random = FrameFormat(48, 64, 1), Processing(), np.random.default_rng(0)
    check, scene = EventCheck(Geometry(settings, frame_format, frame_format[:2]), settings), Scene(frame_format)
    t_us = np.arange(0, 200_000, 5)
    x, y = (random.integers(0, side, len(t_us)) * (t_us % 1000 > 0) for side in (64, 48))
    check.push(EventBatch(make_events(t_us, x, y, t_us % 10_000 < 5000), 200_000), 0)
    first, second = (Frame(scene.image(t_us), t_us) for t_us in (40_000, 120_000))
    SinceFrame(check.analyser, check.analyser.analyse(first, second), second.t_us, 1, 0).changed(200_000, True)
    matching.warm_up()
    tracker = LatencyTracker(lambda image: image)
    tracker.pair_taken(first, second, check.analyser.events)
    tracker.events_came(200_000, check.analyser.events)


def _compile_match() -> None:
    blank = np.zeros((BLOCK_PX, BLOCK_PX), np.uint8)
    Match(blank, blank).fit()


def _compile_compositing() -> None:
    frames = [Frame(np.zeros((BLOCK_PX, BLOCK_PX), np.uint8), t_us) for t_us in range(3)]
    regions = find_regions(np.ones((1, 1), np.uint8), [(BLOCK_PX, BLOCK_PX)])
    assert regions
    Compositor(frames[0], frames[2], regions, Extras()).whole(frames[1])
    image_with_grain(frames[0].image, 0.0)
