import dataclasses
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from a2of_stream.cli import main
from a2of_stream.packets import join_events, make_events, select_events
from a2of_stream.recordings import RecordingOptions
from tests.recordings import clips
from tests.recordings import event_writers as writers
from tests.recordings.clips import SIZE

MANUAL = (Path(__file__).parents[2] / "docs/recordings.md").read_text


@pytest.fixture
def info(capsys):
    def run(*arguments):
        assert main(["info", "--json", *map(str, arguments)]) == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def problems(tmp_path, info):
    def find(clip, *flags):
        writers.write_dat(tmp_path / "a.dat", clip.events, SIZE)
        return info(clips.write_images(tmp_path / "pictures", clip), "--events", tmp_path / "a.dat", *flags)["problems"]

    return find


def test_counts(tmp_path, info):
    clip = clips.make_clip()
    writers.write_raw(tmp_path / "a.raw", clip.events, SIZE, "EVT3", clip.triggers())
    expected = {"frames": 0, "events": len(clip.events), "triggers": 12, "width": 64, "height": 48}
    expected["duration_us"] = int(np.ptp(clip.events["t_us"]))
    alone = info(tmp_path / "a.raw")
    assert expected.items() <= alone.items()
    assert "no frames" in alone["problems"][0]
    both = info(clips.write_video(tmp_path / "a.mkv", clip), "--events", tmp_path / "a.raw")
    assert (expected | {"frames": 6, "frame_rate": 25, "problems": []}).items() <= both.items()


@pytest.mark.parametrize("off_us", [-90_000, 50_000])
def test_clocks_that_are_apart_are_found_from_the_data(problems, off_us):
    clip = clips.make_clip(12)
    clip = dataclasses.replace(clip, times_us=clip.shifted(off_us).times_us)
    offset_us = int(re.search(r"--time-offset-us (-?\d+)", "".join(problems(clip)))[1])
    assert offset_us == pytest.approx(-off_us, abs=12_000)  # events lag by half a threshold
    assert problems(clip, "--time-offset-us", offset_us) == []


def test_what_looks_wrong(problems):
    clip = clips.make_clip(12)
    t_us, x, y, on = clips.columns(clip.events)
    hot = join_events([clip.events, make_events(t_us[::3], 5, 7, on[::3])])
    for message, events in {
        "ON and OFF were swapped": make_events(t_us, x, y, 1 - on),
        "do not follow": make_events(t_us, x, 47 - y, on),
        "one polarity": make_events(t_us, x, y, 1),
        "x = 5, y = 7 is hot": hot[np.argsort(hot["t_us"])],
        "6 of the 11 pairs": select_events(clip.events, t_us <= clip.times_us[5]),
        "do not overlap": clip.shifted(10**7).events,
        "clock was reset": join_events([clip.events, clip.shifted(-(10**6)).events]),
        "off the sensor": make_events(t_us, x * 2, y, on),
    }.items():
        assert message in "".join(problems(dataclasses.replace(clip, events=events)))
    late = dataclasses.replace(clip, times_us=[*clip.times_us[:-1], clip.times_us[-1] + 40_000])
    assert "missing at 1 of 11 intervals" in "".join(problems(late))


@pytest.mark.parametrize(
    ("flags", "message"),
    [([], "does not exist"), (["--start", "soon"], "--start soon: "), (["--sensor-size", "640"], "WIDTHxHEIGHT")],
)
def test_bad_input_exits_with_2(tmp_path, capsys, flags, message):
    assert main(["info", str(tmp_path / "a.raw"), *flags]) == 2
    assert message in capsys.readouterr().err


def test_the_manual(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    clip = clips.make_clip()
    clips.write_aedat4(tmp_path / "clip.aedat4", clip)
    clips.write_video(tmp_path / "camera.mkv", clip)
    clips.write_images(tmp_path / "pictures", clip, stamps="../times.csv")
    writers.write_raw(tmp_path / "sensor.raw", clip.events, SIZE, "EVT3", clip.triggers())
    writers.write_text(tmp_path / "events.csv", clip.events, "{t},{x},{y},{p}\n")
    commands = re.findall(r"^a2of-stream (info .*)", MANUAL(), re.MULTILINE)
    assert len(commands) >= 3
    for command in commands:
        assert main(shlex.split(command, comments=True)) == 0
        assert "Nothing looks wrong." in capsys.readouterr().out
    exec(re.search(r"```python\n(.*?)```", MANUAL(), re.DOTALL)[1], {})
    assert str(clip.times_us[0]) in capsys.readouterr().out
    for name in RecordingOptions.model_fields:
        assert f"`--{name.removesuffix('_s').replace('_', '-')}" in MANUAL()


def test_a_missing_image_is_a_problem(tmp_path, info):
    clip = clips.make_clip(12)
    (clips.write_pair_files(tmp_path, clip) / "images_corrected/000007.png").unlink()
    found = info(tmp_path)
    assert found["last_frame_us"] == clip.times_us[-1]
    assert "missing at 1 of 10 intervals" in "".join(found["problems"])
    assert "after 000006.png" in found["notes"][0]


def test_a_start_after_the_last_event(tmp_path, capsys):
    writers.write_npz(tmp_path / "a.npz", clips.make_clip().events)
    assert main(["info", str(tmp_path / "a.npz"), "--start", "9"]) == 2
    assert "between --start and --end" in capsys.readouterr().err
