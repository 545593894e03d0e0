"""`record`, recording during `run`, and their replay, through the command and real producers."""

import platform
import signal
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest

from a2of_stream.cli import main
from a2of_stream.config import Processing, load_config
from a2of_stream.errors import InputError
from a2of_stream.geometry.calibration import calibration_yaml
from a2of_stream.packets import Frame
from a2of_stream.pipeline.as_recorded import as_recorded, recorded_packets
from a2of_stream.pipeline.run import run_live
from a2of_stream.recordings import open_recording
from a2of_stream.recordings.mcap.recorder import Recorder
from a2of_stream.transport.publisher import Publisher
from tests.rig_clips import film, true_map, waved, write_clip

VERSION_1 = Path(__file__).parents[1] / "recordings/recording_v1.mcap"
SMALL = ["--config", "simulator.yaml", "--set", "camera.width=64", "--set", "camera.height=48"]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_record_ends_whole_at_ctrl_c_and_keeps_every_event(tmp_path):
    record = [sys.executable, "-m", "a2of_stream", "record", *SMALL, "--output", "clip-{time}.mcap"]
    with subprocess.Popen(record, stdout=subprocess.PIPE, text=True) as process:
        while sum(path.stat().st_size for path in tmp_path.glob("clip-2*.mcap")) < 50_000:
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert "lost: nothing" in process.communicate()[0] and process.returncode == 0
    recording = open_recording(next(tmp_path.iterdir()))
    frames, events = list(recording.frames()), np.concatenate([batch.events for batch in recording.events()])
    true_frames, true_events = [], []
    for packet in load_config("simulator.yaml", SMALL[3::2]).camera.packets():
        (true_frames.append(packet) if isinstance(packet, Frame) else true_events.extend(packet.events.tolist()))
        if len(true_frames) >= len(frames) and len(true_events) >= len(events):
            break
    assert events.tolist() == true_events[: len(events)] and recording.notes == []
    assert all(a.t_us == b.t_us and np.array_equal(a.image, b.image) for a, b in zip(frames, true_frames))


def test_replay_repeats_the_live_run_bit_for_bit_from_the_file_alone(tmp_path, monkeypatch):
    truth = true_map((48, 64))
    write_clip(tmp_path / "cameras.mcap", film(waved(), truth, 10), truth)
    (tmp_path / "calibration.yaml").write_text(calibration_yaml(truth))
    (tmp_path / "rig.yaml").write_text(
        "{camera: {kind: recording, path: cameras.mcap}, geometry: calibration.yaml, crop: [4, 2, 80, 64], scale: 0.5,"
        " factor: 3, engine: {backend: torch}, output: {endpoint: 'tcp://127.0.0.1:*'}, record: live.mcap}"
    )
    sent = []
    monkeypatch.setattr(Publisher, "write", lambda self, frame, *rest: sent.append(frame))
    monkeypatch.setattr("a2of_stream.pipeline.governor.Governor.choose", lambda self, wanted, *rest: wanted)
    run_live(load_config("rig.yaml"))
    (tmp_path / "calibration.yaml").unlink()
    assert main(["replay", "live.mcap", "--output", "frames"]) == 0
    times_us = [int(line) for line in (tmp_path / "frames/timestamps.txt").read_text().split()]
    assert len(times_us) == 28 and any(frame.interpolated and not frame.degraded for frame in sent)
    for frame in sent:  # a busy machine sheds some
        image = cv2.imread(f"frames/{times_us.index(frame.t_us):06d}.png", cv2.IMREAD_UNCHANGED)
        assert image.shape == (32, 40) and (frame.degraded or np.array_equal(image, frame.image))
    with pytest.raises(InputError, match=r"live\.mcap exists"):
        run_live(load_config("rig.yaml"))


def recorded_with(**stored):
    with Recorder(Path("a.mcap"), (4, 6), stored, overwrite=True):
        return lambda **given: as_recorded(Processing(**given), open_recording("a.mcap"))


def test_what_the_user_sets_wins_over_what_was_recorded():
    settings = recorded_with(factor=4, scale=0.5, crop=[0, 0, 32, 32], a_key_of_another_release=1)
    assert (settings().factor, settings().scale, settings().crop) == (4, 0.5, (0, 0, 32, 32))
    changed = settings(fps=60, crop=None)
    assert (changed.factor, changed.fps, changed.scale, changed.crop) == (None, 60, 0.5, None)


@pytest.mark.parametrize("here", [True, False])
def test_weights_and_back_end_are_taken_only_on_the_machine_that_recorded(here):
    machine = platform.node() if here else "robot"
    settings = recorded_with(machine=machine, weights="/own.safetensors", engine={"backend": "tensorrt"})()
    assert (settings.weights, settings.engine.backend) == (
        (Path("/own.safetensors"), "tensorrt") if here else (None, "auto")
    )


def test_two_cameras_recorded_before_calibration_need_one_for_replay():
    settings = recorded_with(events={"kind": "prophesee"}, geometry=None)
    with pytest.raises(InputError, match="not calibrated"):
        settings()
    assert settings(geometry="aligned").geometry == "aligned"


def test_frames_stay_degraded():
    frames = [p for p in recorded_packets(open_recording(VERSION_1, time_offset_us=7)) if isinstance(p, Frame)]
    assert [frame.degraded for frame in frames] == ["clock not locked", None]


def test_record_replaces_neither_its_input_nor_a_stranger_s_file(tmp_path, capsys):
    (tmp_path / "bag.mcap").write_bytes(b"\x89MCAP0\r\n ros2")
    (tmp_path / "in.mcap").write_bytes(VERSION_1.read_bytes())
    source = ["--config", "recording.yaml", "--set", "camera.path=in.mcap", "--overwrite"]
    for output, message in ("bag.mcap", "not an a2of-stream recording"), ("in.mcap", "is the input"):
        assert main(["record", *source, "--output", output]) == 2 and message in capsys.readouterr().err


def test_calibrate_replaces_only_a_calibration_and_only_when_told_to(capsys):
    Path("rig.yaml").write_text("factor: 8")
    for more, message in ([], "pass --overwrite"), (["--overwrite"], "not a calibration"):
        assert main(["calibrate", str(VERSION_1), "--output", "rig.yaml", *more]) == 2
        assert message in capsys.readouterr().err
