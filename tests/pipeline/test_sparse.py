"""Regions and key frames, against the dense path and against the truth."""

import numpy as np
import pytest

from a2of_stream.engine.regions import find_regions
from a2of_stream.evaluation.metrics import detail
from a2of_stream.packets import Frame, make_events, no_events, select_events
from a2of_stream.pipeline.pair_stage import FRAMES_ALONE
from a2of_stream.pipeline.policy import Policy
from tests.moving_clips import (
    INTERVAL_US,
    SIZE,
    filmed,
    levels,
    lurch,
    mixed,
    pan,
    patch,
    run,
    score_db,
    still,
    with_patch,
)


class Watching(Policy):
    def __init__(self, keys=None):
        super().__init__()
        self.shares, self.key_flows, self._keys = [], [], keys

    def choose(self, pair, schedule, maker, plan):
        self.shares.append(plan.pixels / np.prod(SIZE))
        self.key_flows.append(plan.key_flows)
        work = super().choose(pair, schedule, maker, plan)
        return work if self._keys is None else work._replace(keys=self._keys)


def test_a_fixed_camera_needs_a_small_canvas_loses_little_and_repeats_whatever_the_batches():
    policy = Watching()
    sparse, dense = run(*filmed(patch), policy=policy).new, run(*filmed(patch), sparse=False).new
    assert max(policy.shares) < 0.35 and score_db(sparse, patch) > score_db(dense, patch) - 0.15
    again = run(*filmed(patch), batch_us=1300).new
    assert all(np.array_equal(a.image, b.image) for a, b in zip(sparse, again, strict=True))
    first = sparse[1]
    assert np.allclose(first.flow[88, 52], [-5, -1.5, 5, 1.5], atol=1) and not first.flow[150:].any()
    assert first.confidence[150:].min() == 255 and first.confidence[66:110, 28:78].min() < 200


def flicker(left, top, side):
    t_us, x, y = np.meshgrid(np.arange(500, 4 * INTERVAL_US, 1000), *[np.arange(side)] * 2, indexing="ij")
    return make_events(t_us.ravel(), x.ravel() + left, y.ravel() + top, t_us.ravel() % 10_000 < 5000)


@pytest.mark.parametrize("fault", ["noise", "hot pixels", "flicker"])
def test_false_events_in_a_still_scene_cost_nothing_and_change_nothing(fault):
    frames, events = filmed(still, noise_hz=1.5 if fault == "noise" else 0.5, grain=1.5)
    t_us = np.arange(1, 4 * INTERVAL_US, 20)
    extra = {
        "hot pixels": make_events(t_us, 17 + t_us % 7 * 30, 23 + t_us % 3 * 50, t_us * 0),
        "flicker": flicker(96, 64, 24),
    }
    policy = Watching()
    made = run(frames, mixed(events, extra.get(fault, no_events())), policy=policy).new
    assert np.median(policy.shares) == 0
    assert max(np.abs(frame.image.astype(int) - levels(still(0))).max() for frame in made) < 9


@pytest.mark.parametrize("seen_px", [0, 50])
def test_what_a_sensor_does_not_see_is_still_interpolated(seen_px):
    frames, events = filmed(patch)
    events = select_events(events, events["x"] < seen_px)
    assert score_db(run(frames, events).new, patch) > score_db(run(frames, events, sparse=False).new, patch) - 0.3


def test_a_thing_that_is_in_neither_frame_appears():
    def crossing(t_us):
        return with_patch(60 + (t_us - 50_000) / 1000, 80) if 50_000 <= t_us <= 70_000 else still(0)

    middle = next(frame for frame in run(*filmed(crossing)).new if frame.t_us == 60_000)
    assert score_db([middle], crossing) > score_db([Frame(levels(still(0)), 60_000)], crossing) + 10


def slow_pan(t_us):
    return pan(t_us / 2)


def test_slow_smooth_motion_is_partly_warped_and_fast_or_erratic_motion_is_not():
    shared, dense = (run(*filmed(slow_pan, 2), factor=8, sparse=sparse) for sparse in (True, False))
    assert [frame.method for frame in shared.new] == ["warp", "network"] * 3 + ["warp"]
    assert shared.status["totals"]["warped"] == 4 and {frame.method for frame in dense.new} == {"network"}
    assert score_db(shared.new, slow_pan) > score_db(dense.new, slow_pan) - 0.15
    for warped, made in zip(shared.new, dense.new):
        assert np.allclose(np.median(warped.flow, (0, 1)), np.median(made.flow, (0, 1)), atol=0.3)
    for scene in (lambda t_us: pan(2 * t_us), lurch):
        assert {frame.method for frame in run(*filmed(scene, 2), factor=8).new} == {"network"}


@pytest.mark.parametrize("keys", [0, 1, 7])
def test_economy_keeps_the_rate_the_motion_and_the_grain(keys):
    frames, events = filmed(pan, 2, grain=3)
    made = run(frames, events, policy=Watching(keys), factor=8, keep_grain=True).new
    assert [frame.t_us for frame in made] == list(range(5000, 40_000, 5000))
    assert sum(not frame.warped for frame in made) == keys and score_db(made, pan) > 32
    assert {frame.degraded for frame in made} == {None if keys else FRAMES_ALONE}
    plain = run(frames, events, policy=Watching(keys), factor=8).new
    kept, lost = (np.mean([detail(frame.image, frames[0].image) for frame in each]) for each in (made, plain))
    assert 0.75 < kept < 1.1 and lost < 0.4


def test_fast_smooth_motion_finds_few_flows_and_erratic_motion_finds_each():
    def fast_pan(t_us):
        return pan(2 * t_us)

    def key_flows(scene):
        policy = Watching()
        return run(*filmed(scene), factor=8, policy=policy).new, policy.key_flows

    (shared, counts), dense = key_flows(fast_pan), run(*filmed(fast_pan), factor=8, sparse=False).new
    assert max(counts) <= 3 and score_db(shared[7:], fast_pan) > score_db(dense[7:], fast_pan) - 0.15
    assert score_db(shared[:7], fast_pan) > 41.5  # as the motion sets in, events lag by a curve that few keys miss
    assert key_flows(lurch)[1] == [None] * 3


def test_fast_things_get_more_room_around_them():
    changed = np.zeros((60, 80), np.uint8)
    changed[5:12, 5:12] = changed[45:52, 65:72] = 1
    slow, fast = (find_regions(changed, [(80, 160), (112, 224)], path_px) for path_px in (5, 8))
    assert slow.canvas_size == (80, 160) and min(min(x.shown[2:]) for x in fast.regions) >= 7 + 2 * 2
