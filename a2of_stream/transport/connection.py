"""A subscriber's socket, and what is known of its other end."""

import contextlib
import time
from pathlib import Path
from typing import Literal, NamedTuple

import zmq
from zmq.utils.monitor import recv_monitor_message

from a2of_stream.errors import InputError
from a2of_stream.transport import keys, protocol

SOCKET_MARK = 8  # the inbox holds the two pairs
_GIVEN_UP_S = 0.3
_REJECTED_S = 1.5  # several attempts long
_RECONNECTION_EVENTS = zmq.EVENT_CONNECTED | zmq.EVENT_CONNECT_RETRIED | zmq.EVENT_DISCONNECTED
_REJECTION_EVENTS = zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL


class Link(NamedTuple):
    """`rejected`: something listens and the handshake fails, as it does without the right keys."""

    state: Literal["absent", "connected", "rejected"]
    since_s: float  # on the monotonic clock; of a rejection, the latest


class Connection:
    """A SUB socket that also reconnects after an oversized or garbled message, where libzmq gives up."""

    def __init__(
        self, context: zmq.Context, endpoint: str, topics: list[bytes], server_key: Path | None, secret_key: Path | None
    ) -> None:
        self.link = Link("absent", time.monotonic())
        self._endpoint = endpoint
        self._dropped_s: float | None = None
        self.socket = socket = context.socket(zmq.SUB)
        socket.linger, socket.rcvhwm, socket.maxmsgsize = 0, SOCKET_MARK, protocol.MAX_PAYLOAD_BYTES
        socket.ipv6 = endpoint.startswith("tcp://[")
        # Keep-alives notice a host that has lost power. ZeroMQ's own heartbeats would cut off a slow consumer.
        socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 5, 1
        self._monitor = socket.get_monitor_socket(
            _RECONNECTION_EVENTS | _REJECTION_EVENTS | zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH
        )
        try:
            if server_key and secret_key:
                keys.use_secret_key(socket, secret_key)
                socket.curve_serverkey = keys.read_key(server_key, "public")
            for topic in topics:
                socket.subscribe(topic)
            socket.connect(endpoint)
        except zmq.ZMQError as error:
            raise InputError(f"cannot subscribe to {endpoint}: {zmq.strerror(error.errno or 0)}") from error

    def receive(self) -> list[zmq.Frame] | None:
        try:
            return self.socket.recv_multipart(zmq.NOBLOCK, copy=False)
        except zmq.Again:
            return None

    def maintain(self) -> None:
        while self._monitor.poll(0):
            self._note(recv_monitor_message(self._monitor)["event"])
        if self.link.state == "rejected" and time.monotonic() - self.link.since_s > _REJECTED_S:
            self.link = Link("absent", time.monotonic())
        if self._dropped_s and time.monotonic() - self._dropped_s > _GIVEN_UP_S and not self.socket.poll(0):
            self._dropped_s = None
            with contextlib.suppress(zmq.ZMQError):
                self.socket.disconnect(self._endpoint)
            self.socket.connect(self._endpoint)

    def _note(self, event: int) -> None:
        now_s = time.monotonic()
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            raise InputError(f"{self._endpoint} refused this key: it is not among the allowed clients")
        if event & _RECONNECTION_EVENTS:
            self._dropped_s = now_s if event == zmq.EVENT_DISCONNECTED else None
        if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self.link = Link("connected", now_s)
        elif event & _REJECTION_EVENTS:
            self.link = Link("rejected", now_s)
        elif event == zmq.EVENT_DISCONNECTED and self.link.state == "connected":
            self.link = Link("absent", now_s)
