"""The loop itself, between lists of packets and a sink that keeps everything."""

import time
from itertools import pairwise

import numpy as np
import pytest

from a2of_stream.config import Processing
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.packets import Break, Frame, FrameFormat, Sink
from a2of_stream.pipeline.engine_slot import EngineSlot, RecoveringSlot
from a2of_stream.pipeline.frame_maker import FrameMaker, configured_networks
from a2of_stream.pipeline.loop import Pipeline
from a2of_stream.pipeline.policy import Policy
from tests.timesync.rig import HEIGHT, INTERVAL_US, WIDTH, recording

SETTINGS = Processing(factor=4, event_latency_ms=0, engine={"backend": "torch"})
GEOMETRY = Geometry(SETTINGS, FrameFormat(HEIGHT, WIDTH, 1), (HEIGHT, WIDTH))


class Keeper(Sink):
    def __init__(self, wants_flow=False):
        self.frames, self.statuses, self._wants_flow = [], [], wants_flow

    @property
    def wants_flow(self):
        return self._wants_flow

    def write(self, frame):
        self.frames.append(frame)

    def report(self, status):
        self.statuses.append(status)

    def new_in_each_pair(self):
        captured = [index for index, frame in enumerate(self.frames) if not frame.interpolated]
        return [second - first - 1 for first, second in pairwise(captured)]


def open_maker(geometry=GEOMETRY):
    return FrameMaker(configured_networks(SETTINGS), SETTINGS, geometry)


def failing(maker, method, calls):
    """From its `calls`th call on."""
    working, count = getattr(maker, method), iter(range(1, 1000))

    def call(*arguments):
        if next(count) >= calls:
            raise RuntimeError("out of memory")
        return working(*arguments)

    setattr(maker, method, call)
    return maker


def run(packets, engine, *sinks):
    def arrivals():
        for packet in packets:
            yield [packet]
            deadline_s = time.monotonic() + 30
            while engine.maker is None and engine.geometry and time.monotonic() < deadline_s:
                yield []  # a camera that is slow beside the engine's opening, so that no test depends on speed

    return Pipeline(SETTINGS, engine, Policy(), sinks).run(arrivals())


def recovering(maker, reopen=open_maker):
    return RecoveringSlot(maker, GEOMETRY, SETTINGS, lambda: (HEIGHT, WIDTH), reopen)


def test_every_sink_gets_the_same_frames_in_order_and_the_last_status():
    first, second = Keeper(), Keeper(wants_flow=True)
    status = run(recording(4), EngineSlot(open_maker(), GEOMETRY), first, second)
    assert first.frames == second.frames and first.statuses[-1] is status and status["state"] == "ended"
    assert [frame.t_us for frame in first.frames] == [step * INTERVAL_US // 4 for step in range(13)]
    assert len({frame.unix_us - frame.t_us for frame in first.frames}) == 1
    assert all((frame.flow is not None) == frame.interpolated for frame in first.frames)
    assert (status["totals"]["new"], status["losses"]) == (9, {})


def test_nothing_is_made_across_a_break_and_it_is_counted():
    packets, sink = list(recording(4)), Keeper()
    status = run([*packets[:4], Break("clock reset"), *packets[4:]], EngineSlot(open_maker(), GEOMETRY), sink)
    assert sink.new_in_each_pair() == [3, 0, 3] and status["losses"] == {"pairs across a clock reset": 1}


def test_an_engine_that_fails_ends_a_replay_after_the_sinks_are_told():
    sink = Keeper()
    with pytest.raises(RuntimeError, match="out of memory"):
        run(recording(4), EngineSlot(failing(open_maker(), "interpolate", 2), GEOMETRY), sink)
    assert sink.statuses[-1]["state"] == "ended"


@pytest.mark.parametrize("method", ["interpolate", "push"])
def test_an_engine_that_fails_live_is_opened_again_and_no_captured_frame_is_lost(method):
    attempts, sink = [], Keeper()

    def reopen(geometry):
        attempts.append(geometry)
        if len(attempts) == 1:
            raise RuntimeError("still out of memory")
        return open_maker(geometry)

    status = run(recording(7), recovering(failing(open_maker(), method, 3), reopen), sink)
    new = sink.new_in_each_pair()
    assert len(new) == 6 and new[0] == new[-2] == new[-1] == 3 and status["losses"]["engine errors"] == 2
    assert all(first.t_us < second.t_us for first, second in pairwise(sink.frames))
    # Events that only the failed engine had are gone, and frames say so.
    assert ("events missing" in {frame.degraded for frame in sink.frames}) == (method == "push")
    assert sink.frames[-2].degraded is None


def test_a_new_frame_size_gets_a_new_engine():
    def in_colour_later(packet):
        is_late = isinstance(packet, Frame) and packet.t_us > 2 * INTERVAL_US
        return Frame(np.dstack([packet.image] * 3), packet.t_us) if is_late else packet

    sink = Keeper()
    status = run(map(in_colour_later, recording(6)), recovering(open_maker()), sink)
    assert sink.new_in_each_pair() == [3, 3, 0, 3, 3] and sink.frames[-2].image.shape == (HEIGHT, WIDTH, 3)
    assert status["losses"] == {"pairs across a frame size change": 1}
