"""The ROS messages that hold frames and events, read as arrays: a general deserialiser makes an object per event."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.sources.recordings.contents import Array, Columns, Edges, checked_size, unwrap
from a2of_stream.sources.recordings.images import decode_image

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


class Message:
    """The fields of one message, taken in turn. It begins after the header."""

    def __init__(self, data: bytes, cdr: bool) -> None:
        if cdr and data[:2] != b"\0\1":
            raise ValueError("a message is not in little-endian CDR")
        self.data, self.cdr, self.at = data, cdr, 4  # past CDR's preamble, or ROS 1's sequence number
        self.stamp_us = self.take("I") * 10**6 + (self.take("I") + 500) // 1000
        self.text()

    def take(self, code: str) -> int:
        size = struct.calcsize(code)
        self.at += -(self.at - 4) % size * self.cdr + size
        return struct.unpack_from(f"<{code}", self.data, self.at - size)[0]

    def blob(self) -> Array:
        length = self.take("I")
        self.at += length
        return np.frombuffer(self.data, np.uint8, length, self.at - length)

    def text(self) -> str:
        return self.blob()[:100].tobytes().rstrip(b"\0").decode(errors="replace")


def event_array(message: Message) -> Columns:
    """dvs_msgs/EventArray, after its height and width."""
    count = message.take("I")
    if not message.cdr or not count:
        events = np.frombuffer(message.data, _ROS1_EVENT, count, message.at)
    else:  # alignment makes every event 16 bytes long and moves its address, except for the first
        body = message.data[message.at :]
        events = np.frombuffer(b"".join([body[:4], b"\0\0", body[4:], b"\0"]), CDR_EVENT, count)
    t_us = events["s"].astype(np.int64) * 10**6 + (events["ns"] + 500) // 1000
    return Columns(t_us, events["x"], events["y"], events["p"] != 0)


class PacketDecoder:
    """event_camera_msgs/EventPacket, after its height and width."""

    def __init__(self, path: Path) -> None:
        from a2of_stream.sources.recordings import evt

        self.path, self.evt3, self.compressed = path, evt.Decoder(evt.evt3), evt.Decoder(evt.libcaer_cmp)

    def __call__(self, message: Message) -> Iterator[Columns | Edges]:
        _sequence, base_ns, encoding = message.take("Q"), message.take("Q"), message.text()
        _big_endian, payload = message.take("B"), message.blob()
        base_us = (base_ns + 500) // 1000
        if encoding == "evt3":
            yield from self.evt3.decode(payload.view("<u2"))
        elif encoding == "libcaer_cmp":
            self.compressed.state[:2] = 0
            for columns in self.compressed.decode(payload.view("<u2")):
                assert isinstance(columns, Columns)
                yield columns._replace(t=columns.t + base_us)
        elif encoding == "libcaer":
            address, t_us = payload.view("<u4").reshape(-1, 2).T
            yield Columns(unwrap(t_us, None, 31) + base_us, address >> 17, address >> 2 & 0x7FFF, address & 2 != 0)
        elif encoding == "mono":
            t_ns, address = payload.view("<u4").reshape(-1, 2).T
            t_us = (t_ns.astype(np.int64) + base_ns % 1000 + 500) // 1000 + base_ns // 1000
            yield Columns(t_us, address & 0xFFFF, address >> 16 & 0x7FFF, address >> 31 != 0)
        else:
            raise InputError(f"{self.path} has events in {encoding!r}; evt3, libcaer, libcaer_cmp and mono can be read")


def compressed_image(message: Message, path: Path) -> Array:
    encoding = message.text().partition(";")[0]
    image = decode_image(message.blob().tobytes(), path)
    return _demosaic(image, encoding) if encoding.startswith("bayer_") and image.ndim == 2 else image


def raw_image(message: Message, path: Path) -> Array:
    height, width = checked_size(message.take("I"), message.take("I"), path)
    encoding, order, step = message.text().lower(), ">" if message.take("B") else "<", message.take("I")
    if named := re.fullmatch(r"(mono|rgba?|bgra?|bayer_(?:rggb|bggr|gbrg|grbg))(8|16)", encoding):
        channels, bits = _CHANNELS.get(named[1], 1), int(named[2])
    elif named := re.fullmatch(r"(8|16)uc([134])", encoding):
        channels, bits = int(named[2]), int(named[1])
    elif encoding in _YUV:
        channels, bits = 2, 8
    else:
        raise InputError(f"{path} has images in {encoding!r}; grey, RGB, BGR, Bayer and YUV 4:2:2 can be read")
    rows = message.blob().reshape(height, step)[:, : width * channels * bits // 8]
    image = rows.view(f"{order}u{bits // 8}").reshape(height, width, channels).astype(f"u{bits // 8}")
    if encoding in _YUV:
        return _convert(image, f"YUV2RGB_{_YUV[encoding]}")
    if encoding.startswith("bayer_"):
        return _demosaic(image, encoding)
    return image[..., 2::-1] if channels > 1 and not encoding.startswith("rgb") else image


def _demosaic(image: Array, encoding: str) -> Array:
    return _convert(image, f"Bayer{encoding[6:10].upper()}2RGB")


def _convert(image: Array, conversion: str) -> Array:
    import cv2

    try:
        return cv2.cvtColor(image, getattr(cv2, f"COLOR_{conversion}"))
    except (cv2.error, AttributeError) as error:
        raise ValueError(f"an image does not fit its encoding, {conversion}") from error
