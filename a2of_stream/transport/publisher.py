"""Sends each topic to whoever subscribes. It takes nothing from them but their subscriptions."""

import secrets
import time
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from typing_extensions import Self

from a2of_stream.common.interrupts import uninterrupted
from a2of_stream.common.settings import Settings, SettingsPath
from a2of_stream.errors import InputError
from a2of_stream.packets import EventSlice, Frame, ImuSamples, Sink, Status
from a2of_stream.transport import protocol
from a2of_stream.transport.channel import Channel
from a2of_stream.transport.endpoints import DEFAULT_ENDPOINT, check_endpoint, is_local
from a2of_stream.transport.frame_sender import JPEG_THREADS, FrameSender
from a2of_stream.transport.protocol import CONFIDENCE, EVENTS, FLOW, IMU, STATUS, Header
from a2of_stream.transport.sensor_sender import SensorSender

_FINAL_REPEATS = 3
_SPARE_MESSAGES = 8  # for status, events and IMU, and so that a small burst is not lost to a moment's delay
_MAX_WAITING_PREDICTED = 2 * JPEG_THREADS  # more would only make them late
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

    takes_both_streams = True

    def __init__(
        self, settings: PublisherSettings, *, insecure: bool = False, lossless: bool = False, burst: int = 8
    ) -> None:
        if not (is_local(settings.endpoint) or settings.secret_key or insecure):
            raise InputError(
                f"{settings.endpoint} would show the camera to the whole network. Set output.secret_key and "
                "output.allowed_clients (see `a2of-stream keys --help`), or else `insecure: true`"
            )
        self.stream = secrets.token_hex(8)
        self._lossless = lossless
        self._burst = burst
        self._status: dict[str, Any] = {}
        self._ended = False
        self._greeted, self._greeted_s = 0, 0.0
        mark = 4 * burst + _SPARE_MESSAGES  # sure to hold two pairs, as libzmq frees room half a mark at a time
        self._channel = Channel(settings.endpoint, mark, lossless, settings.secret_key, settings.allowed_clients)
        self.endpoint = self._channel.endpoint
        self._frame_senders = [
            FrameSender(series, self._send, self.stream, settings.jpeg_quality, lossless) for series in protocol.SERIES
        ]
        self._frames, self._predicted, self._camera = self._frame_senders
        self._sensors = SensorSender(self._send, self.stream, lossless)

    def __exit__(self, *exception: object) -> None:
        self.close(wait=exception[0] is None)

    @property
    def wants_flow(self) -> bool:
        return FLOW in self._channel.topics()

    @property
    def wants_confidence(self) -> bool:
        return CONFIDENCE in self._channel.topics()

    @property
    def jpeg_dropped(self) -> int:
        return sum(sender.jpeg_dropped for sender in self._frame_senders)

    def wait_for_subscriber(self) -> None:
        """Until someone asks for more than status, and a moment more, as a subscriber's topics arrive one by one."""
        while not self._channel.topics() - {STATUS}:
            time.sleep(0.02)
        time.sleep(_TOPICS_SETTLE_S)

    def write(self, frame: Frame) -> None:
        if frame.predicted:
            self._send_frame(self._predicted, frame, _MAX_WAITING_PREDICTED)
        else:
            self._send_frame(self._frames, frame, 2 * self._burst + (0 if frame.interpolated else _SPARE_MESSAGES))

    def write_camera(self, frame: Frame) -> None:
        self._send_frame(self._camera, frame, _SPARE_MESSAGES)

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
        senders: list[FrameSender | SensorSender] = [*self._frame_senders, self._sensors]
        try:
            if self._lossless and not wait:
                self._channel.stop_waiting()
            for sender in senders:
                sender.finish()
            if self._lossless and wait:
                self._send_final_status()
                self._channel.wait_until_delivered()
                delivered = True
        finally:
            with uninterrupted():
                if not delivered:
                    self._lossless = False
                    self._channel.stop_waiting()
                    for sender in senders:
                        sender.abandon()
                    self._send_final_status()
                self._channel.close(linger_s=10 if delivered else 0.5)

    def _send_frame(self, sender: FrameSender, frame: Frame, max_waiting_jpegs: int) -> None:
        topics = self._channel.topics()
        self._greet_newcomers()
        sender.send(frame, topics, max_waiting_jpegs)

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
            **{sender.series.next_seq_key: sender.next_seq for sender in self._frame_senders},
            "jpeg_dropped": self.jpeg_dropped,
            "events_dropped": self._sensors.events_dropped,
        }  # fmt: skip

    def _send(self, topic: bytes, header: Header, payload: Any = b"") -> None:
        packed = protocol.pack_header(header | {"sent_unix_us": time.time_ns() // 1000})
        while not self._channel.try_send(topic, packed, payload):
            self._channel.topics()
