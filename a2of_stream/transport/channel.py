"""The publisher's XPUB socket: who may connect, what they asked for, and how much may wait for them."""

import contextlib
import fcntl
import sys
import termios
import threading
import time
from pathlib import Path
from typing import Any

import zmq

from a2of_stream.common.interrupts import uninterrupted
from a2of_stream.transport import endpoints, keys
from a2of_stream.transport.protocol import STATUS, TOPICS

MAX_INCOMING_BYTES = 4096  # only handshakes and subscriptions come in
_MAX_SUBSCRIPTIONS_A_CALL = 256
_SETTLE_S = 0.2


class Channel:
    """Any thread may use it. The mark is fixed: libzmq 4.3.5 crashes if it changes while a subscriber is leaving."""

    def __init__(
        self, endpoint: str, mark: int, lossless: bool, secret_key: Path | None, allowed_clients: list[Path]
    ) -> None:
        self.status_subscriptions = 0  # so far, as `topics` has seen them
        self._prefixes: set[bytes] = set()
        self._topics: frozenset[bytes] = frozenset()
        self._connections: set[int] = set()
        self._lock = threading.Lock()
        with contextlib.ExitStack() as stack:
            context = zmq.Context()
            stack.callback(context.term)
            socket: zmq.Socket[bytes] = context.socket(zmq.XPUB)
            self._socket = socket
            authenticated = stack.enter_context(contextlib.ExitStack())
            stack.callback(socket.close)
            socket.linger, socket.sndhwm, socket.sndtimeo, socket.maxmsgsize = 0, mark, 100, MAX_INCOMING_BYTES
            socket.xpub_verbose, socket.xpub_nodrop, socket.tcp_keepalive = True, lossless, 1
            if secret_key:
                keys.use_secret_key(socket, secret_key)
                authenticator = keys.AllowedClients(allowed_clients).enforce(socket)
                authenticated.callback(authenticator.stop)
            self.endpoint = endpoints.bind(socket, endpoint)
            if path := endpoints.socket_file(endpoint):
                stack.callback(path.absolute().unlink, missing_ok=True)
            self._open = stack.pop_all()

    def topics(self) -> frozenset[bytes]:
        """The topics that someone subscribes to."""
        with self._lock:
            for _ in range(_MAX_SUBSCRIPTIONS_A_CALL):
                if not int(self._socket.get(zmq.EVENTS)) & zmq.POLLIN:
                    break
                self._note_subscription(self._socket.recv(copy=False))
            return self._topics

    def try_send(self, topic: bytes, header: bytes, payload: Any) -> bool:
        """False if the channel is lossless, and a subscriber's queue has stayed full for a moment."""
        with uninterrupted(), self._lock:  # half a message would swallow the next one
            try:
                self._socket.send(topic, zmq.SNDMORE)
            except zmq.Again:
                return False
            self._socket.send(header, zmq.SNDMORE)
            self._socket.send(payload, copy=False)
        return True

    def stop_waiting(self) -> None:
        """From now on, a subscriber whose queue is full misses messages, and the others get them."""
        with self._lock:
            self._socket.xpub_nodrop = False

    def wait_until_delivered(self) -> None:
        """Lingering is not enough: over ipc, a slow subscriber loses what the kernel holds when this end closes."""
        idle_since = time.monotonic()
        while time.monotonic() - idle_since < _SETTLE_S:
            time.sleep(0.01)
            if any(map(_undelivered_bytes, self._connections)):
                idle_since = time.monotonic()

    def close(self, linger_s: float) -> None:
        self._socket.linger = round(linger_s * 1000)
        self._open.close()

    def _note_subscription(self, message: zmq.Frame) -> None:
        kind, prefix = message.bytes[:1], message.bytes[1:]
        if kind == b"\x00":  # the last subscriber to this prefix has left
            self._prefixes.discard(prefix)
        elif kind == b"\x01" and any(topic.startswith(prefix) for topic in TOPICS):
            self._prefixes.add(prefix)
            self.status_subscriptions += STATUS.startswith(prefix)
            with contextlib.suppress(zmq.ZMQError):
                self._connections.add(int(message.get(zmq.SRCFD)))
        self._topics = frozenset(topic for topic in TOPICS if topic.startswith(tuple(self._prefixes)))


def _undelivered_bytes(descriptor: int) -> int:
    try:
        return int.from_bytes(fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    except OSError:  # the subscriber has gone
        return 0
