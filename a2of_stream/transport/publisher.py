"""Sends each topic to whoever subscribes. It takes nothing from them but their subscriptions."""

import os
import secrets
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from typing_extensions import Self

from a2of_stream.common.interrupts import uninterrupted
from a2of_stream.common.settings import Settings, SettingsPath
from a2of_stream.common.worker import Worker
from a2of_stream.errors import InputError
from a2of_stream.packets import EventSlice, Frame, ImuSamples, Sink, Status
from a2of_stream.transport import protocol
from a2of_stream.transport.channel import Channel
from a2of_stream.transport.endpoints import DEFAULT_ENDPOINT, check_endpoint, is_local
from a2of_stream.transport.protocol import EVENTS, FLOW, IMU, JPEG, RAW, STATUS, Header
from a2of_stream.transport.sensor_sender import SensorSender

JPEG_THREADS = min(max((os.cpu_count() or 1) // 2, 1), 8)  # the other cores are the pipeline's
_FINAL_REPEATS = 3
_SPARE_MESSAGES = 8  # for status, events and IMU, and so that a small burst is not lost to a moment's delay
_TOPICS_SETTLE_S = 0.25
_GREETING_GAP_S = 0.05  # so that a client that keeps subscribing cannot fill the others' queues


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


class PublisherSettings(Settings):
    endpoint: Annotated[str, AfterValidator(check_endpoint)] = DEFAULT_ENDPOINT
    secret_key: SettingsPath | None = None
    allowed_clients: Annotated[list[SettingsPath], BeforeValidator(_as_list)] = Field(default_factory=list)
    jpeg_quality: int = Field(default=85, ge=1, le=100)

    @model_validator(mode="after")
    def _keys_come_together(self) -> Self:
        if (self.secret_key is None) == bool(self.allowed_clients):
            raise ValueError("secret_key and allowed_clients go together: give both or neither")
        return self


class Publisher(Sink):
    """Live, a subscriber that falls two pairs behind loses frames. With `lossless` the publisher waits for it."""

    def __init__(
        self, settings: PublisherSettings, *, insecure: bool = False, lossless: bool = False, burst: int = 8
    ) -> None:
        if not (is_local(settings.endpoint) or settings.secret_key or insecure):
            raise InputError(
                f"{settings.endpoint} would show the camera to the whole network. Set output.secret_key and "
                "output.allowed_clients (see `a2of-stream keys --help`), or else `insecure: true`"
            )
        self.stream = secrets.token_hex(8)
        self.jpeg_dropped = 0
        self._jpeg_quality = settings.jpeg_quality
        self._lossless = lossless
        self._burst = burst
        self._seq = 0
        self._status: dict[str, Any] = {}
        self._ended = False
        self._greeted, self._greeted_s = 0, 0.0
        mark = 4 * burst + _SPARE_MESSAGES  # sure to hold two pairs, as libzmq frees room half a mark at a time
        self._channel = Channel(settings.endpoint, mark, lossless, settings.secret_key, settings.allowed_clients)
        self.endpoint = self._channel.endpoint
        self._encoders = ThreadPoolExecutor(JPEG_THREADS, "a2of-jpeg")
        # It sends them in order. Only a lossless stream waits for room.
        self._jpegs = Worker(self._send_jpeg, "jpeg-sender", capacity=2 * JPEG_THREADS if lossless else 0)
        self._sensors = SensorSender(self._send, self.stream, lossless)

    def __exit__(self, *exception: object) -> None:
        self.close(wait=exception[0] is None)

    @property
    def wants_flow(self) -> bool:
        return FLOW in self._channel.topics()

    def wait_for_subscriber(self) -> None:
        """Until someone asks for more than status, and a moment more, as a subscriber's topics arrive one by one."""
        while not self._channel.topics() - {STATUS}:
            time.sleep(0.02)
        time.sleep(_TOPICS_SETTLE_S)

    def write(self, frame: Frame) -> None:
        seq, self._seq = self._seq, self._seq + 1
        topics, flow = self._channel.topics(), frame.flow
        self._greet_newcomers()
        header = {
            "version": protocol.VERSION,
            "stream": self.stream,
            "seq": seq,
            "t_us": frame.t_us,
            "unix_us": _unix_now_us() if frame.unix_us is None else frame.unix_us,
            "interpolated": frame.interpolated,
            "width": frame.image.shape[1],
            "height": frame.image.shape[0],
            "degraded": frame.degraded,
            "exposure_us": frame.exposure_us,
        }
        if FLOW in topics and flow is not None:  # ahead of its frame, so that a subscriber need not wait for it
            layout = {"encoding": "float16", "shape": flow.shape, "channels": protocol.FLOW_CHANNELS}
            self._send(FLOW, header | layout, np.ascontiguousarray(flow, "<f2"))
        if RAW in topics:
            encoding = "mono8" if frame.image.ndim == 2 else "rgb8"
            self._send(RAW, header | {"encoding": encoding}, np.ascontiguousarray(frame.image))
        if JPEG in topics:
            room = 2 * self._burst + (0 if frame.interpolated else _SPARE_MESSAGES)
            if self._lossless or self._jpegs.waiting < room:
                self._jpegs.put((header, self._encoders.submit(protocol.encode_jpeg, frame.image, self._jpeg_quality)))
            else:
                self.jpeg_dropped += 1

    def write_events(self, events: EventSlice, unix_offset_us: int) -> None:
        if EVENTS in self._channel.topics():
            self._sensors.send_events(events, unix_offset_us)

    def write_imu(self, samples: ImuSamples, unix_offset_us: int) -> None:
        if IMU in self._channel.topics():
            self._sensors.send_imu(samples, unix_offset_us)

    def report(self, status: Status) -> None:
        """The last status goes out on closing, when it is known whether to wait for anyone."""
        self._status = status
        self._burst = status.get("burst") or self._burst  # it sizes the JPEG queue; the socket keeps its first size
        if status.get("state") != "ended":
            self._send(STATUS, self._status_header(final=False))

    def close(self, wait: bool = True) -> None:
        """End the stream. If it is lossless, `wait` until every subscriber has all of it."""
        if self._ended:
            return
        self._ended = True
        delivered = False
        try:
            if self._lossless and not wait:
                self._channel.stop_waiting()
            self._jpegs.finish()
            self._sensors.finish()
            if self._lossless and wait:
                self._send_final_status()
                self._channel.wait_until_delivered()
                delivered = True
        finally:
            with uninterrupted():
                if not delivered:
                    self._lossless = False
                    self._channel.stop_waiting()
                    self._jpegs.abandon()
                    self._sensors.abandon()
                    self._send_final_status()
                self._encoders.shutdown(cancel_futures=True)
                self._channel.close(linger_s=10 if delivered else 0.5)

    def _greet_newcomers(self) -> None:
        """An early status, so that a new subscriber has the intrinsics before its first frame."""
        subscriptions = self._channel.status_subscriptions
        is_due = subscriptions > self._greeted and time.monotonic() > self._greeted_s + _GREETING_GAP_S
        if is_due and self._status.get("camera_info"):
            self._greeted, self._greeted_s = subscriptions, time.monotonic()
            self._send(STATUS, self._status_header(final=False))

    def _send_final_status(self) -> None:
        for _ in range(_FINAL_REPEATS):
            self._send(STATUS, self._status_header(final=True))
            time.sleep(0.02)

    def _status_header(self, final: bool) -> Header:
        return {"burst": self._burst} | self._status | {
            "version": protocol.VERSION,
            "stream": self.stream,
            "final": final,
            "lossless": self._lossless,
            "next_seq": self._seq,
            "jpeg_dropped": self.jpeg_dropped,
            "events_dropped": self._sensors.events_dropped,
        }  # fmt: skip

    def _send_jpeg(self, job: "tuple[Header, Future[np.ndarray]]") -> None:
        header, encoded = job
        self._send(JPEG, header | {"encoding": "jpeg"}, encoded.result())

    def _send(self, topic: bytes, header: Header, payload: Any = b"") -> None:
        packed = protocol.pack_header(header | {"sent_unix_us": _unix_now_us()})
        while not self._channel.try_send(topic, packed, payload):
            self._channel.topics()


def _unix_now_us() -> int:
    return time.time_ns() // 1000
