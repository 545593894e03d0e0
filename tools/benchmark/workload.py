"""What the benchmarks feed in: the simulated scene's frames, and events at random places and times."""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from a2of_stream.cameras.playback import later
from a2of_stream.cameras.simulated.camera import SimulatorSettings
from a2of_stream.cameras.simulated.scene import Scene
from a2of_stream.packets import EventBatch, Frame, FrameFormat, Packet, make_events

INTERVAL_US = 33_333
EVENTS_PER_PIXEL = {"quiet": 0.01, "dense": 1.0}  # in a pair; dense 720p is 28 million a second
BATCH_EVENTS = 1 << 16
# Of the simulator. In the first a twentieth of a 16:9 view moves, and in the second a fifth.
SCENES: dict[str, dict[str, Any]] = {"small": {"object_size": 0.55}, "fixed": {}, "moving": {"moving_camera": True}}


def simulator(frame_format: FrameFormat, scene: str) -> SimulatorSettings:
    height, width, channels = frame_format
    return SimulatorSettings(
        width=width, height=height, colour=channels == 3, fps=25 if channels == 1 else 30, **SCENES[scene]
    )


class Workload:
    def __init__(self, frame_format: FrameFormat, density: str) -> None:
        height, width, _ = frame_format
        scene, random = Scene(frame_format), np.random.default_rng(0)
        self.frames = [Frame(scene.image(t_us), t_us) for t_us in (0, INTERVAL_US)]
        self.event_count = count = round(EVENTS_PER_PIXEL[density] * height * width)
        t_us = np.sort(random.integers(1, INTERVAL_US + 1, count))
        events = make_events(t_us, *(random.integers(0, top, count) for top in (width, height, 2)))
        parts = np.split(events, range(BATCH_EVENTS, count, BATCH_EVENTS))
        self.batches = [EventBatch(part, int(part["t_us"][-1])) for part in parts]

    def packets(self, seconds: float, multiple: int = 1) -> Iterator[Packet]:
        """Pairs, a `multiple` at a time, until `seconds` have passed since the first was asked for."""
        end_s = time.monotonic() + seconds
        yield self.frames[0]
        for pair in itertools.count(1):
            yield from (later(batch, (pair - 1) * INTERVAL_US) for batch in self.batches)
            yield Frame(self.frames[pair % 2].image, pair * INTERVAL_US)
            if time.monotonic() > end_s and pair % multiple == 0:
                return


def seconds_each(work: Callable[[], object], seconds: float, finish: Callable[[], object] = lambda: None) -> float:
    """The mean time of `work` over about `seconds`. `finish` waits for what it only queued."""
    runs, started_s = 0, time.perf_counter()
    while runs == 0 or time.perf_counter() < started_s + seconds:
        work()
        runs += 1
    finish()
    return (time.perf_counter() - started_s) / runs
