"""The thread behind a Subscriber. It takes the topics that were asked for, and sends only its subscriptions."""

import threading
import time
from pathlib import Path

import numpy as np
import zmq

from a2of_stream.errors import InputError, ProductError
from a2of_stream.geometry.camera_info import CameraInfo
from a2of_stream.transport import protocol
from a2of_stream.transport.connection import SOCKET_MARK, Connection, Link
from a2of_stream.transport.inbox import Inbox
from a2of_stream.transport.protocol import CONFIDENCE, EVENTS, FLOW, IMU, STATUS, Header, MalformedMessage, Series
from a2of_stream.transport.sensor_inbox import SensorInbox

_TICK_S = 0.05
_LAST_FRAMES_S = 0.5
_OTHER_VERSION_S = 1.5  # with nothing readable for longer than a status takes, it was no stray message
_MAX_CAPACITY = 4096
_MAPS_AHEAD = 32  # beyond two pairs: a flow or a confidence does not wait for its frame's JPEG to be encoded


class Receiver:
    """Status has a connection of its own as well: a full queue of frames would hide it, and with it the end."""

    def __init__(
        self,
        endpoint: str,
        series: Series,
        jpeg: bool,
        inbox: Inbox,
        follow: bool,
        extra_topics: frozenset[bytes],
        server_key: Path | None,
        secret_key: Path | None,
    ) -> None:
        self.status: Header | None = None
        self.lost = self.malformed = self.restarts = 0
        self.extra_topics = self._subscribed = extra_topics  # any thread may replace them
        self.sensors = SensorInbox()
        self.camera_info: CameraInfo | None = None
        self._endpoint, self._series, self._inbox, self._follow = endpoint, series, inbox, follow
        self._frame_topic = series.jpeg if jpeg else series.raw
        self._stream: str | None = None
        self._camera_info_stream: str | None = None
        self._next_seq: int | None = None
        self._maps: dict[bytes, dict[tuple[str, int], np.ndarray]] = {FLOW: {}, CONFIDENCE: {}}
        self._ending: Header | None = None
        self._other_version: tuple[float, str] | None = None
        self._stop = threading.Event()
        self._context = zmq.Context()
        try:
            topics = [*extra_topics, STATUS, self._frame_topic]
            self._statuses = Connection(self._context, endpoint, [STATUS], server_key, secret_key)
            self._frames = Connection(self._context, endpoint, topics, server_key, secret_key)
        except BaseException:
            self._context.destroy(0)
            raise
        self._thread = threading.Thread(target=self._run, name="a2of-subscriber", daemon=True)
        self._thread.start()

    @property
    def link(self) -> Link:
        return self._statuses.link

    def close(self) -> None:
        self._stop.set()
        self._inbox.end(EOFError("the subscriber is closed"), discard=True)
        if threading.current_thread() is not self._thread:  # the garbage collector can run anywhere
            self._thread.join()

    def _run(self) -> None:
        try:
            self._receive_until_the_end()
            self._inbox.end(EOFError("the stream has ended"))
        except Exception as error:
            self._inbox.end(error)
        finally:
            self._context.destroy(0)

    def _receive_until_the_end(self) -> None:
        poller = zmq.Poller()
        poller.register(self._frames.socket, zmq.POLLIN)
        poller.register(self._statuses.socket, zmq.POLLIN)
        busy_s = ticked_s = time.monotonic()
        while not self._stop.is_set():
            idle = False
            if self._inbox.wait_for_room(_TICK_S):
                parts = self._frames.receive()
                idle = parts is None
                if parts and self._read(parts, in_order=True):
                    return
            now_s = time.monotonic()
            if not idle:
                busy_s = now_s
            elif self._ending and now_s - busy_s > _LAST_FRAMES_S and self._end_stream(self._ending):
                return
            ready = dict(poller.poll(round(_TICK_S * 1000))) if idle else {}
            ticked = now_s - ticked_s > _TICK_S
            if (ticked or self._statuses.socket in ready) and (parts := self._statuses.receive()):
                self._statuses.maintain()  # so that `link` is never newer than a status that came over it
                self._read(parts, in_order=False)
                busy_s = now_s
            if ticked:
                ticked_s = now_s
                self._maintain()

    def _maintain(self) -> None:
        self._frames.maintain()
        self._statuses.maintain()
        if self._other_version and self._stream is None and self.status is None:
            since_s, reason = self._other_version
            if time.monotonic() - since_s > _OTHER_VERSION_S:
                raise ProductError(f"cannot read the stream at {self._endpoint}: {reason}")
        wanted = self.extra_topics
        for topic in wanted ^ self._subscribed:
            self._frames.socket.set(zmq.SUBSCRIBE if topic in wanted else zmq.UNSUBSCRIBE, topic)
            self.sensors.forget_sequence(topic)
        self._subscribed = wanted

    def _read(self, parts: list[zmq.Frame], in_order: bool) -> bool:
        """Whether this message is the last."""
        try:
            if len(parts) != 3:
                raise MalformedMessage("a message has three parts")
            topic, payload = parts[0].bytes, parts[2].buffer
            header = protocol.unpack_header(parts[1].buffer)
            if topic == STATUS:
                return self._read_status(header, in_order)
            if topic in self._maps:
                self._keep_map(topic, header, payload)
            elif topic in (EVENTS, IMU):
                self.sensors.put(topic, header, payload)
            elif topic == self._frame_topic:
                self._read_frame(protocol.read_frame(header, payload))
        except MalformedMessage as error:
            if isinstance(error, protocol.OtherVersion):
                self._other_version = self._other_version or (time.monotonic(), str(error))
            self.malformed += 1
        return False

    def _keep_map(self, topic: bytes, header: Header, payload: memoryview) -> None:
        """A flow or a confidence, until its frame comes."""
        series = protocol.FRAMES if header.get("predicted_from_us") is None else protocol.PREDICTED
        if series != self._series:
            return
        read = protocol.read_flow if topic == FLOW else protocol.read_confidence
        pixels, waiting = read(header, payload), self._maps[topic]
        waiting[header["stream"], header["seq"]] = pixels
        if len(waiting) > self._inbox.capacity + _MAPS_AHEAD:
            del waiting[next(iter(waiting))]

    def _take_map(self, topic: bytes, frame: protocol.ReceivedFrame) -> np.ndarray | None:
        """Those that came before it are of frames that were lost."""
        waiting, pixels = self._maps[topic], None
        while (frame.stream, frame.seq) in waiting:
            pixels = waiting.pop(next(iter(waiting)))
        return pixels

    def _read_frame(self, frame: protocol.ReceivedFrame) -> None:
        if frame.stream != self._stream:
            self.restarts += self._stream is not None
            self._stream, self._next_seq = frame.stream, None
        self._count_losses_before(frame.seq)
        self._next_seq = frame.seq + 1
        frame.flow, frame.confidence = self._take_map(FLOW, frame), self._take_map(CONFIDENCE, frame)
        if self._camera_info_fits(frame):
            frame.camera_info = self.camera_info
        self._inbox.put(frame)

    def _camera_info_fits(self, frame: protocol.ReceivedFrame) -> bool:
        info = self.camera_info
        return bool(info and self._camera_info_stream == frame.stream and info.size == (frame.height, frame.width))

    def _read_status(self, status: Header, in_order: bool) -> bool:
        self.camera_info, self._camera_info_stream = protocol.read_camera_info(status), status["stream"]
        if not in_order or self.status is None:
            self.status = status
        if self._series == protocol.PREDICTED and status.get("mode") == "interpolate":
            raise InputError(
                f"the stream at {self._endpoint} has no predicted frames, as its mode is interpolate: "
                "set `mode: predict` or `mode: both` there, or subscribe without predicted=True"
            )
        if isinstance(burst := status.get("burst"), int):
            self._inbox.capacity = min(max(2 * burst, SOCKET_MARK), _MAX_CAPACITY)
        self._inbox.live = not status.get("lossless")
        if status.get("final") is not True:
            return False
        if in_order:
            return self._end_stream(status)
        if not status.get("lossless"):  # a lossless stream is sure to end in order
            self._ending = status
        return False

    def _end_stream(self, status: Header) -> bool:
        if status["stream"] == self._stream and isinstance(next_seq := status.get(self._series.next_seq_key), int):
            self._count_losses_before(next_seq)
        if not self._follow:
            self.status = status
        self._ending = None
        return not self._follow

    def _count_losses_before(self, seq: int) -> None:
        if self._next_seq is not None and seq > self._next_seq:
            self.lost += seq - self._next_seq
            self._next_seq = seq
