"""The bag, read back by rosbags, and the bridge, on a stand-in for rclpy."""

import json
import os
import signal
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from mcap.reader import make_reader
from rosbags.highlevel import AnyReader

from a2of_stream.cli import main
from a2of_stream.errors import InputError, ProductError
from a2of_stream.packets import Frame, make_imu
from a2of_stream.recordings import open_recording
from a2of_stream.recordings.mcap.recorder import check_new
from a2of_stream.sinks.files import open_output
from tests.recordings import clips
from tests.robot_clips import INTRINSICS, write_recording

FAKE_ROS = Path(__file__).with_name("fake_ros")
UNIX_US = 1_700_000_000_000_000
SAMPLES = make_imu(UNIX_US + np.arange(-1000, 14_000, 3000), np.arange(15).reshape(5, 3) / 7, [[0.1, 0.2, -0.3]] * 5)


def feed(sink, frames, samples=SAMPLES, camera_info=INTRINSICS):
    sink.report({"camera_info": camera_info and camera_info.as_dict()})
    sink.write_imu(samples, 0)
    for frame in frames:
        sink.write(frame)


def write_bag(path, *content, **options):
    with open_output(path, **options) as sink:
        feed(sink, *content)
    return path


def read_bag(path):
    """By the definitions in the file alone."""
    messages = defaultdict(list)
    with AnyReader([path]) as bag:
        for connection, logged_ns, cdr in bag.messages():
            message = bag.deserialize(cdr, connection.msgtype)
            assert message.header.stamp.sec * 10**9 + message.header.stamp.nanosec == logged_ns
            messages[connection.topic].append((logged_ns // 1000, message))
    return messages


@pytest.fixture
def frames(numbered):
    times_us = UNIX_US + 5000 * np.arange(3)
    return [replace(numbered(n, (48, 64, 3)), t_us=t_us, unix_us=t_us) for n, t_us in enumerate(times_us.tolist())]


def test_rosbags_reads_back_what_was_written(tmp_path, frames):
    messages = read_bag(write_bag(tmp_path / "a.mcap", frames))
    for frame, (t_us, image), (info_us, info) in zip(
        frames, messages["/a2of/image_raw"], messages["/a2of/camera_info"], strict=True
    ):
        assert (t_us, info_us, image.header.frame_id) == (frame.t_us, frame.t_us, info.header.frame_id)
        assert (image.encoding, image.height, image.width, image.step) == ("rgb8", 48, 64, 192)
        assert np.array_equal(image.data, frame.image.ravel())
        assert {key: np.array(getattr(info, key)).tolist() for key in INTRINSICS.as_dict()} == INTRINSICS.as_dict()
    times_us, imus = zip(*messages["/a2of/imu"])
    vectors = [[(v.x, v.y, v.z) for v in (imu.linear_acceleration, imu.angular_velocity)] for imu in imus]
    assert np.array_equal(make_imu(times_us, *np.swapaxes(vectors, 0, 1)), SAMPLES)
    assert imus[0].orientation_covariance[0] == -1
    own = open_recording(tmp_path / "a.mcap")
    assert own.camera_info.as_dict() == INTRINSICS.as_dict() and len(list(own.frames())) == 3


def test_without_intrinsics_and_before_time_0_the_bag_is_still_one_that_ros_takes(tmp_path, numbered, caplog):
    frames = [Frame(numbered(0).image, t_us) for t_us in (-1500, 3500)]
    messages = read_bag(write_bag(tmp_path / "a.mcap", frames, SAMPLES[:0], None))
    assert [(t_us, image.encoding) for t_us, image in messages["/a2of/image_raw"]] == [
        (998_500, "mono8"),
        (1_003_500, "mono8"),
    ]
    assert not messages["/a2of/camera_info"][0][1].k.any() and "/a2of/imu" not in messages
    assert "1 s later" in caplog.text


def test_a_bag_replaces_only_an_earlier_bag_and_only_when_whole(tmp_path, frames):
    camera = write_recording(tmp_path / "camera.mcap")
    (foreign,) = clips.write_bag(tmp_path / "foreign", clips.make_clip(), "mcap").glob("*.mcap")
    for path in camera, foreign:
        with pytest.raises(InputError, match="is not a bag that replay wrote"):
            open_output(path, overwrite=True)
    bag = write_bag(tmp_path / "a.mcap", frames)
    with pytest.raises(InputError, match="--overwrite"):
        open_output(bag)
    with pytest.raises(InputError, match="not an a2of-stream recording"):
        check_new(bag, overwrite=True)
    with pytest.raises(ProductError, match="outside ROS's"):
        write_bag(bag, [frames[0], Frame(frames[0].image, 1 << 52)], overwrite=True)
    assert len(read_bag(bag)["/a2of/image_raw"]) == 3
    assert len(read_bag(write_bag(bag, frames[:1], overwrite=True))["/a2of/image_raw"]) == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.mcap", "camera.mcap", "foreign"]


def test_the_bridge_publishes_the_bags_messages_byte_for_byte_and_ends_at_ctrl_c(tmp_path, frames, publish, stack):
    with write_bag(tmp_path / "a.mcap", frames).open("rb") as file:
        in_bag = [
            [channel.topic.replace("/a2of", "/front"), schema.name, message.data.hex()]
            for schema, channel, message in make_reader(file).iter_messages(log_time_order=False)
        ]
    publisher = publish()
    command = [sys.executable, "-m", "a2of_stream", "ros", publisher.endpoint, "--ros-args", "-r", "__ns:=/front"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(FAKE_ROS), str(Path(__file__).parents[2])])}
    bridge = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, env=environment))
    stack.callback(bridge.kill)
    publisher.wait_for_subscriber()
    feed(publisher, frames)
    assert [json.loads(bridge.stdout.readline()) for _ in in_bag] == in_bag
    bridge.send_signal(signal.SIGINT)
    assert (json.loads(bridge.stdout.read()), bridge.wait(20)) == ("shut down", 0)


def test_the_bridge_names_what_keeps_ros_from_starting(ipc, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "rclpy", None)
        assert main(["ros", ipc]) == 1 and "source its setup.bash" in capsys.readouterr().err
    monkeypatch.syspath_prepend(FAKE_ROS)
    assert main(["ros", ipc, "--ros-args", "--remapp", "a:=b"]) == 2 and "--remapp" in capsys.readouterr().err
