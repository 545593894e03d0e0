"""Predict mode, through the loop."""

from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from a2of_stream.packets import Frame, no_events
from a2of_stream.pipeline import tick_maker
from a2of_stream.pipeline.policy import Policy
from tests.moving_clips import INTERVAL_US, between, filmed, levels, mixed, pan, patch, run, score_db, still


def test_the_ticks_are_steady_and_a_captured_frame_is_its_own_prediction():
    frames, events = filmed(patch)
    sink = run(frames, between(events, 0, 150_000), mode="predict")
    assert [frame.t_us for frame in sink.frames] == list(range(0, 150_001, 10_000))
    assert [frame.predicted_from_us for frame in sink.frames] == [
        t_us for t_us in range(0, 160_000, 40_000) for _ in range(4)
    ]
    assert all(ours.image is theirs.image for ours, theirs in zip(sink.frames[::4], frames, strict=True))
    assert sink.status["totals"]["predicted"] == 16 and not sink.status["losses"]
    held = [Frame(frames[frame.t_us // INTERVAL_US].image, frame.t_us) for frame in sink.new[3:]]
    assert score_db(sink.new[3:], patch) > score_db(held, patch) + 6


@pytest.mark.parametrize("fps", [7, 60, 100])
def test_a_rate_has_an_even_grid(fps):
    times_us = [frame.t_us for frame in run(*filmed(patch), mode="predict", factor=None, fps=fps).frames]
    assert times_us == [round(step * 1e6 / fps) for step in range(fps * 16 // 100 + 1)]


@pytest.mark.parametrize(("now_us", "latency_ms"), [(10_000, "auto"), (90_000, 15), (110_000, -3), (210_000, "auto")])
def test_nothing_later_changes_a_frame(now_us, latency_ms):
    (frames, events), (other_frames, other_events) = filmed(patch, 7), filmed(pan, 4)
    changed_frames = [x if x.t_us <= now_us else replace(x, image=other_frames[0].image) for x in frames]
    other_events = other_events.copy()
    other_events["t_us"] += now_us
    changed_events = mixed(between(events, 0, now_us), between(other_events, now_us, now_us + 20_000))
    end = now_us // INTERVAL_US + 2
    first, second = (
        run(x[:end], between(y, 0, now_us + 20_000), mode="predict", event_latency_ms=latency_ms, batch_us=7000).frames
        for x, y in ((frames, events), (changed_frames, changed_events))
    )
    same = [
        np.array_equal(a.image, b.image) and np.array_equal(a.confidence, b.confidence) for a, b in zip(first, second)
    ]
    assert all(same[: now_us // 10_000 + 1]) and not all(same)


def test_a_still_noisy_scene_holds_for_a_second_with_falling_confidence_and_is_then_stale():
    frames, events = filmed(still, 30, noise_hz=1.5, grain=1.5)
    made = run(frames[:2], events, mode="predict", factor=1).new
    fresh = [frame for frame in made if frame.t_us <= 1_040_000]
    assert {frame.degraded for frame in fresh} == {None} and {x.degraded for x in made[len(fresh) :]} == {"stale"}
    assert max(np.abs(frame.image.astype(int) - levels(still(0))).max() for frame in made) < 12
    assert abs(made[-1].image.mean() - frames[1].image.mean()) < 0.1
    confidences = [frame.confidence.mean() for frame in fresh]
    assert all(a > b for a, b in pairwise(confidences)) and not made[-1].confidence.any()


def test_without_events_the_motion_goes_on_and_the_frames_say_so():
    frames, _ = filmed(pan)
    made = run(frames, no_events(), mode="predict").new[3:]
    held = [Frame(frames[frame.t_us // INTERVAL_US].image, frame.t_us) for frame in made]
    assert {frame.degraded for frame in made} == {"no events"} and score_db(made, pan) > score_db(held, pan) + 3


def test_both_modes_together_make_what_each_makes_alone():
    together = run(*filmed(patch), mode="both").frames
    for mode in ("predict", "interpolate"):
        ours = [frame for frame in together if frame.predicted == (mode == "predict")]
        alone = run(*filmed(patch), mode=mode).frames
        assert all(a.t_us == b.t_us and np.array_equal(a.image, b.image) for a, b in zip(ours, alone, strict=True))


class Budget(Policy):
    def __init__(self, budget_us):
        super().__init__()
        self._budget_us = budget_us

    def tick_budget_us(self, ticker, time):
        return self._budget_us


class ByTheNextTick(ThreadPoolExecutor):
    def submit(self, *job):
        return wait([super().submit(*job)]).done.pop()


def test_ticks_that_have_time_for_the_network_equal_those_of_replay():
    live, replayed = (run(*filmed(patch), mode="predict", policy=x).frames for x in (Budget(10**8), None))
    assert all(np.array_equal(a.image, b.image) and a.method == b.method for a, b in zip(live, replayed, strict=True))
    assert all(frame.flow is None for frame in live)


@pytest.mark.parametrize(("scene", "with_events"), [(patch, True), (pan, True), (pan, False)])
def test_ticks_that_have_none_carry_the_last_key_frame_on(scene, with_events, monkeypatch):
    monkeypatch.setattr(tick_maker, "ThreadPoolExecutor", ByTheNextTick)
    frames, events = filmed(scene)
    events = between(events, 0, 150_000) if with_events else no_events()
    hurried, patient = (run(frames, events, mode="predict", policy=x) for x in (Budget(0), None))
    assert [x.t_us for x in hurried.frames] == [x.t_us for x in patient.frames]
    assert {x.method for x in hurried.new[3:]} == {"warp"} and hurried.status["totals"]["predicted_warped"] >= len(
        hurried.new
    ) - 3
    assert all(len(np.unique(x.confidence)) > 10 for x in hurried.new[4:])
    a_tick_late = [Frame(a.image, b.t_us) for a, b in pairwise(patient.frames) if b.interpolated]
    assert score_db(hurried.new[4:], scene) > score_db(a_tick_late[4:], scene) + 3


def test_colour_is_extrapolated_too():
    frames, events = filmed(patch)
    coloured = [replace(frame, image=np.dstack([frame.image] * 3)) for frame in frames]
    made = run(coloured, between(events, 0, 150_000), mode="predict", policy=Budget(0)).new[3:]
    held = [Frame(frames[frame.t_us // INTERVAL_US].image, frame.t_us) for frame in made]
    assert score_db([Frame(x.image[..., 1].copy(), x.t_us) for x in made], patch) > score_db(held, patch) + 3
