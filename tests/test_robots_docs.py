"""Runs the page on robots, with one of our recordings standing in for the camera."""

import os
import shlex
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from a2of_stream import Subscriber, open_recording
from a2of_stream.cli import main
from tests.docs_pages import ROOT, examples
from tests.recordings.clips import make_clip
from tests.robot_clips import CALIBRATION_YAML, INTRINSICS, imu_of, joined_imu, write_recording
from tests.sinks.test_ros import FAKE_ROS, read_bag

QUICK = ["--set=factor=2", "--set=engine.backend=torch"]


@pytest.fixture
def commands(tmp_path, monkeypatch, ipc):
    """Those for `run`, `replay` and `ros`. The file `left.yaml` has another focal length than the recording."""
    monkeypatch.chdir(tmp_path)
    write_recording(tmp_path / "clip.mcap")
    (tmp_path / "left.yaml").write_text(CALIBRATION_YAML.replace("70.5", "80.0"))
    (tmp_path / "rig.yaml").write_text(
        f"{{camera: {{kind: recording, path: clip.mcap}}, output: {{endpoint: '{ipc}'}}}}"
    )
    lines = "".join(examples("robots", "sh")).replace("clip.aedat4", "clip.mcap").replace("tcp://127.0.0.1:5555", ipc)
    return [shlex.split(line)[1:] for line in lines.splitlines()]


def test_a_live_run_reaches_the_python_client_the_bridge_and_a_recording(commands, ipc, stack):
    run, _, ros = commands
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(FAKE_ROS), str(ROOT)])}
    with Path("ros.txt").open("w") as in_ros:
        command = [sys.executable, "-m", "a2of_stream", *ros]
        bridge = subprocess.Popen(command, stdout=in_ros, stderr=subprocess.PIPE, env=environment)
    stack.enter_context(bridge)
    stack.callback(bridge.kill)
    assert b"republishing" in bridge.stderr.readline()
    printed, (example,) = [], examples("robots", "python")
    names = {"print": lambda *words: printed.append(words)}
    client = threading.Thread(target=exec, args=[example.replace("tcp://127.0.0.1:5555", ipc), names], daemon=True)
    client.start()
    assert main([*run, *QUICK, "--set=scale=0.5", "--set=record=live.mcap"]) == 0
    client.join(20)
    bridge.send_signal(signal.SIGINT)
    assert bridge.wait(20) == 0

    times_us, exposures_us, focal_lengths, event_counts, imu_counts = zip(*printed)
    clip, samples = make_clip(), imu_of(make_clip())
    assert [exposure_us for exposure_us in exposures_us if exposure_us] == list(range(4000, 4006))
    assert set(focal_lengths) == {40} and sum(imu_counts) == np.count_nonzero(samples["t_us"] <= times_us[-1])
    assert sum(event_counts) + len(names["stream"].take_events()) == len(clip.events)
    assert Path("ros.txt").read_text().count("/front/image_raw") == len(printed)
    recorded = open_recording("live.mcap")
    assert recorded.camera_info.k[0, 0] == 80 and np.array_equal(joined_imu(recorded), samples)
    assert [frame.exposure_us for frame in recorded.frames()] == list(range(4000, 4006))


def test_a_replay_gives_the_bag_and_a_subscriber_everything_with_its_frame(commands, ipc):
    received = []

    def subscribe():
        with Subscriber(ipc, events=True, imu=True, timeout_s=60) as stream:
            received.extend((x, stream.take_events(x.t_us), stream.take_imu(x.t_us)) for x in stream)

    subscriber = threading.Thread(target=subscribe)
    subscriber.start()
    assert main([*commands[1], *QUICK, "--crop=10,4,40,32", f"--publish={ipc}"]) == 0
    subscriber.join()
    clip, bag = make_clip(), read_bag(Path("slow.mcap"))
    events = clip.events[(clip.events["x"] >= 10) & (clip.events["x"] < 50)]
    events = events[(events["y"] >= 4) & (events["y"] < 36)]
    last_us = 0
    for (frame, taken, imu), (t_us, image), (_, info) in zip(
        received, bag["/a2of/image_raw"], bag["/a2of/camera_info"], strict=True
    ):
        assert t_us == frame.t_us and np.array_equal(image.data, frame.image.ravel())
        assert info.k.tolist() == frame.camera_info.k.ravel().tolist() == [80, 0, 20.5, 0, 71.25, 21, 0, 0, 1]
        assert (frame.exposure_us is None) == frame.interpolated
        due = events[(events["t_us"] > last_us) & (events["t_us"] <= t_us)]
        assert taken.tolist() == [(t, x - 10, y - 4, on) for t, x, y, on in due.tolist()] and imu["t_us"][-1] == t_us
        last_us = t_us
    assert len(received) == 11 and [t_us for t_us, _ in bag["/a2of/imu"]] == imu_of(clip)["t_us"].tolist()


def test_a_recordings_own_intrinsics_pass_through_the_producer(commands):
    assert main(["record", "--config=rig.yaml", "--output=again.mcap"]) == 0
    assert open_recording("again.mcap").camera_info.as_dict() == INTRINSICS.as_dict()
