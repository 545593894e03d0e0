"""The wire format, version 1: topic, msgpack header, payload. docs/protocol.md describes it for other languages."""

import io
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgpack
import numpy as np

from a2of_stream.geometry.camera_info import CameraInfo
from a2of_stream.packets import MAX_SIDE_PX, Flow, Image


class Series(NamedTuple):
    """Frames that have their own `seq`: their two topics, and the status key with the next `seq`."""

    raw: bytes
    jpeg: bytes
    next_seq_key: str


VERSION = 1
FRAMES = Series(b"frame/raw", b"frame/jpeg", "next_seq")
PREDICTED = Series(b"predicted/raw", b"predicted/jpeg", "next_predicted_seq")
CAMERA = Series(b"camera/raw", b"camera/jpeg", "next_camera_seq")
SERIES = FRAMES, PREDICTED, CAMERA
FLOW, CONFIDENCE, STATUS, EVENTS, IMU = b"flow", b"confidence", b"status", b"events", b"imu"
TOPICS = FLOW, CONFIDENCE, STATUS, EVENTS, IMU, *(topic for series in SERIES for topic in (series.raw, series.jpeg))
FLOW_CHANNELS = ["x_to_first", "y_to_first", "x_to_second", "y_to_second"]
MAX_HEADER_BYTES = 1 << 16
MAX_PAYLOAD_BYTES = 1 << 28

Header = dict[str, Any]
_FRAME_FIELDS: dict[str, Any] = {
    "version": int,
    "stream": str,
    "seq": int,
    "t_us": int,
    "unix_us": int,
    "sent_unix_us": int,
    "interpolated": bool,
    "width": int,
    "height": int,
    "encoding": str,
    "degraded": str | None,
    "exposure_us": int | None,
    "method": str,
    "predicted_from_us": int | None,
}
_PIXEL_SHAPES = {"mono8": (), "rgb8": (3,)}


class MalformedMessage(ValueError):
    pass


class OtherVersion(MalformedMessage):
    pass


@dataclass(slots=True, eq=False)
class ReceivedFrame:
    """A frame as it came off the wire. Its memory is its own, so it can be kept."""

    version: int
    stream: str
    seq: int
    t_us: int
    unix_us: int
    sent_unix_us: int
    interpolated: bool
    width: int
    height: int
    encoding: str
    degraded: str | None
    exposure_us: int | None
    method: str
    predicted_from_us: int | None
    payload: memoryview = field(repr=False)
    flow: Flow | None = field(default=None, repr=False)
    camera_info: CameraInfo | None = field(default=None, repr=False)  # from the status
    confidence: Image | None = field(default=None, repr=False)
    _image: Image | None = field(default=None, repr=False)

    @property
    def predicted(self) -> bool:
        return self.predicted_from_us is not None

    @property
    def image(self) -> Image:
        """(H, W) grey or (H, W, 3) RGB. A JPEG is decoded on first use."""
        if self._image is None:
            if self.encoding == "jpeg":
                self._image = decode_jpeg(self.payload)
            else:
                shape = (self.height, self.width, *_PIXEL_SHAPES[self.encoding])
                self._image = np.frombuffer(self.payload, np.uint8).reshape(shape)
        return self._image

    def __reduce__(self) -> tuple[Any, ...]:
        """A memoryview cannot go through a multiprocessing queue."""
        header = (getattr(self, name) for name in _FRAME_FIELDS)
        return ReceivedFrame, (*header, bytearray(self.payload), self.flow, self.camera_info, self.confidence)


def pack_header(header: Header) -> bytes:
    return msgpack.packb(header, default=lambda number: number.item())  # NumPy scalars


def unpack_header(packed: memoryview | bytes) -> Header:
    if len(packed) > MAX_HEADER_BYTES:
        raise MalformedMessage("the header is too large")
    try:
        header = msgpack.unpackb(packed)
    except (ValueError, TypeError, OverflowError) as error:
        raise MalformedMessage("the header is not msgpack") from error
    if not isinstance(header, dict) or not isinstance(header.get("version"), int):
        raise MalformedMessage("the header has no version")
    if header["version"] != VERSION:
        raise OtherVersion(f"it has version {header['version']} of the protocol, and this release reads {VERSION}")
    if not isinstance(header.get("stream"), str):
        raise MalformedMessage("the header names no stream")
    return header


def read_frame(header: Header, payload: memoryview) -> ReceivedFrame:
    frame = ReceivedFrame(**_checked_fields(header), payload=payload)
    if frame.encoding == "jpeg":
        fits = _jpeg_size(payload) == (frame.height, frame.width)
    elif frame.encoding in _PIXEL_SHAPES:
        fits = len(payload) == frame.height * frame.width * (3 if frame.encoding == "rgb8" else 1)
    else:
        raise MalformedMessage("the encoding is unknown")
    if not fits:
        raise MalformedMessage("the payload is not of the size in the header")
    return frame


def read_flow(header: Header, payload: memoryview) -> Flow:
    return _read_map(header, payload, np.dtype("<f2"), (len(FLOW_CHANNELS),))


def read_confidence(header: Header, payload: memoryview) -> Image:
    return _read_map(header, payload, np.dtype(np.uint8), ())


def read_camera_info(status: Header) -> CameraInfo | None:
    if status.get("camera_info") is None:
        return None
    try:
        return CameraInfo.from_dict(dict(status["camera_info"]))
    except (ValueError, TypeError) as error:
        raise MalformedMessage(f"the status's camera_info is malformed: {error}") from error


def encode_jpeg(image: Image, quality: int) -> np.ndarray:
    import cv2

    pixels = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]


def decode_jpeg(payload: memoryview | bytes) -> Image:
    import cv2

    pixels: Any = cv2.imdecode(np.frombuffer(payload, np.uint8), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise MalformedMessage("the JPEG is damaged")
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, pixels)


def _read_map(header: Header, payload: memoryview, dtype: np.dtype, pixel_shape: tuple[int, ...]) -> np.ndarray:
    fields = _checked_fields(header)
    shape = (fields["height"], fields["width"], *pixel_shape)
    if len(payload) != dtype.itemsize * math.prod(shape):
        raise MalformedMessage("the payload is not of the size in the header")
    return np.frombuffer(payload, dtype).reshape(shape)


def _checked_fields(header: Header) -> Header:
    if "method" not in header:  # from an earlier release, which made every new frame with the network
        header = header | {"method": "network" if header.get("interpolated") else "captured"}
    for name, kind in _FRAME_FIELDS.items():
        if not isinstance(header.get(name), kind):
            raise MalformedMessage(f"the header's {name} is missing or of the wrong type")
    if not (0 < header["width"] <= MAX_SIDE_PX and 0 < header["height"] <= MAX_SIDE_PX):
        raise MalformedMessage(f"the size is not between 1 and {MAX_SIDE_PX} pixels a side")
    return {name: header.get(name) for name in _FRAME_FIELDS}


def _jpeg_size(jpeg: memoryview) -> tuple[int, int] | None:
    """(H, W) without decoding: a few bytes can make a decoder allocate gigabytes."""
    from PIL.JpegImagePlugin import JpegImageFile

    try:
        header = JpegImageFile(io.BytesIO(jpeg[:MAX_HEADER_BYTES]))
    except (OSError, SyntaxError, ValueError):
        return None
    return None if header.info.get("progressive") else (header.height, header.width)  # its scans have no limit
