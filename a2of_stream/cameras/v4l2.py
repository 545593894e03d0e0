"""Chooses a V4L2 camera's mode. OpenCV cannot list the modes, and replaces the current one as it opens."""

import errno
import fcntl
import math
import os
from array import array
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

# What OpenCV turns into a picture.
JPEG_FORMATS = ("MJPG", "JPEG")
READABLE_FORMATS = (
    *JPEG_FORMATS,
    *("YUYV", "UYVY", "NV12", "NV21", "YU12", "YV12", "411P"),
    *("BGR3", "RGB3", "XR24", "AR24", "BA81", "GBRG", "GRBG", "S910"),
    *("GREY", "Y10 ", "Y12 ", "Y16 "),
)
FPS_TOLERANCE = 0.02

# From linux/videodev2.h, on a 64-bit host.
VIDIOC_G_FMT = 0xC0D05604
VIDIOC_G_PARM = 0xC0CC5615
VIDIOC_ENUM_FMT = 0xC0405602
VIDIOC_ENUM_FRAMESIZES = 0xC02C564A
VIDIOC_ENUM_FRAMEINTERVALS = 0xC034564B
CAPTURE_TYPES = (1, 9)  # single-planar and multi-planar
DISCRETE = 1


class Mode(NamedTuple):
    fourcc: str
    width: int
    height: int
    fps: float  # 0 if the driver does not tell


def fourcc_name(code: int) -> str:
    return (code % (1 << 32)).to_bytes(4, "little").decode("latin-1")


def choose_mode(path: str, fourcc: str | None, width: int | None, height: int | None, fps: float | None) -> Mode:
    """The mode that has what is given, and is otherwise nearest to the current one. It may raise `OSError`."""
    current, offered = _query(path)
    fitting = [
        mode
        for mode in (current, *offered)
        if mode.fourcc in READABLE_FORMATS
        and fourcc in (None, mode.fourcc)
        and width in (None, mode.width)
        and height in (None, mode.height)
        and (fps is None or math.isclose(fps, mode.fps, rel_tol=FPS_TOLERANCE))
    ]
    if fitting:
        return min(fitting, key=lambda mode: _distance(mode, current))
    # A driver may take modes that it does not list.
    scale = width / current.width if width else (height or current.height) / current.height
    width = width or round(scale * current.width)
    height = height or round(scale * current.height)
    return Mode(fourcc or current.fourcc, width, height, fps or current.fps)


def _distance(mode: Mode, current: Mode) -> tuple[float, ...]:
    """In order of importance."""
    return (
        round(abs(mode.width / mode.height - current.width / current.height), 1),
        abs(mode.width * mode.height - current.width * current.height),
        abs(mode.fps - current.fps),
        mode.fourcc != current.fourcc,
    )


def _query(path: str) -> tuple[Mode, list[Mode]]:
    """The current mode, and those that the driver lists."""
    handle = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    try:
        for buffer_type in CAPTURE_TYPES:
            if current := _current_mode(handle, buffer_type):
                return current, list(_listed_modes(handle, buffer_type))
    finally:
        os.close(handle)
    raise OSError(errno.ENOTTY, "it does not capture video")


def _current_mode(handle: int, buffer_type: int) -> Mode | None:
    picture = _ioctl(handle, VIDIOC_G_FMT, buffer_type)
    if picture is None or 0 in picture[2:4]:
        return None
    width, height, code = picture[2:5]
    streaming = _ioctl(handle, VIDIOC_G_PARM, buffer_type)
    return Mode(fourcc_name(code), width, height, _fps(*streaming[3:5]) if streaming else 0)


def _listed_modes(handle: int, buffer_type: int) -> Iterator[Mode]:
    for description in _enumerate(handle, VIDIOC_ENUM_FMT, buffer_type):
        code = description[11]
        for size in _enumerate(handle, VIDIOC_ENUM_FRAMESIZES, code):
            size_type, width, height = size[2:5]
            for period in _enumerate(handle, VIDIOC_ENUM_FRAMEINTERVALS, code, width, height):
                period_type, numerator, denominator = period[4:7]
                if size_type == period_type == DISCRETE:
                    yield Mode(fourcc_name(code), width, height, _fps(numerator, denominator))


def _fps(period_numerator: int, period_denominator: int) -> float:
    return period_denominator / period_numerator if period_numerator else 0


def _enumerate(handle: int, request: int, *fields: int) -> Iterator[list[int]]:
    for index in count():
        if (answer := _ioctl(handle, request, index, *fields)) is None:
            return
        yield answer


def _ioctl(handle: int, request: int, *fields: int) -> list[int] | None:
    """The request's struct as 32-bit words, of which `fields` are the first. None if the driver has no answer."""
    size_bytes = request >> 16 & 0x3FFF
    words = array("I", fields)
    words.frombytes(bytes(size_bytes - 4 * len(fields)))
    try:
        fcntl.ioctl(handle, request, words)
    except OSError:
        return None
    return words.tolist()
