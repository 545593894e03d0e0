import base64
import os
import struct
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest

from a2of_stream.cameras import opencv
from a2of_stream.cameras.opencv import OpenCVSettings
from a2of_stream.common.settings import validate
from a2of_stream.errors import DeviceError, InputError
from a2of_stream.packets import UntimedFrame, host_now_us
from tests.cameras.fakes.reading import at_least, read_until, section
from tests.cameras.fakes.webcam import Webcam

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


def write_clip(path, fourcc):
    """Six frames, of the grey levels 0, 20, 40 and so on. Returns the file's bytes."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*fourcc), 100, (64, 48))
    for index in range(6):
        writer.write(np.full((48, 64, 3), 20 * index, np.uint8))
    writer.release()
    return path.read_bytes()


def test_a_damaged_frame_does_not_end_a_file(open_camera, tmp_path):
    path, start_of_image = tmp_path / "clip.avi", b"\xff\xd8"
    head, *images = write_clip(path, "MJPG").split(start_of_image)
    end = images[2].index(b"\xff\xd9")
    images[2] = bytes(end) + images[2][end:]
    path.write_bytes(start_of_image.join([head, *images]))
    frames = read_until(open_camera(device=str(path)), at_least(5, UntimedFrame))
    assert [frame.image[0, 0, 0] for frame in frames] == pytest.approx([0, 20, 60, 80, 100], abs=3)
    assert np.diff([frame.host_us for frame in frames]) == pytest.approx([10_000, 20_000, 10_000, 10_000], abs=1)


def test_a_file_is_turned_as_its_tag_says(open_camera, tmp_path):
    path, one = tmp_path / "clip.mp4", 1 << 16
    upright, turned = struct.pack(">5i", one, 0, 0, 0, one), struct.pack(">5i", 0, one, 0, -one, 0)
    head, track_header, rest = write_clip(path, "mp4v").partition(b"tkhd")
    path.write_bytes(head + track_header + rest.replace(upright, turned, 1))
    assert open_camera(device=str(path)).frame_format == (64, 48, 3)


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


def test_a_webcam_is_set_up_stamped_by_its_driver_and_missed_when_unplugged(open_camera, monkeypatch):
    webcam = Webcam().plug_in(monkeypatch)
    source = open_camera(device="2", width=640, fps=30, exposure_us=4030, gain=10, fourcc="MJPG")
    assert (webcam.controls[cv2.CAP_PROP_EXPOSURE], webcam.controls[cv2.CAP_PROP_GAIN]) == (40, 10)
    frames = read_until(source, at_least(3, UntimedFrame))
    assert {(frame.host_us % 7000, frame.exposure_us) for frame in frames} == {(0, 4000)}
    webcam.plugged_in = False
    with pytest.raises(DeviceError, match="/dev/video2 was unplugged"):
        read_until(source, lambda _: False)


HD = {"format": ("MJPG", 1280, 720), "fps": 25}


@pytest.mark.parametrize(
    ("camera", "settings", "mode"),
    [
        (HD, {}, ("MJPG", 1280, 720, 25)),
        (HD, {"fps": 60}, ("MJPG", 1280, 720, 60)),
        (HD, {"fourcc": "YUYV"}, ("YUYV", 1280, 720, 10)),
        (HD, {"width": 800}, ("MJPG", 800, 448, 30)),
        ({}, {"width": 800}, ("MJPG", 800, 600, 30)),
        ({}, {"height": 240}, ("YUYV", 320, 240, 30)),
        ({}, {"width": 1280, "height": 720}, ("MJPG", 1280, 720, 30)),
        ({"format": ("H264", 1280, 720)}, {}, ("MJPG", 1280, 720, 30)),
        (HD | {"lists_modes": False}, {}, ("MJPG", 1280, 720, 25)),
        ({"lists_modes": False}, {"width": 320}, ("YUYV", 320, 240, 30)),
    ],
)
def test_a_webcam_keeps_as_much_of_its_mode_as_the_settings_allow(open_camera, monkeypatch, camera, settings, mode):
    webcam = Webcam(**camera).plug_in(monkeypatch)
    source = open_camera(device=2, **settings)
    assert (*webcam.format, webcam.fps) == mode and source.frame_format == (mode[2], mode[1], 3)


@pytest.mark.parametrize("fault", ["failed", "empty", "cut"])
def test_a_bad_read_costs_a_webcam_one_frame(open_camera, monkeypatch, fault):
    Webcam(("MJPG", 640, 480), faults=dict.fromkeys(range(1, 250, 2), fault)).plug_in(monkeypatch)
    levels = [int(frame.image[-1, 0, 0]) for frame in read_until(open_camera(device=2), at_least(3, UntimedFrame))]
    assert np.diff(levels).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": 2, "fps": 90}, "refused fps: 90.0; it reports 30"),
        ({"device": 2, "width": 1920}, "refused width: 1920; it reports 1280"),
        ({"device": 2, "gain": 200}, "refused gain: 200.0; it reports 100"),
        ({"device": 2, "fourcc": "NV12"}, "refused fourcc: NV12; it reports YUYV"),
        ({"device": 2, "fourcc": "H264"}, "OpenCV cannot read H264"),
        ({"device": 99}, "no camera at /dev/video99 was found\nCheck its cable"),
        ({"device": "clip.mp4", "gain": 3}, "gain cannot be set on .*clip.mp4"),
        ({"device": "missing.mp4"}, "there is no file .*missing.mp4"),
    ],
)
def test_what_cannot_be_had_is_an_error(open_camera, monkeypatch, settings, message):
    Webcam().plug_in(monkeypatch)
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
