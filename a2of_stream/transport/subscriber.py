"""The Python client of a stream."""

import contextlib
import math
import time
import weakref
from pathlib import Path
from typing import Any

from typing_extensions import Self

from a2of_stream.errors import InputError
from a2of_stream.geometry.camera_info import CameraInfo
from a2of_stream.packets import Events, ImuSamples
from a2of_stream.transport import protocol
from a2of_stream.transport.connection import Link
from a2of_stream.transport.endpoints import DEFAULT_ENDPOINT, check_endpoint
from a2of_stream.transport.inbox import Inbox
from a2of_stream.transport.protocol import ReceivedFrame
from a2of_stream.transport.receiver import Receiver

_LONGEST_WAIT_S = 60.0


class Subscriber:
    """Frames from a running pipeline, through `for`, `async for` or `receive`. Loops end when the stream does.

    It connects at once, waits for a publisher that is not there yet, and reconnects to one that has crashed.

    newest: give only the newest frame, and skip those that the consumer was too slow for.
    pace: space out the frames of each burst by their own times, for display.
    timeout_s: raise `TimeoutError` after this long without a frame. The subscriber can still be used afterwards.
    follow: when a stream ends, wait for the next one.
    jpeg: receive JPEGs, which suit a network, in place of exact pixels.
    decode: if false, a JPEG stays in `frame.payload` until `frame.image` is used.
    predicted: receive the frames for the present, of a stream whose `mode` is predict or both.
    camera: receive only the captured frames, as they arrive, and also those that `fps` leaves out.
    flow: also receive `frame.flow` with each interpolated frame.
    confidence: also receive `frame.confidence` with each new frame: (H, W) uint8, from 0 for a guess to 255.
    events, imu: also receive these, for `take_events` and `take_imu`.
    server_key, secret_key: the publisher's `.key` file and this client's `.key_secret` file.
    """

    def __init__(
        self,
        endpoint: str = DEFAULT_ENDPOINT,
        *,
        newest: bool = False,
        pace: bool = False,
        timeout_s: float | None = None,
        follow: bool = False,
        jpeg: bool = False,
        decode: bool = True,
        predicted: bool = False,
        camera: bool = False,
        flow: bool = False,
        confidence: bool = False,
        events: bool = False,
        imu: bool = False,
        server_key: str | Path | None = None,
        secret_key: str | Path | None = None,
    ) -> None:
        if (server_key is None) != (secret_key is None):
            raise InputError("the server's key and the client's secret key go together: give both or neither")
        if predicted and camera:
            raise InputError("a subscriber receives predicted frames or the camera's: open one for each")
        self.endpoint = check_endpoint(endpoint)
        self.timeout_s = timeout_s
        self.received = self._undecodable = 0
        self._decode = decode
        self._inbox = Inbox(newest, pace)
        server, secret = (None if key is None else Path(key) for key in (server_key, secret_key))
        series = protocol.PREDICTED if predicted else protocol.CAMERA if camera else protocol.FRAMES
        extras = {protocol.FLOW: flow, protocol.CONFIDENCE: confidence, protocol.EVENTS: events, protocol.IMU: imu}
        extra_topics = frozenset(extra for extra, wanted in extras.items() if wanted)
        self._receiver = Receiver(self.endpoint, series, jpeg, self._inbox, follow, extra_topics, server, secret)
        # A subscriber that was dropped by `break` must not hold a replay up.
        self._close = weakref.finalize(self, self._receiver.close)

    @property
    def status(self) -> dict[str, Any] | None:
        """The publisher's newest status."""
        return self._receiver.status

    @property
    def link(self) -> Link:
        """Whether the publisher is `connected` or `absent`, or has `rejected` the handshake."""
        return self._receiver.link

    @property
    def camera_info(self) -> CameraInfo | None:
        """The intrinsics in the newest status. Each frame has its own as `frame.camera_info`."""
        return self._receiver.camera_info

    @property
    def lost(self) -> int:
        """Frames that were published since the first one received, and did not arrive."""
        return self._receiver.lost

    @property
    def lost_batches(self) -> dict[str, int]:
        """Of `events` and of `imu`: those that did not arrive, and those that were left untaken for too long."""
        return self._receiver.sensors.lost_batches()

    @property
    def skipped(self) -> int:
        """Frames that arrived, and that `newest` passed over."""
        return self._inbox.skipped

    @property
    def malformed(self) -> int:
        return self._receiver.malformed + self._undecodable

    @property
    def restarts(self) -> int:
        return self._receiver.restarts

    def set_flow(self, wanted: bool) -> None:
        self._set_topic(protocol.FLOW, wanted)

    def set_confidence(self, wanted: bool) -> None:
        self._set_topic(protocol.CONFIDENCE, wanted)

    def set_events(self, wanted: bool) -> None:
        self._set_topic(protocol.EVENTS, wanted)

    def take_events(self, until_us: float = math.inf) -> Events:
        """The events that have come and were not taken yet, up to a time such as `frame.t_us`. It does not wait.

        Their fields are `t_us`, `x` and `y` in the frames' pixels, and `on`.
        """
        return self._take_records(protocol.EVENTS, until_us)

    def take_imu(self, until_us: float = math.inf) -> ImuSamples:
        """As `take_events`. The fields are `t_us`, `acceleration_m_s2` and `angular_velocity_rad_s`."""
        return self._take_records(protocol.IMU, until_us)

    def receive(self, timeout_s: float | None = None) -> ReceivedFrame:
        """The next frame. Raises `EOFError` when the stream has ended."""
        deadline_s = self._deadline_s(timeout_s)
        while True:
            with self._inbox.changed:
                while not isinstance(taken := self._take(deadline_s), ReceivedFrame):
                    self._inbox.changed.wait(taken)
            if self._accept(taken):
                return taken

    async def receive_async(self, timeout_s: float | None = None) -> ReceivedFrame:
        """`receive` for asyncio. Cancelling it loses no frame."""
        import asyncio

        deadline_s = self._deadline_s(timeout_s)
        loop, changed = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(changed.set)

        with self._inbox.changed:
            self._inbox.listeners.add(wake)
        try:
            await asyncio.sleep(0)  # a consumer that is always behind must still let other tasks run
            while True:
                while not isinstance(taken := self._take(deadline_s), ReceivedFrame):
                    # `wait_for` can swallow a cancellation before Python 3.12.
                    alarm = None if taken is None else loop.call_later(taken, changed.set)
                    try:
                        await changed.wait()
                    finally:
                        if alarm:
                            alarm.cancel()
                    changed.clear()
                if self._accept(taken):
                    return taken
        finally:
            with self._inbox.changed:
                self._inbox.listeners.remove(wake)

    def close(self) -> None:
        """Any thread may call this. It ends the loops over this subscriber."""
        self._close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> ReceivedFrame:
        try:
            return self.receive()
        except EOFError:
            raise StopIteration from None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ReceivedFrame:
        try:
            return await self.receive_async()
        except EOFError:
            raise StopAsyncIteration from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def _set_topic(self, topic: bytes, wanted: bool) -> None:
        topics = self._receiver.extra_topics
        self._receiver.extra_topics = topics | {topic} if wanted else topics - {topic}

    def _take_records(self, topic: bytes, until_us: float) -> Events | ImuSamples:
        if topic not in self._receiver.extra_topics:
            raise InputError(f"this subscriber does not receive {topic.decode()}: pass {topic.decode()}=True")
        return self._receiver.sensors.take(topic, until_us)

    def _accept(self, frame: ReceivedFrame) -> bool:
        """Decoding here, and not on arrival, spends nothing on the frames that are skipped."""
        try:
            if self._decode:
                _ = frame.image
        except protocol.MalformedMessage:
            self._undecodable += 1
            return False
        self.received += 1
        return True

    def _deadline_s(self, timeout_s: float | None) -> float:
        timeout_s = self.timeout_s if timeout_s is None else timeout_s
        return math.inf if timeout_s is None else time.monotonic() + timeout_s

    def _take(self, deadline_s: float) -> ReceivedFrame | float:
        """A frame, or else how long to wait."""
        taken = self._inbox.take()
        if isinstance(taken, ReceivedFrame):
            return taken
        left_s = deadline_s - time.monotonic()
        if left_s <= 0:
            hint = "" if self.status or self.received else ": is a pipeline running there, and do the keys match?"
            raise TimeoutError(f"no frame came from {self.endpoint} in time{hint}")
        return min(taken, left_s, _LONGEST_WAIT_S)
