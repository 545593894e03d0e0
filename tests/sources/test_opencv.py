import base64
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar

import cv2
import numpy as np
import pytest

from a2of_stream.errors import DeviceError, InputError
from a2of_stream.records import UntimedFrame, host_now_us
from a2of_stream.settings import validate
from a2of_stream.sources import opencv
from a2of_stream.sources.opencv import OpenCVSettings
from tests.sources.fakes.reading import at_least, read_until, section

ORANGE = np.full((48, 64, 3), (20, 120, 240), np.uint8)  # as BGR
PASSWORD = "hunter2secret"


@pytest.fixture
def open_camera():
    opened = []

    def open_camera(**settings):
        opened.append(section(OpenCVSettings, **settings).open())
        opened[-1].start()
        return opened[-1]

    yield open_camera
    for source in opened:
        source.close()


class NetworkCamera(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] != "Basic " + base64.b64encode(f"admin:{PASSWORD}".encode()).decode():
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            self.end_headers()
            return
        self.send_response(200 if self.path == "/video" else 404)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        jpeg = cv2.imencode(".jpg", ORANGE)[1].tobytes()
        with suppress(ConnectionError):
            while self.path == "/video" and not self.server.unplugged.wait(0.005):
                self.wfile.write(
                    b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(jpeg), jpeg)
                )

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), NetworkCamera) as server:
        server.unplugged, server.address = threading.Event(), f"admin:{PASSWORD}@127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.unplugged.set()
        server.shutdown()


@pytest.mark.parametrize("colour", [True, False])
def test_a_file_plays_at_its_own_pace_and_ends(open_camera, tmp_path, colour):
    writer = cv2.VideoWriter(str(tmp_path / "clip.avi"), cv2.VideoWriter.fourcc(*"FFV1"), 50, (64, 48))
    for index in range(6):
        writer.write(ORANGE + index)
    writer.release()
    source = open_camera(device=str(tmp_path / "clip.avi"), colour=colour)
    frames = read_until(source, at_least(6, UntimedFrame))
    assert host_now_us() >= frames[-1].host_us
    assert np.diff([frame.host_us for frame in frames]) == pytest.approx(20_000, abs=1)
    conversion = cv2.COLOR_BGR2RGB if colour else cv2.COLOR_BGR2GRAY
    assert all(np.array_equal(frame.image, cv2.cvtColor(ORANGE + n, conversion)) for n, frame in enumerate(frames))
    with pytest.raises(EOFError):
        read_until(source, lambda _: False)


def test_a_stream_gives_frames_until_it_breaks(open_camera, server):
    source = open_camera(device=f"http://{server.address}/video")
    assert read_until(source, at_least(2, UntimedFrame))[0].image[9, 9].tolist() == pytest.approx([240, 120, 20], abs=4)
    server.unplugged.set()
    with pytest.raises(DeviceError, match=r"http://admin:\*\*\*@127.0.0.1:\d+/video has ended its stream"):
        read_until(source, lambda _: False)
    assert PASSWORD not in repr(OpenCVSettings(device=f"http://{server.address}/video"))


@pytest.mark.parametrize("url", ["http://{}/missing", "rtsp://{}/video", "rtsp:/{}/video", "rstp://{}/video"])
def test_a_password_is_never_shown(server, url, tmp_path):
    config = tmp_path / "rig.yaml"
    config.write_text(
        f"geometry: aligned\ncamera: {{kind: opencv, device: '{url.format(server.address)}'}}\n"
        f"events: {{kind: simulated_sensor, width: 16, height: 16}}\noutput: {{endpoint: 'ipc://{tmp_path}/s'}}"
    )
    talkative = os.environ | {"OPENCV_LOG_LEVEL": "DEBUG", "OPENCV_FFMPEG_DEBUG": "1", "OPENCV_VIDEOIO_DEBUG": "1"}
    command = [sys.executable, "-m", "a2of_stream", "run", "--config", config]
    result = subprocess.run(command, env=talkative, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2 and "error: " in result.stderr
    assert PASSWORD not in result.stdout + result.stderr


class Webcam:
    """Like V4L2, it takes any setting, and then has the nearest that it can."""

    LIMITS: ClassVar = {cv2.CAP_PROP_FRAME_WIDTH: 64, cv2.CAP_PROP_FPS: 30, cv2.CAP_PROP_GAIN: 100}

    def __init__(self, path, api):
        self.plugged_in, self.values = path == "/dev/video2" and api == cv2.CAP_V4L2, {cv2.CAP_PROP_AUTO_EXPOSURE: 3}
        Webcam.last = self

    def isOpened(self):
        return self.plugged_in

    def set(self, prop, value):
        if prop != cv2.CAP_PROP_EXPOSURE or self.values[cv2.CAP_PROP_AUTO_EXPOSURE] == 1:
            self.values[prop] = min(value, self.LIMITS.get(prop, value))

    def get(self, prop):
        return self.values.get(prop, 0.0)

    def read(self):
        time.sleep(0.01)
        self.values[cv2.CAP_PROP_POS_MSEC] = (host_now_us() // 1000 - 20) // 7 * 7.0
        return (True, ORANGE) if self.plugged_in else (False, None)

    def release(self):
        self.plugged_in = False


def test_a_webcam_is_set_up_stamped_by_its_driver_and_missed_when_unplugged(open_camera, monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", Webcam)
    source = open_camera(device="2", width=64, fps=30, exposure_us=4000, gain=10, fourcc="MJPG")
    assert Webcam.last.values[cv2.CAP_PROP_EXPOSURE] == 40
    frames = read_until(source, at_least(3, UntimedFrame))
    assert {(frame.host_us % 7000, frame.exposure_us) for frame in frames} == {(0, 4000)}
    Webcam.last.plugged_in = False
    with pytest.raises(DeviceError, match="/dev/video2 was unplugged"):
        read_until(source, lambda _: False)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": 2, "fps": 60}, "refused fps: 60.0; it reports 30"),
        ({"device": 2, "width": 1280}, "refused width: 1280.0; it reports 64"),
        ({"device": 99}, "no camera at /dev/video99 was found\nCheck its cable"),
        ({"device": "clip.mp4", "gain": 3}, "gain cannot be set on .*clip.mp4"),
        ({"device": "missing.mp4"}, "there is no file .*missing.mp4"),
    ],
)
def test_what_cannot_be_had_is_an_error(open_camera, monkeypatch, settings, message):
    monkeypatch.setattr(cv2, "VideoCapture", Webcam)
    with pytest.raises(InputError, match=message):
        open_camera(**settings)


def test_a_relative_file_starts_from_the_configuration(tmp_path):
    assert validate(OpenCVSettings, {"device": "a.mp4"}, "test", tmp_path).device == str(tmp_path / "a.mp4")


def test_discovery_leaves_out_metadata_nodes(tmp_path, monkeypatch):
    for index in (0, 1):
        (tmp_path / f"video{index}").mkdir()
        (tmp_path / f"video{index}/index").write_text(f"{index}\n")
        (tmp_path / f"video{index}/name").write_text("HD Webcam\n")
    monkeypatch.setattr(opencv, "V4L2_DEVICES", tmp_path)
    assert opencv.discover() == ["/dev/video0 HD Webcam"]
