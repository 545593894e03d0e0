"""The ROS messages of a camera, read as arrays: a general deserialiser makes an object per event."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.geometry.camera_info import CameraInfo
from a2of_stream.packets import ImuBatch, make_imu
from a2of_stream.recordings.contents import Array, Columns, Edges, checked_size, unwrap
from a2of_stream.recordings.formats.images import convert_colour, decode_image, demosaic

_ROS1_EVENT = np.dtype([("x", "<u2"), ("y", "<u2"), ("s", "<u4"), ("ns", "<u4"), ("p", "u1")])
CDR_EVENT = np.dtype(
    {
        "names": ["x", "y", "s", "ns", "p"],
        "formats": ["<u2", "<u2", "<u4", "<u4", "u1"],
        "offsets": [0, 2, 6, 10, 14],
        "itemsize": 16,
    }
)
_CHANNELS = {"mono": 1, "rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4}
_YUV = {"yuv422": "UYVY", "uyvy": "UYVY", "yuv422_yuy2": "YUY2", "yuyv": "YUY2"}

PREAMBLE_BYTES = 4  # CDR's encapsulation header, or ROS 1's sequence number
COORDINATE_MASK = 0x7FFF
LIBCAER_X_SHIFT = 17
LIBCAER_Y_SHIFT = 2
LIBCAER_POLARITY_BIT = 1 << 1
LIBCAER_TIME_BITS = 31
MONO_X_MASK = 0xFFFF
MONO_Y_SHIFT = 16
MONO_POLARITY_BIT = 1 << 31


def _rounded_us(t_ns: Any) -> Any:
    return (t_ns + 500) // 1000


class Message:
    """The fields of one message, taken in turn. It begins after the header."""

    def __init__(self, data: bytes, cdr: bool) -> None:
        if cdr and data[:2] != b"\0\1":
            raise ValueError("a message is not in little-endian CDR")
        self.data, self.cdr = data, cdr
        self.offset = PREAMBLE_BYTES
        seconds, nanoseconds = self.take("I"), self.take("I")
        self.stamp_us = seconds * 10**6 + _rounded_us(nanoseconds)
        self.text()  # the frame_id

    def take(self, code: str) -> int:
        return self.numbers(code, 1)[0]

    def numbers(self, code: str, count: int) -> tuple[Any, ...]:
        size = struct.calcsize(code)
        if self.cdr and count:  # which aligns each number to its size
            self.offset += -(self.offset - PREAMBLE_BYTES) % size
        values = struct.unpack_from(f"<{count}{code}", self.data, self.offset)
        self.offset += count * size
        return values

    def size(self) -> tuple[int, int]:
        """(H, W)"""
        return self.take("I"), self.take("I")

    def blob(self) -> Array:
        length = self.take("I")
        blob = np.frombuffer(self.data, np.uint8, length, self.offset)
        self.offset += length
        return blob

    def text(self) -> str:
        return self.blob()[:100].tobytes().rstrip(b"\0").decode(errors="replace")


def event_array(message: Message) -> Columns:
    """dvs_msgs/EventArray, after its height and width."""
    count = message.take("I")
    if not message.cdr or not count:
        events = np.frombuffer(message.data, _ROS1_EVENT, count, message.offset)
    else:  # alignment makes every event 16 bytes long and moves its address, except for the first
        body = message.data[message.offset :]
        events = np.frombuffer(b"".join([body[:4], b"\0\0", body[4:], b"\0"]), CDR_EVENT, count)
    t_us = events["s"].astype(np.int64) * 10**6 + _rounded_us(events["ns"])
    return Columns(t_us, events["x"], events["y"], events["p"] != 0)


def packet_header(message: Message) -> tuple[int, str]:
    """An EventPacket's time base in nanoseconds, and its encoding."""
    message.take("Q")  # the sequence number
    base_ns = message.take("Q")
    encoding = message.text()
    message.take("B")  # is_bigendian
    return base_ns, encoding


class PacketDecoder:
    """event_camera_msgs/EventPacket, after its height and width."""

    def __init__(self, path: Path) -> None:
        from a2of_stream.recordings.formats import evt

        self.path = path
        self.evt3 = evt.Decoder(evt.evt3)
        self.libcaer_cmp = evt.Decoder(evt.libcaer_cmp)

    def __call__(self, message: Message) -> Iterator[Columns | Edges]:
        base_ns, encoding = packet_header(message)
        payload = message.blob()
        if encoding == "evt3":
            yield from self.evt3.decode(payload.view("<u2"))
        elif encoding == "libcaer_cmp":
            self.libcaer_cmp.reset_time()
            for columns in self.libcaer_cmp.decode(payload.view("<u2")):
                assert isinstance(columns, Columns)
                yield columns._replace(t=columns.t + _rounded_us(base_ns))
        elif encoding == "libcaer":
            yield _libcaer_events(payload, base_ns)
        elif encoding == "mono":
            yield _mono_events(payload, base_ns)
        else:
            raise InputError(f"{self.path} has events in {encoding!r}; evt3, libcaer, libcaer_cmp and mono can be read")


def _libcaer_events(payload: Array, base_ns: int) -> Columns:
    address, stored_us = payload.view("<u4").reshape(-1, 2).T
    t_us = unwrap(stored_us, None, LIBCAER_TIME_BITS) + _rounded_us(base_ns)
    x = address >> LIBCAER_X_SHIFT
    y = (address >> LIBCAER_Y_SHIFT) & COORDINATE_MASK
    return Columns(t_us, x, y, (address & LIBCAER_POLARITY_BIT) != 0)


def _mono_events(payload: Array, base_ns: int) -> Columns:
    elapsed_ns, address = payload.view("<u4").reshape(-1, 2).T
    base_us, remainder_ns = divmod(base_ns, 1000)
    t_us = base_us + _rounded_us(elapsed_ns.astype(np.int64) + remainder_ns)
    x = address & MONO_X_MASK
    y = (address >> MONO_Y_SHIFT) & COORDINATE_MASK
    return Columns(t_us, x, y, (address & MONO_POLARITY_BIT) != 0)


def imu(message: Message, latency_us: int) -> ImuBatch:
    """sensor_msgs/Imu: an orientation, the angular velocity and the acceleration, each followed by its covariance."""
    numbers = message.numbers("d", 4 + 9 + 3 + 9 + 3)
    return ImuBatch(make_imu(message.stamp_us - latency_us, numbers[25:], numbers[13:16]))


def camera_info(message: Message) -> CameraInfo | None:
    """sensor_msgs/CameraInfo. A camera that was never calibrated sends zeros."""
    height, width = message.size()
    values: dict[str, Any] = {"height": height, "width": width, "distortion_model": message.text()}
    for name, count in ("d", message.take("I")), ("k", 9), ("r", 9), ("p", 12):
        values[name] = message.numbers("d", count)
    binning = message.numbers("I", 2)
    left, top, roi_height, roi_width = message.numbers("I", 4)
    return CameraInfo.from_dict(values).binned(binning, (left, top, roi_width, roi_height)) if values["k"][0] else None


def int32(data: bytes) -> int:
    """std_msgs/Int32, which has no header."""
    return struct.unpack("<i", data[-4:])[0]


def compressed_image(message: Message, path: Path) -> Array:
    encoding = message.text().partition(";")[0]
    image = decode_image(message.blob().tobytes(), path)
    return _demosaic(image, encoding) if encoding.startswith("bayer_") and image.ndim == 2 else image


def raw_image(message: Message, path: Path) -> Array:
    height, width = checked_size(*message.size(), path)
    encoding = message.text().lower()
    byte_order = ">" if message.take("B") else "<"
    row_bytes = message.take("I")
    if named := re.fullmatch(r"(mono|rgba?|bgra?|bayer_(?:rggb|bggr|gbrg|grbg))(8|16)", encoding):
        channels, bits = _CHANNELS.get(named[1], 1), int(named[2])
    elif named := re.fullmatch(r"(8|16)uc([134])", encoding):
        channels, bits = int(named[2]), int(named[1])
    elif encoding in _YUV:
        channels, bits = 2, 8
    else:
        raise InputError(f"{path} has images in {encoding!r}; grey, RGB, BGR, Bayer and YUV 4:2:2 can be read")
    rows = message.blob().reshape(height, row_bytes)[:, : width * channels * bits // 8]
    image = rows.view(f"{byte_order}u{bits // 8}").reshape(height, width, channels).astype(f"u{bits // 8}")
    if encoding in _YUV:
        return convert_colour(image, f"YUV2RGB_{_YUV[encoding]}")
    if encoding.startswith("bayer_"):
        return _demosaic(image, encoding)
    return image[..., 2::-1] if channels > 1 and not encoding.startswith("rgb") else image


def _demosaic(image: Array, encoding: str) -> Array:
    return demosaic(image, encoding.removeprefix("bayer_")[:4])
