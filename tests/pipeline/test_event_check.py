"""Events that do not belong to the frames, and sudden changes that do, through the commands."""

import json
import shutil

import cv2
import numpy as np
import pytest

from a2of_stream import open_recording
from a2of_stream.cli import main
from a2of_stream.packets import Frame
from tests.folder_clips import events_of, write_folder
from tests.simulated_events import simulate_events
from tests.timesync.rig import HEIGHT, INTERVAL_US, recording

EAGER = "--set=engine.backend=torch"


def faulty_clip(folder, fault):
    packets = list(recording(41))
    events = events_of(packets)
    if fault == "flipped":
        events["y"] = HEIGHT - 1 - events["y"]
    elif fault == "late":
        events["t_us"] += 400_000
    elif fault == "inverted":
        events["on"] = ~events["on"]
    elif fault == "absent":
        events = events[events["t_us"] > 28 * INTERVAL_US]
    return write_folder(folder, [packet for packet in packets if isinstance(packet, Frame)], events)


def replay(clip, *options):
    assert main(["replay", str(clip), "--output", f"{clip}-out", "--factor=2", EAGER, *options]) == 0
    return np.loadtxt(f"{clip}-out/timestamps.txt", np.int64)


def evaluate(capsys, clip, *options):
    capsys.readouterr()
    assert main(["evaluate", str(clip), "--json", "--skip=1", EAGER, *options]) == 0
    return json.loads(capsys.readouterr().out)["recordings"][0]


@pytest.mark.parametrize(
    ("fault", "options", "cause", "count"),
    [
        ("flipped", [], "y is flipped", "40 of 40 pairs have events that do not fit"),
        ("late", [], "ms apart: give --time-offset-us 40", "of 40 pairs have events that do not fit"),
        ("inverted", ["--time-offset-us=0"], "invert_polarity=true", "40 of 40 pairs have events that do not fit"),
        ("absent", [], "no events", "28 of 40 pairs have no events"),
    ],
)
def test_a_fault_is_named_and_counted_and_is_no_worse_than_no_events(
    tmp_path, caplog, capsys, fault, options, cause, count
):
    clip = faulty_clip(tmp_path / "clip", fault)
    replay(clip, *options)
    assert cause in caplog.text and count in caplog.text
    with_them, without = (
        evaluate(capsys, clip, *options, *more)["all"]["a2of"] for more in ([], ["--withhold-events"])
    )
    assert with_them["psnr_db"] >= without["psnr_db"] - 0.01


def test_a_sound_clip_gets_no_warning(tmp_path, caplog):
    replay(faulty_clip(tmp_path / "clip", None))
    assert "WARNING" not in caplog.text


def texture(seed):
    coarse = np.random.default_rng(seed).random((24, 40), np.float32) * 0.8 + 0.1
    return cv2.resize(coarse, (200, 120), interpolation=cv2.INTER_CUBIC).clip(0.05, 1)


def burst(share):
    """Something else fills most of the view."""
    x, y = np.meshgrid(np.arange(128) - 64, np.arange(96) - 48)
    return np.where(np.hypot(x, y) < 70 * share, texture(1)[:96, :128], texture(0)[:96, :128])


def jolt(share):
    return cv2.warpAffine(texture(0), np.array([[1, 0, -60 * share], [0, 1, -20 * share]], float), (128, 96))


def sudden_clip(folder, scene, seen=True):
    """Still, then all of the change within the fifth pair, then still."""
    times_us = np.arange(0, 80_001, 500)
    shares = np.clip((times_us - 40_000) / 10_000, 0, 1)
    events = simulate_events([scene(share if seen else min(share, 0.03)) for share in shares], times_us)
    frames = [Frame((scene(x) * 255).astype(np.uint8), t_us) for x, t_us in zip(shares[::20], times_us[::20])]
    return write_folder(folder, frames, events)


@pytest.mark.parametrize("scene", [burst, jolt])
@pytest.mark.parametrize("seen", [True, False])
def test_a_sudden_change_is_a_cut_only_if_the_events_do_not_explain_it(tmp_path, capsys, scene, seen):
    clip = sudden_clip(tmp_path / "clip", scene, seen)
    assert (45_000 in replay(clip, "--time-offset-us=0")) == seen
    assert evaluate(capsys, clip, "--time-offset-us=0")["frames"] == (4 if seen else 3)


@pytest.mark.parametrize("before_frame", [1, 10])
def test_nothing_is_made_or_scored_across_a_pause(tmp_path, capsys, before_frame):
    packets, pause_us = list(recording(21)), 900_000
    events, start_us = events_of(packets), (before_frame - 0.5) * INTERVAL_US
    events["t_us"] += pause_us * (events["t_us"] > start_us)
    frames = [Frame(x.image, x.t_us + pause_us * (x.t_us > start_us)) for x in packets if isinstance(x, Frame)]
    clip = write_folder(tmp_path / "clip", frames, events)
    assert len(replay(clip)) == 21 + 19 and evaluate(capsys, clip)["frames"] == 9


@pytest.mark.parametrize("start_s", [0, 1, 2])
def test_the_times_of_a_device_with_one_clock_never_move(recordings, tmp_path, start_s):
    clip = shutil.copyfile(recordings / "davis346.aedat4", tmp_path / "davis.aedat4")
    times_us = replay(clip, f"--start={start_s}", "--factor=1", "--scale=0.25")
    assert times_us.tolist() == [frame.t_us for frame in open_recording(clip, start_s=start_s).frames()]
