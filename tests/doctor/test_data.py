import json
import re

import numpy as np
import pytest

from a2of_stream.cli import main
from a2of_stream.doctor.events import EventCounts
from a2of_stream.geometry.calibrate import samples
from a2of_stream.packets import EventBatch, Frame, join_events, make_events
from a2of_stream.recordings import open_recording
from tests.folder_clips import events_of, write_folder
from tests.rig_clips import film, true_map, waved, write_clip
from tests.timesync.rig import recording

TRUTH = true_map((90, 120), zoom=1.2)


@pytest.fixture
def doctor(capsys, monkeypatch):
    monkeypatch.setattr(samples, "MAX_SAMPLES", 5)

    def findings(*arguments):
        assert main(["doctor", "--json", *map(str, arguments)]) == 0
        found = json.loads(capsys.readouterr().out)["findings"]
        assert all(finding["advice"] for finding in found if finding["level"] != "ok")
        return {finding["topic"]: finding for finding in found}

    return findings


def problems(findings):
    return {topic for topic, finding in findings.items() if finding["level"] == "problem"}


def test_each_of_several_faults_is_named_with_its_cure(tmp_path, doctor):
    packets = film(waved(), TRUTH, 16, late_us=70_000)
    del packets[[index for index, packet in enumerate(packets) if isinstance(packet, Frame)][2]]
    for index, packet in enumerate(packets):
        if isinstance(packet, EventBatch):
            packet.events["on"] ^= True
            hot = make_events(np.full(200, packet.until_us), 100, 7, np.arange(200) % 2)
            packets[index] = EventBatch(join_events([packet.events, hot]), packet.until_us)
    knocked = TRUTH.model_dump()
    knocked["homography"] = (np.array([[1, 0, 3], [0, 1, 4], [0, 0, 1]]) @ TRUTH.homography).tolist()
    findings = doctor(write_clip(tmp_path / "a.mcap", packets, TRUTH, {"geometry": knocked}))
    assert problems(findings) == {"frames", "hot pixels", "alignment", "clock offset", "polarity"}
    assert "hot_pixels: [[100, 7]]" in findings["hot pixels"]["advice"]
    assert float(findings["alignment"]["text"].split()[-3]) == pytest.approx(5, abs=0.5)
    assert int(findings["clock offset"]["advice"].split()[-1]) == pytest.approx(-70_000, abs=6000)
    assert findings["polarity"]["advice"] == "Set invert_polarity: true"


def test_a_still_scene_gives_no_verdict_and_a_missing_calibration_does(tmp_path, doctor):
    scene = waved()
    packets = film(lambda points, t_s, camera: scene(points, 0, camera), TRUTH, 6)
    findings = doctor(write_clip(tmp_path / "a.mcap", packets, TRUTH))
    assert problems(findings) == {"alignment"} and findings["agreement"]["level"] == "note"


@pytest.mark.parametrize(("hz", "source"), [(100, "mains"), (120, "mains"), (730, "LED"), (0, None)])
def test_flicker_is_found_among_other_events(hz, source):
    rng = np.random.default_rng(0)
    t_us = np.sort(rng.integers(0, 600_000, 100_000))
    on = rng.random(len(t_us)) < 0.5 + 0.2 * np.sin(2 * np.pi * hz * t_us / 1e6)
    counts = EventCounts((48, 64))
    counts.add(EventBatch(make_events(t_us, *rng.integers(0, 48, (2, len(t_us))), on), 600_000))
    rate, hot, flicker = counts.findings()
    assert rate.text.startswith("0.167 million") and hot.level == "ok"
    assert (f"at {hz} Hz" in flicker.text and source in flicker.text) if hz else flicker.level == "ok"


@pytest.mark.parametrize(
    ("name", "text"), [("formats/ros1_evt3.bag", "120 Hz"), ("ecd_slider_depth", "none"), ("davis346.aedat4", "none")]
)
def test_real_flicker_is_told_from_a_davis_s_read_out(recordings, name, text):
    recording = open_recording(recordings / name)
    counts = EventCounts(recording.sensor_size)
    for batch in recording.events():
        counts.add(batch)
    assert text in next(finding.text for finding in counts.findings() if finding.topic == "flicker")


def test_an_offset_added_to_a_real_clip_is_its_only_problem(recordings, doctor):
    findings = doctor(recordings / "ecd_slider_depth", "--time-offset-us", 60_000)
    assert problems(findings) == {"clock offset"}
    assert abs(int(findings["clock offset"]["advice"].split()[2].rstrip(","))) < 8000


def test_a_camera_that_does_not_open_is_a_finding(tmp_path, doctor):
    findings = doctor("--config", "recording.yaml", "--set", f"camera.path={tmp_path}/gone.aedat4")
    assert "does not exist" in findings["rig"]["text"]


@pytest.mark.parametrize("late_us", [0, 50_000])
def test_info_and_doctor_agree_on_a_clip_with_a_long_exposure(tmp_path, doctor, capsys, late_us):
    packets = list(recording(30, late_us))
    sharp = [packet for packet in packets if isinstance(packet, Frame)]
    blurred = [
        Frame(np.average([a.image, b.image, c.image], 0, [1, 6, 1]).astype(np.uint8), b.t_us)
        for a, b, c in zip(sharp, sharp[1:], sharp[2:])
    ]
    clip = write_folder(tmp_path, blurred, events_of(packets))
    found = doctor(clip)["clock offset"]
    assert main(["info", str(clip)]) == 0
    advice = re.findall(r"--time-offset-us -?\d+", capsys.readouterr().out)
    assert advice == re.findall(r"--time-offset-us -?\d+", found["advice"] or "") and len(advice) == bool(late_us)
