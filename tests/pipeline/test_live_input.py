"""Cameras through the real producer processes."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from a2of_stream.cameras.simulated.rig import exposure_middle_us
from a2of_stream.config import load_config
from a2of_stream.packets import Break, Frame
from a2of_stream.pipeline.live_input import LiveInput
from tests.cameras.fakes import inivation
from tests.cameras.fakes.reading import all_events, at_least, only
from tests.robot_clips import joined_imu

SMALL = ["camera.width=160", "camera.height=120", "events.width=120", "events.height=90"]


def poll_until(cameras, enough, seconds=60):
    packets, deadline = [], time.monotonic() + seconds
    cameras.start()
    while not enough(packets):
        assert time.monotonic() < deadline, cameras.report()
        packets += cameras.poll()
    return packets


def good_frames(packets):
    return [frame for frame in only(Frame, packets) if frame.degraded is None]


def time_errors_us(cameras, config, frames):
    """The scene repeats every second, so a frame's picture tells when in the second it was taken."""
    images, fps = config.camera.images(), config.camera.fps
    indices = [next(n for n, image in enumerate(images) if np.array_equal(image, frame.image)) for frame in frames]
    errors_us = [cameras.clock.host_us(frame.t_us) - exposure_middle_us(n, fps) for frame, n in zip(frames, indices)]
    return (np.array(errors_us) + 500_000) % 1_000_000 - 500_000


@pytest.mark.parametrize(("wire", "timed_by"), [("25", "triggers"), ("null", "arrival")])
def test_the_simulated_rig_is_timed(wire, timed_by):
    config = load_config("simulated_rig.yaml", [*SMALL, f"events.trigger_fps={wire}"])
    with LiveInput(config) as cameras:
        packets = poll_until(cameras, lambda packets: len(good_frames(packets)) >= 20)
        assert only(Frame, packets)[0].degraded and cameras.report()["sync"]["timed_by"] == timed_by
        assert np.abs(time_errors_us(cameras, config, good_frames(packets))).max() < 4000


def test_frames_flow_while_the_sensor_is_away_and_are_timed_again_after():
    config = load_config("simulated_rig.yaml", SMALL)
    with LiveInput(config) as cameras:
        packets = poll_until(cameras, good_frames)
        os.kill(cameras.report()["sources"]["events"]["pid"], signal.SIGKILL)
        away = poll_until(cameras, at_least(1, Break))
        back = poll_until(cameras, lambda packets: len(good_frames(packets)) >= 5)
        assert "events missing" in [frame.degraded for frame in only(Frame, away)]
        assert np.diff([frame.t_us for frame in only(Frame, packets + away + back)]).min() > 0
        assert np.abs(time_errors_us(cameras, config, good_frames(back))).max() < 4000


def test_a_davis_is_reported_when_unplugged_and_resumes_when_it_returns(tmp_path, monkeypatch):
    plug = tmp_path / "plug"
    plug.touch()
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "if 'a2of_stream.capture.producer' in ' '.join(sys.orig_argv):\n"
        "    import dv_processing as dv\n"
        "    from tests.cameras.fakes.inivation import stand_in\n"
        f"    dv.io.camera.DAVIS = stand_in({str(plug)!r}, colour=True)\n"
    )
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    monkeypatch.syspath_prepend(tmp_path)  # which the producers are given as PYTHONPATH
    with LiveInput(load_config("davis.yaml")) as cameras:
        before = poll_until(cameras, at_least(3, Frame))
        assert np.array_equal(only(Frame, before)[1].image, inivation.bgr_image(1, True)[..., ::-1])
        assert all_events(before)[:4].tolist() == inivation.tick_events(0)
        plug.unlink()
        before += poll_until(cameras, lambda _: cameras.report()["sources"]["camera"]["state"] == "lost")
        assert cameras.report()["sources"]["camera"]["failure"] == "DAVIS346_00000411 was unplugged"
        plug.touch()
        after = poll_until(cameras, at_least(2, Frame))
        frame_us = only(Frame, after)[-1].t_us
        after += poll_until(cameras, at_least(2, Frame))  # a frame may arrive ahead of the samples of its time
        assert np.diff([frame.t_us for frame in only(Frame, before + after)]).min() > 0
        assert {frame.exposure_us for frame in only(Frame, after)} == {inivation.EXPOSURE_US}
        assert np.diff(joined_imu(before + after)["t_us"]).min() > 0
        assert frame_us in joined_imu(after)["t_us"]
