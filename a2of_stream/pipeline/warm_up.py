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
from a2of_stream.engine.engine import Engine
from a2of_stream.engine.loading import open_engine
from a2of_stream.engine.regions import find_regions
from a2of_stream.engine.runner import Extras
from a2of_stream.engine.warps import Warper
from a2of_stream.events.correction import BLOCK_PX, Correction, FalseEvents, block_origins
from a2of_stream.events.latency import LatencyTracker
from a2of_stream.events.since_frame import SinceFrame
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.model.network import Network
from a2of_stream.packets import EventBatch, Frame, FrameFormat, make_events
from a2of_stream.pipeline.event_check import EventCheck
from a2of_stream.pipeline.frame_maker import FrameMaker
from a2of_stream.pipeline.governor import PAIR_COST
from a2of_stream.timesync import matching

_EVERYTHING = Extras(flow=True, confidence=True, motion=True)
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
            key_s = _exercise(engine, maker, canvases is maker.prediction)
            if canvases is maker.interpolation:
                maker.key_s[engine.frame_format.height * engine.frame_format.width] = key_s
    maker.ring.clear()
    if networks:
        _compile_compositing()
    _compile_analysis()
    return maker


def _exercise(engine: Engine, maker: FrameMaker, predicts: bool) -> float:
    """Returns the least time that a frame took."""
    blank, key_s = np.zeros(engine.frame_format.shape, np.uint8), []
    origins = block_origins(*(side // BLOCK_PX for side in engine.padded_size))
    for count, where in itertools.product(sorted({engine.slots, *engine.batch_sizes}, reverse=True), (origins, None)):
        if where is None and count > 1 and engine.device == "cpu":  # only a GPU has a graph for each count
            continue
        fill = partial(
            maker.ring.fill,
            correction=_CORRECTION,
            origins=where if engine.frame_format == maker.frame_format else origins,
        )
        first, second, started_s = Frame(blank, 0), Frame(blank, count + 1), time.perf_counter()
        if predicts:
            engine.prepare_prediction(first, second, count + 2, fill, _EVERYTHING)().frames()
        else:
            for batch in engine.interpolate(first, second, range(1, count + 1), fill, _EVERYTHING):
                batch.frames()
        key_s.append((time.perf_counter() - started_s) / (count + PAIR_COST))
    if not predicts:  # key flows and warps have kernels of their own
        extras, second = _EVERYTHING._replace(grain=True, key_flows=1), Frame(blank, 4)
        for made in Warper(first, second, [1, 2, 3], extras).around(
            engine.interpolate(first, second, [1, 3], fill, extras), 3
        ):
            made.frames()
    return min(key_s)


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


def _compile_compositing() -> None:
    frames = [Frame(np.zeros((BLOCK_PX, BLOCK_PX), np.uint8), t_us) for t_us in range(3)]
    regions = find_regions(np.ones((1, 1), np.uint8), [(BLOCK_PX, BLOCK_PX)])
    assert regions
    Compositor(frames[0], frames[2], regions, Extras()).whole(frames[1])
