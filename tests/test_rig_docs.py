"""Runs the commands of the pages on recording, calibration and doctor, with a clip standing in for the cameras."""

import json
import re
import shlex
from pathlib import Path

import cv2

from a2of_stream.cli import main
from a2of_stream.geometry.calibrate import command, samples, solve
from a2of_stream.geometry.calibrate.parameters import distance_px
from a2of_stream.geometry.calibration import load_calibration
from tests.docs_pages import examples
from tests.rig_clips import film, true_map, waved, write_clip


def test_a_rig_goes_from_no_calibration_to_slow_motion_and_a_clean_bill(tmp_path, monkeypatch, capsys):
    truth, pages = true_map((90, 120), zoom=1.2), []
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "cameras.mcap", film(waved(), truth), truth)
    Path("rig.yaml").write_text(
        "{camera: {kind: recording, path: cameras.mcap}, geometry: map.yaml, factor: 2, engine: {backend: torch}}"
    )
    monkeypatch.setattr(samples, "MAX_SAMPLES", 3)
    monkeypatch.setattr(solve, "MARGIN_INTERVALS", 1)  # the clip's clocks agree, and the search is what takes time
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.setattr(command.webbrowser, "open", lambda url: pages.append(next(tmp_path.glob("*.html")).read_text()))
    with_board, without_board = examples("calibration", "sh")
    printed = []
    for line in "".join([with_board, *examples("record", "sh"), without_board, *examples("doctor", "sh")]).splitlines():
        assert main(shlex.split(line)[1:]) == 0, line
        printed.append(capsys.readouterr().out)
    assert "mirrored  yes" in printed[0] and "lost: nothing" in printed[1] and "27 frames" in printed[2]
    assert all(distance_px(truth, load_calibration(Path(name))) < 0.5 for name in ("map.yaml", "from-clip.yaml"))
    assert cv2.imread("map.png").shape == (*truth.frame.size, 3)
    assert pages == [page.read_text() for page in tmp_path.glob("*.html")]
    assert re.search(r"back end.*ok +alignment", printed[-2], re.S)
    findings = {finding["topic"]: finding["level"] for finding in json.loads(printed[-1])["findings"]}
    topics = ["frames", "event rate", "hot pixels", "flicker", "alignment", "clock offset", "polarity"]
    assert findings == dict.fromkeys(topics, "ok")


def test_the_calibration_file_in_the_docs_opens(tmp_path):
    (tmp_path / "a.yaml").write_text(examples("calibration", "yaml")[0])
    assert load_calibration(tmp_path / "a.yaml").mirrored
