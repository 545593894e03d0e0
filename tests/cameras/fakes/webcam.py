"""A stand-in for a UVC webcam at /dev/video2: the kernel's answers to queries, and OpenCV's V4L2 back end."""

import errno
import fcntl
import os
import struct
import time

import cv2
import numpy as np

from a2of_stream.packets import host_now_us

PATH = "/dev/video2"
RATES = {
    ("YUYV", 640, 480): [30, 15],
    ("YUYV", 320, 240): [30],
    ("YUYV", 1280, 720): [10],
    ("MJPG", 640, 480): [30, 15],
    ("MJPG", 1280, 720): [60, 30, 25],
    ("MJPG", 800, 600): [30],
    ("MJPG", 800, 448): [30],
    ("H264", 1280, 720): [30],
}
MAX_GAIN = 100
G_FMT, G_PARM = 0xC0D05604, 0xC0CC5615
ENUM_FMT, ENUM_FRAMESIZES, ENUM_FRAMEINTERVALS = 0xC0405602, 0xC02C564A, 0xC034564B


def _code(fourcc):
    return cv2.VideoWriter.fourcc(*fourcc)


class Webcam:
    """Like V4L2, it takes any setting, and then has the nearest that it can.

    Each frame is one grey level, which counts up. `faults` maps a frame's number to "failed", "empty" or "cut".
    """

    def __init__(self, format=("YUYV", 640, 480), fps=30, faults=None, lists_modes=True):
        self.format, self.fps, self.plugged_in = format, fps, True
        self.controls = {cv2.CAP_PROP_AUTO_EXPOSURE: 3}
        self._faults, self._rates = faults or {}, RATES if lists_modes else {}
        self._count, self._image = 0, None

    def plug_in(self, monkeypatch):
        open_file = os.open

        def open_node(path, *arguments, **options):
            if str(path).startswith("/dev/video") and path != PATH:
                raise FileNotFoundError(errno.ENOENT, "No such file or directory")
            return open_file(os.devnull if path == PATH else path, *arguments, **options)

        monkeypatch.setattr(os, "open", open_node)
        monkeypatch.setattr(fcntl, "ioctl", self._ioctl)
        monkeypatch.setattr(cv2, "VideoCapture", self._open)
        return self

    def _ioctl(self, handle, request, buffer):
        assert memoryview(buffer).nbytes == request >> 16 & 0x3FFF
        index, code, width, height = struct.unpack_from("4I", buffer)
        fourccs = list(dict.fromkeys(fourcc for fourcc, *_ in self._rates))
        sizes = [size for fourcc, *size in self._rates if _code(fourcc) == code]
        if request == G_FMT and index == 1:
            struct.pack_into("3I", buffer, 8, *self.format[1:], _code(self.format[0]))
        elif request == G_PARM and index == 1:
            struct.pack_into("2I", buffer, 12, 1, self.fps)
        elif request == ENUM_FMT and index < len(fourccs):
            struct.pack_into("I", buffer, 44, _code(fourccs[index]))
        elif request == ENUM_FRAMESIZES and index < len(sizes):
            struct.pack_into("3I", buffer, 8, 1, *sizes[index])
        elif request == ENUM_FRAMEINTERVALS and index < len(
            rates := RATES[struct.pack("I", code).decode(), width, height]
        ):
            struct.pack_into("3I", buffer, 16, 1, 1, rates[index])
        else:
            raise OSError(errno.EINVAL, "Invalid argument")

    def _open(self, path, api):
        """Whatever the camera had, OpenCV asks for 640×480 at 30 frames a second, uncompressed."""
        self._is_open = (path, api) == (PATH, cv2.CAP_V4L2)
        self._asked_size, self._sides, self._converts, self._stamp_ms = (640, 480), {}, True, 0.0
        self._set_format("YUYV", fps=30)
        return self

    def _set_format(self, fourcc, fps):
        formats = [one for one in RATES if one[0] == fourcc]
        self.format = min(formats, key=lambda one: np.abs(np.subtract(one[1:], self._asked_size)).sum())
        self._set_fps(fps)

    def _set_fps(self, fps):
        self.fps = min(RATES[self.format], key=lambda rate: abs(rate - fps))

    def isOpened(self):
        return self._is_open

    def set(self, prop, value):
        value = round(value)
        if prop in (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT):
            self._sides[prop] = value
            if len(self._sides) == 2:  # one side alone changes nothing
                self._asked_size, self._sides = [side for _, side in sorted(self._sides.items())], {}
                self._set_format(self.format[0], self.fps)
        elif prop == cv2.CAP_PROP_FOURCC:
            self._set_format(next((fourcc for fourcc, *_ in RATES if _code(fourcc) == value), "YUYV"), self.fps)
        elif prop == cv2.CAP_PROP_FPS:
            self._set_fps(value)
        elif prop == cv2.CAP_PROP_CONVERT_RGB:
            self._converts = bool(value)
        elif prop != cv2.CAP_PROP_EXPOSURE or self.controls[cv2.CAP_PROP_AUTO_EXPOSURE] == 1:
            self.controls[prop] = min(value, MAX_GAIN) if prop == cv2.CAP_PROP_GAIN else value

    def get(self, prop):
        fourcc, width, height = self.format
        values = {cv2.CAP_PROP_FOURCC: _code(fourcc), cv2.CAP_PROP_FPS: self.fps, cv2.CAP_PROP_POS_MSEC: self._stamp_ms}
        values |= {cv2.CAP_PROP_FRAME_WIDTH: width, cv2.CAP_PROP_FRAME_HEIGHT: height}
        return float((values | self.controls).get(prop, -1))

    def read(self):
        if not self.plugged_in:
            return False, None
        time.sleep(0.01)
        self._count += 1
        fault, (fourcc, width, height) = self._faults.get(self._count), self.format
        if fault == "failed":
            return False, None
        self._stamp_ms = (host_now_us() // 1000 - 20) // 7 * 7.0
        image = np.full((height, width, 3), self._count % 256, np.uint8)
        if fourcc != "MJPG":
            return True, image
        jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 100])[1].reshape(1, -1)
        jpeg = jpeg[:, : {"empty": 0, "cut": jpeg.size // 2}.get(fault)]
        if not self._converts:
            return jpeg.size > 0, jpeg
        if (decoded := cv2.imdecode(jpeg, cv2.IMREAD_COLOR)) is not None:  # it raises if there are no bytes
            self._image = decoded
        return True, self._image  # what a broken JPEG lacks is left as it was in the frame before

    def release(self):
        self._is_open = False
