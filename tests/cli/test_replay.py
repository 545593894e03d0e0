import threading
import time

import av
import cv2
import numpy as np
import pytest

import a2of_stream
from a2of_stream.cli import main


def replay(*arguments):
    return main(["replay", *map(str, arguments)])


def folder_frames(folder):
    images = [cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in sorted(folder.glob("*.png"))]
    return np.array(images), np.loadtxt(folder / "timestamps.txt", np.int64).tolist()


def test_a_folder_gets_the_captured_frames_and_those_that_the_interpolator_makes(clip, tmp_path):
    assert replay(clip, "--factor", 4, "--output", tmp_path / "out") == 0
    images, times_us = folder_frames(tmp_path / "out")
    recording = a2of_stream.open_recording(clip)
    captured = list(recording.frames())
    assert times_us == list(range(0, 400_001, 10_000))
    assert np.array_equal(images[::4], [frame.image for frame in captured])
    assert np.array_equal(
        images[13:16], a2of_stream.Interpolator()(*captured[3:5], recording.events(), times_us[13:16])
    )


def test_a_slow_subscriber_gets_every_frame_of_a_rate_and_the_same_pixels(clip, tmp_path):
    endpoint, received = f"ipc://{tmp_path}/s", []

    def subscribe():
        for frame in a2of_stream.Subscriber(endpoint, timeout_s=120, flow=True):
            received.append(frame)
            time.sleep(0.01)

    subscriber = threading.Thread(target=subscribe)
    subscriber.start()
    assert replay(clip, "--fps", 60, "--publish", endpoint, "--output", tmp_path / "out") == 0
    subscriber.join()
    assert [frame.t_us for frame in received] == [round(step * 1e6 / 60) for step in range(25)]
    assert [frame.t_us for frame in received if not frame.interpolated] == [0, 200_000, 400_000]
    assert np.array_equal([frame.image for frame in received], folder_frames(tmp_path / "out")[0])
    assert {frame.flow.shape for frame in received if frame.interpolated} == {(48, 64, 4)}


@pytest.mark.parametrize(("flags", "frames", "last_s"), [(["--factor", 8], 81, 3.2), (["--fps", 50], 21, 0.4)])
def test_a_factor_gives_slow_motion_and_a_rate_real_speed(clip, tmp_path, flags, frames, last_s):
    assert replay(clip, *flags, "--output", tmp_path / "slow.mp4") == 0
    with av.open(tmp_path / "slow.mp4") as video:
        times_s = [frame.time for frame in video.decode()]
    assert times_s == pytest.approx(np.linspace(0, last_s, frames), abs=1e-3)


def test_a_cut_recording_gives_what_precedes_the_cut_and_says_so(recordings, tmp_path, caplog):
    whole = (recordings / "davis346.aedat4").read_bytes()
    (tmp_path / "cut.aedat4").write_bytes(whole[: len(whole) // 6])
    assert (
        replay(tmp_path / "cut.aedat4", "--factor", 2, "--output", tmp_path / "out", "--set", "engine.backend=torch")
        == 0
    )
    assert len(folder_frames(tmp_path / "out")[1]) in range(15, 22, 2) and "precedes the cut" in caplog.text


def test_bad_input_exits_with_2_and_writes_nothing(clip, tmp_path, capsys):
    (tmp_path / "empty.aedat4").touch()
    for arguments, cause in [
        ([tmp_path / "missing.aedat4"], "missing.aedat4"),
        ([tmp_path / "empty.aedat4"], "empty"),
        ([clip / "events" / "000001.npz", "--time-unit", "us"], "no frames"),
        ([clip, "--factor", "0"], "factor"),
        ([clip, "--set", "factr=2"], "did you mean 'factor'"),
        ([clip, "--weights", tmp_path / "empty.aedat4"], "weights"),
        ([clip, "--set", "network=paper"], "without weights"),
    ]:
        assert replay(*arguments, "--output", tmp_path / "out.mp4") == 2
        message = capsys.readouterr().err
        assert cause in message and len(message.splitlines()) <= 2
        assert [path.name for path in tmp_path.iterdir()] == ["empty.aedat4"]


def test_a_failure_half_way_leaves_no_output(clip, tmp_path, monkeypatch):
    def interrupted(packets):
        for count, packet in enumerate(packets):
            if count == 12:
                raise KeyboardInterrupt
            yield packet

    packets = a2of_stream.recordings.Recording.packets
    monkeypatch.setattr(a2of_stream.recordings.Recording, "packets", lambda self: interrupted(packets(self)))
    assert replay(clip, "--output", tmp_path / "out.mp4") == 1
    assert not list(tmp_path.iterdir())


def test_the_demo_leaves_a_side_by_side_video(tmp_path):
    small = ["--set=camera.width=64", "--set=camera.height=48", "--set=camera.colour=false"]
    assert main(["demo", "--output", str(tmp_path / "demo.mp4"), "--duration", "0.2", *small]) == 0
    with av.open(tmp_path / "demo.mp4") as video:
        frames = list(video.decode())
    assert len(frames) == 41 and frames[0].width > 128
