"""Parallax, latency and the shutter's bursts: each is found, and the frames are as good as without it."""

import json

import cv2
import numpy as np
import pytest

from a2of_stream.cli import main
from a2of_stream.events import analysis, parallax
from a2of_stream.events.analysis import Analyser
from a2of_stream.events.false_events import ShutterBursts
from a2of_stream.packets import (
    EventBatch,
    event_words,
    join_events,
    make_events,
    select_events,
    shift_events,
)
from a2of_stream.recordings import open_recording
from tests.moving_clips import INTERVAL_US, SIZE, filmed, mixed, pan, patch, run, score_db


def analysed(frames, events):
    analyser = Analyser(SIZE)
    analyser.events.push(EventBatch(events, 10 * INTERVAL_US))
    return analyser.analyse(frames[1], frames[2]).correction


def moved(events, right, down):
    events = select_events(events, events["y"].astype(int) + down >= 0)
    return make_events(events["t_us"], events["x"].astype(int) + right, events["y"].astype(int) + down, events["on"])


@pytest.mark.parametrize("scene", [patch, pan])
def test_sound_events_are_left_alone(scene):
    correction = analysed(*filmed(scene))
    assert correction.shifts is None and not correction.false_events


@pytest.mark.parametrize(("right", "down"), [(8, 0), (-6, 5), (2, -8)])
def test_parallax_is_found_and_costs_little(right, down):
    frames, events = filmed(patch)
    assert np.abs(analysed(frames, moved(events, right, down)).shifts[11, 7] - [right, down]).max() <= 1
    scores_db = [score_db(run(frames, x, event_latency_ms=0).new, patch) for x in (events, moved(events, right, down))]
    assert scores_db[1] > scores_db[0] - 0.5


def test_a_given_latency_moves_the_events_and_never_the_frames():
    frames, events = filmed(patch)
    prompt, late = (run(frames, shift_events(events, ms * 1000), event_latency_ms=ms).frames for ms in (0, 7))
    assert all(a.t_us == b.t_us and np.array_equal(a.image, b.image) for a, b in zip(prompt, late, strict=True))


def test_the_latency_is_tracked():
    frames, events = filmed(patch, 7)
    tracked, ignored = (run(frames, shift_events(events, 5000), event_latency_ms=ms) for ms in ("auto", 0))
    assert 3.5 < tracked.status["event_latency_ms"] < 6.5
    assert score_db(tracked.new[9:], patch) > score_db(ignored.new[9:], patch) + 1


def test_the_shutters_bursts_are_left_out():
    frames, events = filmed(patch)
    random, count = np.random.default_rng(0), 30_000
    t_us = random.integers(1, 4, count) * INTERVAL_US - random.integers(100, 400, count)
    bursts = make_events(t_us, random.integers(0, SIZE[1], count), random.integers(0, SIZE[0], count), t_us * 0)
    start_us, end_us = analysed(frames, mixed(events, bursts)).false_events.bursts_us
    assert 2 * INTERVAL_US - 500 <= start_us <= 2 * INTERVAL_US - 400 and end_us - start_us <= 500
    clean, cleaned = (score_db(run(frames, x, event_latency_ms=0).new, patch) for x in (events, mixed(events, bursts)))
    assert cleaned > clean - 0.2


def test_a_burst_of_real_events_that_came_early_is_kept():
    frames, events = filmed(pan)
    wait_us = -events["t_us"] % INTERVAL_US
    t_us = np.where(wait_us < INTERVAL_US // 8, events["t_us"] + wait_us - 200, events["t_us"])
    bunched = mixed(make_events(t_us, events["x"], events["y"], events["on"]))
    words = event_words(select_events(bunched, (bunched["t_us"] - 1) // INTERVAL_US == 1))
    assert ShutterBursts().find(words, *[INTERVAL_US, 2 * INTERVAL_US] * 2)
    assert not analysed(frames, bunched).false_events.bursts_us


def test_the_slider_moves_evenly_through_each_pair(recordings, tmp_path):
    clip = str(recordings / "ecd_slider_depth")
    assert main(["replay", clip, "--factor=8", f"--output={tmp_path}/out/", "--set=engine.backend=torch"]) == 0
    images, progress = [cv2.imread(str(path), 0) for path in sorted(tmp_path.rglob("*.png"))], []
    for first, *rest in (images[start : start + 9] for start in range(0, len(images) - 8, 8)):
        corners = cv2.goodFeaturesToTrack(first, 150, 0.02, 5)
        ends = [cv2.calcOpticalFlowPyrLK(first, x, corners, None, winSize=(15, 15), maxLevel=2)[0] for x in rest]
        along, across = (np.array(ends) - corners)[:, :, 0].transpose(2, 0, 1)
        tracked = (np.abs(across[-1]) < 0.5) & (along[-1] < -1.5) & (np.abs(corners[:, 0, 0] - 120) < 100)
        progress.append(np.median(along[:, tracked] / along[-1, tracked], 1))
    assert len(progress) == 20 and np.abs(np.diff(np.mean(progress, 0), prepend=0) * 8 - 1).max() < 0.1


def test_the_plate_gains_by_registration_and_keeps_its_detail(recordings, capsys, monkeypatch):
    def scores(*flags):
        clip, part = str(recordings / "hsergb_spinning_plate"), ["--crop=192,192,576,480", "--end=0.09"]
        assert main(["evaluate", clip, "--json", "--set=engine.backend=torch", *part, *flags]) == 0
        return json.loads(capsys.readouterr().out)["mean"]["all"]

    registered = scores()
    monkeypatch.setattr(parallax, "find_parallax", lambda *_: None)
    as_given = scores("--set=keep_grain=false")
    assert registered["a2of"]["moving_psnr_db"] > as_given["a2of"]["moving_psnr_db"] + 3
    assert 0.9 < registered["a2of"]["detail"] < 1.1 and registered["blend"]["detail"] < 0.8


@pytest.mark.parametrize("shift_px", [(8, 0), (-8, 0), (0, 8)])
def test_the_sensors_lag_does_not_pass_for_parallax_along_the_sliders_motion(recordings, shift_px):
    recording = open_recording(recordings / "ecd_slider_depth")
    frames, events = list(recording.frames()), join_events([batch.events for batch in recording.events()])
    events = select_events(events, (events["x"] >= 8) & (events["x"] < 232) & (events["y"] < 172))
    analyser = analysis.Analyser((180, 240))
    analyser.events.push(EventBatch(moved(events, *shift_px), int(events["t_us"][-1])))
    shifts = analyser.analyse(frames[4], frames[8], latency_us=3500).correction.shifts
    assert np.abs(shifts[2:-3, 2:-2].mean((0, 1)) - shift_px).max() < 0.3


def test_aligned_events_are_seldom_searched_and_a_new_shift_is_found_in_its_first_pair(monkeypatch):
    frames, events = filmed(pan, frames=9)
    events = events.copy()
    events["x"][events["t_us"] > frames[7].t_us] += 6
    analyser, searches, search = Analyser(SIZE), [], parallax.find_parallax
    monkeypatch.setattr(parallax, "find_parallax", lambda *x: searches.append(x[4][0] // INTERVAL_US) or search(*x))
    analyser.events.push(EventBatch(select_events(events, events["x"] < SIZE[1]), 10 * INTERVAL_US))
    *aligned, moved = (analyser.analyse(*frames[n : n + 2]).correction.shifts for n in range(8))
    assert searches == [0, 1, 2, 7] and all(x is None for x in aligned) and abs(np.median(moved[..., 0]) - 6) <= 1
