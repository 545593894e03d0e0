import io
import socket
import subprocess
import sys
import threading
import time

import av
import numpy as np
import psutil
import pytest

from a2of_stream.errors import InputError
from a2of_stream.packets import Frame
from a2of_stream.sinks import live_output
from a2of_stream.sinks.live_output import open_live_output
from a2of_stream.sinks.video import VideoEncoder

SERVER = """
import sys, av
options = {"rtsp_flags": "listen", "listen_timeout": "60"} if "rtsp" in sys.argv[1] else {"listen": "1"}
with av.open(sys.argv[1], options=options | {"analyzeduration": "1", "probesize": "64"}) as video:
    pictures = [picture for _, picture in zip(range(5), video.decode(video=0))]
print(pictures[4].width, round(pictures[4].time - pictures[3].time, 2), pictures[4].to_ndarray(format="rgb24")[9, 9, 0])
"""


def red(number, shape=(48, 64)):
    return Frame(np.full((*shape, 3), (200, 0, 0), np.uint8), 20_000 * number)


def decode(source):
    with av.open(source) as video:
        return list(video.decode(video=0))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_file_is_finished_on_ctrl_c_and_survives_a_change_of_size(suffix, tmp_path):
    path = tmp_path / f"live{suffix}"
    with pytest.raises(KeyboardInterrupt), open_live_output(str(path)) as sink:
        for number in range(60):
            sink.write(red(number, (48, 64) if number < 30 else (99, 99)))
        assert not path.exists()
        raise KeyboardInterrupt
    pictures = decode(str(path))
    assert [picture.time for picture in pictures] == pytest.approx(np.arange(60) * 0.02)
    assert pictures[-1].to_ndarray(format="rgb24")[24, [2, 32], 0] == pytest.approx([0, 200], abs=6)
    assert list(tmp_path.iterdir()) == [path] and sink.dropped == 0
    with pytest.raises(InputError, match="exists"):
        open_live_output(str(path))


def test_what_a_crash_would_leave_plays_and_does_not_look_whole(tmp_path, until):
    with open_live_output(str(tmp_path / "live.mp4")) as sink:
        for number in range(120):
            sink.write(red(number))
        (partial,) = tmp_path.iterdir()
        until(lambda: partial.read_bytes().count(b"moof"))
        assert partial.suffix == ".partial" and len(decode(io.BytesIO(partial.read_bytes()))) >= 50


def test_a_slow_encoder_costs_interpolated_frames_and_never_blocks(tmp_path, numbered, monkeypatch):
    go_on, write = threading.Event(), VideoEncoder.write
    monkeypatch.setattr(VideoEncoder, "write", lambda *arguments: go_on.wait(20) and write(*arguments))
    with open_live_output(str(tmp_path / "live.mp4")) as sink:
        for number in range(200):
            sink.write(numbered(number))
        go_on.set()
    numbers = {round(picture.time * 200) for picture in decode(str(tmp_path / "live.mp4"))}
    assert len(numbers) == 200 - sink.dropped < 130 and numbers >= set(range(0, 200, 4))


def test_udp(stack):
    receiver = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    receiver.bind(("127.0.0.1", 0))
    receiver.settimeout(20)
    with open_live_output(f"udp://127.0.0.1:{receiver.getsockname()[1]}") as sink:
        for number in range(20):
            sink.write(red(number))
        data = receiver.recv(2000)
    receiver.settimeout(0.1)
    with pytest.raises(TimeoutError):
        while True:
            data += receiver.recv(2000)
    assert np.diff([picture.time for picture in decode(io.BytesIO(data))]) == pytest.approx([0.02] * 19)


@pytest.mark.parametrize(("scheme", "servers"), [("rtsp", 2), ("rtmp", 1)])
def test_pushing_reaches_a_server_and_the_one_that_replaces_it(scheme, servers, port, stack):
    url = f"{scheme}://127.0.0.1:{port}/live/camera"
    number = 0
    with open_live_output(url) as sink:
        for _ in range(servers):
            server = stack.enter_context(subprocess.Popen([sys.executable, "-c", SERVER, url], stdout=subprocess.PIPE))
            stack.callback(server.kill)
            deadline_s = time.monotonic() + 60
            while server.poll() is None and time.monotonic() < deadline_s:
                sink.write(red(number := number + 1))
                time.sleep(0.02)
            assert list(map(float, server.communicate(timeout=1)[0].split())) == pytest.approx(
                [64, 0.02, 200], rel=0.03
            )
    assert sink.dropped > 0 or servers == 1


def test_a_server_that_never_answers_holds_nothing_up(stack, monkeypatch):
    monkeypatch.setattr(live_output, "_CLOSING_S", 0.1)
    silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    silent.settimeout(20)
    before = set(psutil.Process().children())
    with open_live_output(f"rtsp://me:hunter2@127.0.0.1:{silent.getsockname()[1]}/a") as sink:
        for number in range(300):
            sink.write(red(number))
        stack.enter_context(silent.accept()[0])
        (child,) = set(psutil.Process().children()) - before
        assert "hunter2" not in " ".join(child.cmdline())
    assert sink.dropped == 300 and not child.is_running()


def test_a_missing_server_is_reported_without_the_password(port, until, caplog, capfd):
    with open_live_output(f"rtsp://me:hunter2@127.0.0.1:{port}/a") as sink:
        for number in range(3):
            sink.write(red(number))
        until(lambda: sink.dropped == 3)
    assert "rtsp://me:***@127.0.0.1" in caplog.text and "refused" in caplog.text
    assert "hunter2" not in caplog.text + "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("rtsp://me:hunter2@192.0.2.1/a", "insecure: true"),
        ("rtmp://example.org/live/hunter2", "insecure: true"),
        ("http://me:hunter2@127.0.0.1/a", "write rtsp://"),
        ("rtsp://me:hunter2/x@127.0.0.1/a", "percent-encoded"),
        ("udp://127.0.0.1", "udp://HOST:PORT"),
        ("frames", "a file ending in"),
    ],
)
def test_refusals(target, cause, monkeypatch):
    monkeypatch.delattr(live_output, "Push")
    with pytest.raises(InputError, match=cause) as refusal:
        open_live_output(target)
    assert "hunter2" not in str(refusal.value)
