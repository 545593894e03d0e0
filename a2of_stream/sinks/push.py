"""Pushes video to a server from a process of its own: PyAV holds Python's lock while a server fails to answer.

The process takes the URL and then frames on a socket, and answers each frame with OK or with why it failed.
"""

import contextlib
import signal
import socket
import struct
import subprocess
from urllib.parse import urlsplit

import numpy as np

from a2of_stream.common.child_process import start_module
from a2of_stream.common.interrupts import STOP_SIGNALS
from a2of_stream.packets import Frame, FrameFormat
from a2of_stream.sinks.video import H264, VideoEncoder, VideoFormat

ANSWER_TIMEOUT_S = 10
_LIVE_H264 = H264 | {"tune": "zerolatency", "crf": "23"}
URL_FORMATS = {
    "rtsp": VideoFormat("rtsp", "libx264", _LIVE_H264, {"rtsp_transport": "tcp"}),
    "rtmp": VideoFormat("flv", "libx264", _LIVE_H264, {"flvflags": "no_duration_filesize"}),
    "udp": VideoFormat("mpegts", "libx264", _LIVE_H264, {"pkt_size": "1316", "flush_packets": "1"}),
}
_FRAME_HEAD = struct.Struct("<qHHH")  # t_us, height, width, channels
_OK = b"\0"


class Push:
    """One connection. `write` raises `OSError` when it has failed."""

    def __init__(self, url: str) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            # FFmpeg's own messages repeat the URL.
            self._process = start_module(__name__, stdin=theirs.fileno(), stderr=subprocess.DEVNULL)
        self._socket.settimeout(ANSWER_TIMEOUT_S)
        self._socket.sendall(url.encode() + b"\n")  # not an argument, which other users could read

    def write(self, frame: Frame) -> None:
        self._socket.sendall(_FRAME_HEAD.pack(frame.t_us, *FrameFormat.of(frame.image)))
        self._socket.sendall(np.ascontiguousarray(frame.image).data)
        answer = self._socket.recv(1024)
        if answer != _OK:
            raise ConnectionError(answer.decode(errors="replace") or "the encoder has stopped")

    def interrupt(self) -> None:
        self._process.kill()

    def close(self, wait_s: float = 0) -> None:
        self._socket.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(wait_s)
        self._process.kill()
        self._process.wait()


def _serve(parent: socket.socket) -> None:
    source = parent.makefile("rb")
    url = source.readline().decode().strip()
    encoder = VideoEncoder(url, URL_FORMATS[urlsplit(url).scheme])
    while head := source.read(_FRAME_HEAD.size):
        t_us, *shape = _FRAME_HEAD.unpack(head)
        image = np.frombuffer(source.read(int(np.prod(shape))), np.uint8).reshape(FrameFormat(*shape).shape)
        signal.alarm(ANSWER_TIMEOUT_S + 1)  # ends this process if it hangs after the pipeline was killed
        encoder.write(Frame(image, t_us))
        signal.alarm(0)
        parent.sendall(_OK)
    signal.alarm(ANSWER_TIMEOUT_S)
    encoder.finish()


def main() -> None:
    for number in STOP_SIGNALS:  # the pipeline ends this process, after the last frames
        signal.signal(number, signal.SIG_IGN)
    connection = socket.socket(fileno=0)
    try:
        _serve(connection)
    except Exception as error:
        connection.sendall(str(getattr(error, "strerror", None) or type(error).__name__).encode())
