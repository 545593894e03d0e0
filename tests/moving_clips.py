"""Small filmed scenes with the truth at every instant, and the loop run on them."""

from functools import cache

import cv2
import numpy as np

from a2of_stream.cameras.simulated.event_sensor import Traits
from a2of_stream.config import Processing
from a2of_stream.engine.loading import open_engine
from a2of_stream.evaluation.metrics import psnr_db
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.packets import EventBatch, Frame, FrameFormat, Sink, join_events, select_events, sorted_events
from a2of_stream.pipeline.frame_maker import FrameMaker, configured_networks
from a2of_stream.pipeline.recording_input import Input
from a2of_stream.pipeline.replay import play
from tests.simulated_events import simulate_events

INTERVAL_US, STEP_US = 40_000, 2500
SIZE = 192, 256


@cache
def texture(seed=0):
    coarse = np.random.default_rng(seed).random((48, 64), np.float32)
    return np.exp(cv2.resize(coarse, None, fx=8, fy=8, interpolation=cv2.INTER_CUBIC) * 1.8 - 2).clip(0, 1)


def shifted(image, x, y, size=SIZE):
    return cv2.warpAffine(image, np.array([[1, 0, x], [0, 1, y]], float), size[::-1])


def still(t_us):
    return shifted(texture(), 0, 0)


def with_patch(x, y, side=36):
    opacity = shifted(np.ones((side, side), np.float32), x, y)
    return still(0) * (1 - opacity) + shifted(texture(1)[:side, :side], x, y)


def patch(t_us):
    """Before a fixed camera, a thing speeds up and slows down within each pair."""
    pairs = t_us / INTERVAL_US
    return with_patch(30 + 10 * pairs + 1.5 * np.sin(2 * np.pi * pairs), 70 + 3 * pairs)


def pan(t_us):
    return shifted(texture(), -6 * t_us / INTERVAL_US - 40, -2 * t_us / INTERVAL_US - 40)


def lurch(t_us):
    return pan(t_us + INTERVAL_US / 5 * np.sin(4 * np.pi * t_us / INTERVAL_US))


def levels(light):
    return (light * 255).round().astype(np.uint8)


@cache
def filmed(scene, frames=4, noise_hz=0.5, grain=0.0):
    """Its frames and its events, which go on for an interval after them."""
    times_us, random = range(0, frames * INTERVAL_US + 1, STEP_US), np.random.default_rng(0)
    traits = Traits(on_noise_hz=noise_hz, off_noise_hz=noise_hz)
    events = simulate_events([scene(t_us) for t_us in times_us], times_us, traits)
    images = {
        t_us: scene(t_us) + random.normal(0, grain / 255, SIZE) for t_us in times_us[: -1 : INTERVAL_US // STEP_US]
    }
    return [Frame(levels(image.clip(0, 1)), t_us) for t_us, image in images.items()], events


def mixed(*parts):
    return sorted_events(join_events(list(parts)))


def packets_of(frames, events, batch_us=5000):
    end_us = max(frames[-1].t_us, events["t_us"].max(initial=0))
    ends_us = range(batch_us, end_us + batch_us, batch_us)
    parts = np.split(events, np.searchsorted(events["t_us"], ends_us, "right"))
    batches = [EventBatch(part, until_us) for part, until_us in zip(parts, ends_us)]
    return sorted([*batches, *frames], key=lambda x: x.t_us + batch_us - 0.5 if isinstance(x, Frame) else x.until_us)


def between(events, t0_us, t1_us):
    return select_events(events, (events["t_us"] > t0_us) & (events["t_us"] <= t1_us))


class Keeper(Sink):
    wants_flow = wants_confidence = True

    def __init__(self):
        self.frames, self.status = [], None

    def write(self, frame):
        self.frames.append(frame)

    def report(self, status):
        self.status = status

    @property
    def new(self):
        return [frame for frame in self.frames if frame.interpolated]


@cache
def _networks(mode):
    return configured_networks(Processing(mode=mode))


_opened = cache(open_engine)


def run(frames, events, sparse=True, policy=None, batch_us=5000, **settings):
    settings = Processing(
        engine={"backend": "torch", "sparse": sparse}, **{"factor": 4, "keep_grain": False} | settings
    )
    frame_format, sink = FrameFormat.of(frames[0].image), Keeper()
    sink.takes_both_streams = settings.mode == "both"
    geometry = Geometry(settings, frame_format, frame_format[:2])
    maker = FrameMaker(_networks(settings.mode), settings, geometry, opener=_opened)
    play(Input(settings, geometry, lambda: iter(packets_of(frames, events, batch_us))), maker, [sink], policy)
    return sink


def score_db(frames, scene):
    """Where the scene differs from the still one."""
    truths = [levels(scene(frame.t_us)) for frame in frames]
    masks = [cv2.dilate((truth != levels(still(0))).view(np.uint8), np.ones((9, 9), np.uint8)) for truth in truths]
    return np.mean([psnr_db(frame.image, truth, mask) for frame, truth, mask in zip(frames, truths, masks)])
