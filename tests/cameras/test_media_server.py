"""Our video output goes through MediaMTX, and comes back as a network camera."""

import itertools
import json
import shutil
import socket
import subprocess
import threading
from contextlib import closing, contextmanager

import numpy as np
import pytest

from a2of_stream.cameras.opencv import OpenCVSettings
from a2of_stream.errors import DeviceError
from a2of_stream.packets import Frame, UntimedFrame
from a2of_stream.sinks.live_output import open_live_output
from tests.cameras.fakes.reading import at_least, read_until

pytestmark = pytest.mark.skipif(not shutil.which("mediamtx"), reason="needs the program mediamtx")
BITS = 1 << np.arange(12)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
def server(tmp_path):
    user = {"user": "admin", "pass": "secret", "permissions": [{"action": "publish"}, {"action": "read"}]}
    rtsp, rtmp = free_address(), free_address()
    config = {"rtspAddress": rtsp, "rtmpAddress": rtmp, "rtspTransports": ["tcp"], "authInternalUsers": [user]}
    config |= {"hls": False, "webrtc": False, "srt": False, "paths": {"camera": {}}}
    (tmp_path / "server.yml").write_text(json.dumps(config))
    with subprocess.Popen(["mediamtx", "server.yml"], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        process.urls = {
            "rtsp": f"rtsp://admin:secret@{rtsp}/camera",
            "rtmp": f"rtmp://{rtmp}/camera?user=admin&pass=secret",
        }
        watchdog = threading.Timer(60, process.kill)
        watchdog.start()
        yield process
        watchdog.cancel()
        process.kill()


def await_line(server, words):
    assert any(words in line for line in server.stdout)


@contextmanager
def numbered_frames_to(url):
    """Each shows its number in stripes. Gives the list of those sent so far."""
    sent, stop = [], threading.Event()

    def send():
        with open_live_output(url) as sink:
            for number in itertools.takewhile(lambda _: not stop.wait(1 / 30), itertools.count()):
                stripes = np.where(number & BITS, 255, 0).astype(np.uint8).repeat(16)
                sink.write(Frame(np.tile(stripes, (16, 1)), number * 33_333))
                sent.append(number)

    (sender := threading.Thread(target=send)).start()
    try:
        yield sent
    finally:
        stop.set()
        sender.join()


@pytest.mark.parametrize("protocol", ["rtsp", "rtmp"])
def test_a_network_camera_starts_at_the_present_and_its_loss_is_noticed(server, protocol):
    await_line(server, "[RTMP] listener opened")
    with numbered_frames_to(server.urls[protocol]) as sent:
        await_line(server, "is publishing")
        with closing(OpenCVSettings(device=server.urls["rtsp"]).open()) as camera:
            present = sent[-1]
            camera.start()
            frames = read_until(camera, at_least(5, UntimedFrame))
            numbers = [BITS[frame.image[8, 8::16, 0] > 128].sum() for frame in frames]
            assert numbers == sorted(set(numbers))
            assert numbers[0] > present - 12  # opening takes about 30 frames
            server.kill()
            with pytest.raises(DeviceError, match=r"admin:\*\*\*@"):
                read_until(camera, lambda _: False)
