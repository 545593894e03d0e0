"""A frame camera through OpenCV: a V4L2 device, a stream's URL, or a video file at its own pace."""

import os
import queue
import re
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
from pydantic import Field, TypeAdapter, ValidationInfo, field_validator

from a2of_stream.cameras import v4l2
from a2of_stream.cameras.devices import FrameCameraSettings, Watchdog, confirm, not_found
from a2of_stream.cameras.source import Source
from a2of_stream.common.redaction import redact
from a2of_stream.common.settings import SettingsPath
from a2of_stream.errors import DeviceError, InputError
from a2of_stream.packets import MAX_SIDE_PX, FrameFormat, Image, Packet, UntimedFrame, host_now_us

V4L2_DEVICES = Path("/sys/class/video4linux")
V4L2_MANUAL_EXPOSURE, V4L2_EXPOSURE_UNIT_US = 1, 100
LOG_LEVEL_SILENT = 0
NETWORK_TIMEOUT_MS = 5000
WAIT_S = 0.05
MAX_BAD_READS = 30  # in a row; a source that has gone fails them all at once
MAX_RETRY_S = 3  # one that has stalled takes seconds to fail each
CAUGHT_UP_WAITS = 4  # frames that had to be waited for; one alone may be a busy machine
ADVICE = "Check its cable and set `camera.device`; `a2of-stream doctor` lists the cameras."
_DEVICE_KEYS = ("width", "height", "fps", "exposure_us", "gain", "fourcc")


class OpenCVSettings(FrameCameraSettings):
    kind: Literal["opencv"] = "opencv"
    device: str = Field(default="/dev/video0", repr=False)  # or its number, a URL with any password, or a video file
    fourcc: str | None = None  # MJPG often gives more frames a second over USB

    @field_validator("device", mode="before")
    @classmethod
    def _number_url_or_path(cls, device: Any, info: ValidationInfo) -> str:
        if not isinstance(device, str | int) or not (device := str(device).strip()):
            raise ValueError("must be a camera's number or path, a URL or a video file")
        if device.isdecimal():
            return f"/dev/video{int(device)}"
        # A URL with a slip in it must not be taken for a path, which would be shown with its password.
        if re.match(r"\w{3,}:", device) and not re.match(r"\w+://", device):
            raise ValueError("a URL is written like rtsp://USER:PASSWORD@HOST/PATH")
        return (
            device if "://" in device else str(TypeAdapter(SettingsPath).validate_python(device, context=info.context))
        )

    @field_validator("fourcc")
    @classmethod
    def _readable(cls, fourcc: str | None) -> str | None:
        if fourcc not in (None, *v4l2.READABLE_FORMATS):
            raise ValueError(f"OpenCV cannot read {fourcc} from a camera; most offer MJPG or YUYV")
        return fourcc

    def open(self) -> Source:
        return OpenCVCamera(self)


def discover() -> list[str]:
    """Each camera's first node; the others carry metadata."""
    nodes = [index.parent for index in sorted(V4L2_DEVICES.glob("video*/index")) if index.read_text().strip() == "0"]
    return [f"/dev/{node.name} {(node / 'name').read_text().strip()}" for node in nodes]


class OpenCVCamera(Source):
    """A thread reads it from the moment that it opens, since a read can block, and unread frames grow old."""

    frame_format: FrameFormat

    def __init__(self, settings: OpenCVSettings) -> None:
        self._settings, self.name = settings, redact(settings.device)
        self._is_v4l2 = settings.device.startswith("/dev/")
        self._is_file = not self._is_v4l2 and "://" not in settings.device
        self._gives_jpeg = False
        self._exposure_us: int | None = None
        opening_s = time.monotonic()
        self._capture = self._open_device() if self._is_v4l2 else self._open_stream()
        self._first = self._image()
        if self._first is None:
            self._capture.release()
            raise InputError(f"{self.name} opened, but gave no frame")
        self.frame_format = FrameFormat.of(self._first)
        if max(self.frame_format[:2]) > MAX_SIDE_PX:
            raise InputError(f"{self.name} gives {self.frame_format} frames, and the limit is {MAX_SIDE_PX} a side")
        fps = self._capture.get(cv2.CAP_PROP_FPS)
        self._interval_s = 1 / fps if fps > 0 else 0
        if not (self._is_v4l2 or self._is_file):
            self._skip_backlog(time.monotonic() - opening_s)
        self._frames: queue.Queue[UntimedFrame | Exception] = queue.Queue()
        self._started, self._closed = threading.Event(), threading.Event()
        self._reader = threading.Thread(target=self._read_file if self._is_file else self._read_live, daemon=True)
        self._reader.start()

    def _open_device(self) -> cv2.VideoCapture:
        settings = self._settings
        try:
            mode = v4l2.choose_mode(settings.device, settings.fourcc, settings.width, settings.height, settings.fps)
        except FileNotFoundError:
            raise not_found(f"camera at {self.name}", None, [], ADVICE) from None
        except OSError as error:
            advice = "Join the group `video`." if isinstance(error, PermissionError) else ADVICE
            raise InputError(f"cannot open {self.name}: {error.strerror}\n{advice}") from error
        _silence_opencv()
        capture = cv2.VideoCapture(settings.device, cv2.CAP_V4L2)
        if not capture.isOpened():
            raise InputError(f"cannot open {self.name}\nClose any other program that uses it.")
        self._set_mode(capture, mode)
        self._set_controls(capture)
        return capture

    def _set_mode(self, capture: cv2.VideoCapture, mode: v4l2.Mode) -> None:
        """In this order, since each limits the next. OpenCV acts on the size only once it has both sides."""
        if mode.fourcc in v4l2.READABLE_FORMATS:
            capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*mode.fourcc))
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, mode.width)
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, mode.height)
        if mode.fps:
            capture.set(cv2.CAP_PROP_FPS, mode.fps)
        actual = v4l2.Mode(
            v4l2.fourcc_name(int(capture.get(cv2.CAP_PROP_FOURCC))),
            int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)),
            int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT)),
            capture.get(cv2.CAP_PROP_FPS),
        )
        for key, value in actual._asdict().items():
            if (asked := getattr(self._settings, key)) is not None:
                confirm(key, asked, value, v4l2.FPS_TOLERANCE if key == "fps" else 0)
        # Left to decode a broken JPEG itself, OpenCV fills it up with the frame before and calls it good.
        self._gives_jpeg = actual.fourcc in v4l2.JPEG_FORMATS
        if self._gives_jpeg:
            capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)

    def _set_controls(self, capture: cv2.VideoCapture) -> None:
        if self._settings.exposure_us:
            capture.set(cv2.CAP_PROP_AUTO_EXPOSURE, V4L2_MANUAL_EXPOSURE)
            confirm("manual exposure", V4L2_MANUAL_EXPOSURE, capture.get(cv2.CAP_PROP_AUTO_EXPOSURE))
            steps = max(round(self._settings.exposure_us / V4L2_EXPOSURE_UNIT_US), 1)
            capture.set(cv2.CAP_PROP_EXPOSURE, steps)
            self._exposure_us = round(capture.get(cv2.CAP_PROP_EXPOSURE)) * V4L2_EXPOSURE_UNIT_US
            confirm("exposure_us", steps * V4L2_EXPOSURE_UNIT_US, self._exposure_us, 0.02)
        if self._settings.gain is not None:
            capture.set(cv2.CAP_PROP_GAIN, self._settings.gain)
            confirm("gain", self._settings.gain, capture.get(cv2.CAP_PROP_GAIN))

    def _open_stream(self) -> cv2.VideoCapture:
        if key := next((key for key in _DEVICE_KEYS if getattr(self._settings, key) is not None), None):
            raise InputError(f"{key} cannot be set on {self.name}, which is a file or a stream")
        if self._is_file and not Path(self._settings.device).is_file():
            raise InputError(f"there is no file {self.name}")
        _silence_opencv()
        timeouts = [
            cv2.CAP_PROP_OPEN_TIMEOUT_MSEC,
            NETWORK_TIMEOUT_MS,
            cv2.CAP_PROP_READ_TIMEOUT_MSEC,
            NETWORK_TIMEOUT_MS,
        ]
        # Each further decoding thread would hold a frame back.
        capture = cv2.VideoCapture(self._settings.device, cv2.CAP_FFMPEG, [*timeouts, cv2.CAP_PROP_N_THREADS, 1])
        if not capture.isOpened():
            advice = "It is not a video that FFmpeg reads." if self._is_file else "Check the address and the password."
            raise InputError(f"cannot open {self.name}\n{advice}")
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # OpenCV 4.11 has it off
        return capture

    def _image(self) -> Image | None:
        """The next good frame, or None if the source has ended."""
        conversion = cv2.COLOR_BGR2RGB if self._settings.colour else cv2.COLOR_BGR2GRAY
        deadline_s = time.monotonic() + MAX_RETRY_S
        for _ in range(MAX_BAD_READS):
            if (bgr := self._read_bgr()) is not None:
                return np.asarray(cv2.cvtColor(bgr, conversion), np.uint8)
            if time.monotonic() > deadline_s:
                break
        return None

    def _read_bgr(self) -> cv2.typing.MatLike | None:
        with suppress(cv2.error):
            ok, data = self._capture.read()
            if ok:
                return cv2.imdecode(data, cv2.IMREAD_COLOR) if self._gives_jpeg else data
        return None

    def _skip_backlog(self, opening_s: float) -> None:
        """FFmpeg keeps the frames that came while it probed the stream. Their arrival would not tell their time."""
        waits = 0
        for _ in range(int(opening_s / self._interval_s) if self._interval_s else 0):
            asked_s = time.monotonic()
            if waits == CAUGHT_UP_WAITS or not self._capture.grab():
                return
            waits += time.monotonic() - asked_s > self._interval_s / 2

    def _read_live(self) -> None:
        while not self._closed.is_set() and (image := self._image()) is not None:
            host_us = host_now_us()
            # The driver's stamp is free of our own jitter. It is on the host's clock unless it is far from it.
            stamp_us = round(self._capture.get(cv2.CAP_PROP_POS_MSEC) * 1000) if self._is_v4l2 else 0
            host_us = stamp_us if 0 <= host_us - stamp_us < 1_000_000 else host_us
            if self._started.is_set():
                self._frames.put(UntimedFrame(image, host_us, exposure_us=self._exposure_us))
        self._frames.put(DeviceError(f"{self.name} {'was unplugged' if self._is_v4l2 else 'has ended its stream'}"))

    def _read_file(self) -> None:
        self._started.wait()
        image, origin_us = self._first, host_now_us() - self._capture.get(cv2.CAP_PROP_POS_MSEC) * 1000
        while image is not None:
            due_us = round(origin_us + self._capture.get(cv2.CAP_PROP_POS_MSEC) * 1000)
            if self._closed.wait(max(due_us - host_now_us(), 0) / 1e6):
                return
            self._frames.put(UntimedFrame(image, due_us))
            image = self._image()
        self._frames.put(EOFError())

    def start(self) -> None:
        self._watchdog = Watchdog(self.name, self._interval_s)
        self._started.set()

    def read(self) -> list[Packet]:
        try:
            frame = self._frames.get(timeout=WAIT_S)
        except queue.Empty:
            self._watchdog.check(self._is_file and self._reader.is_alive())
            return []
        if isinstance(frame, Exception):
            raise frame
        if frame.image.shape != self.frame_format.shape:
            raise DeviceError(f"the frames of {self.name} have changed to {FrameFormat.of(frame.image)}")
        self._watchdog.check(True)
        return [frame]

    def close(self) -> None:
        self._closed.set()
        self._started.set()
        self._reader.join(0.3)
        if not self._reader.is_alive():  # a capture must not be released under a read
            self._capture.release()


def _silence_opencv() -> None:
    """OpenCV and FFmpeg print whole URLs, with their passwords."""
    os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"
    logging: Any = getattr(cv2.utils, "logging", cv2)  # OpenCV 4.11 has the function at its top level
    logging.setLogLevel(LOG_LEVEL_SILENT)
