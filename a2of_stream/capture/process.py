"""One life of a producer, as its parent sees it."""

import json
import os
import socket
import subprocess
import time
from collections import Counter
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from a2of_stream.cameras.source import SourceSettings
from a2of_stream.capture.encoding import decode
from a2of_stream.capture.ring import RingReader, new_memory
from a2of_stream.common.child_process import describe_exit, start_module
from a2of_stream.packets import EventLoss, Packet, host_now_us

OPEN_TIMEOUT_US = 60_000_000
START_TIMEOUT_US = 10_000_000
HEARTBEAT_TIMEOUT_US = 1_500_000


class ProducerProcess:
    def __init__(self, settings: SourceSettings, eventfd: int) -> None:
        self.opened: dict[str, Any] | None = None
        self.outcome: dict[str, Any] | None = None  # its last message
        self._rings: list[RingReader] = []
        self._deadline_us: int | None = host_now_us() + OPEN_TIMEOUT_US
        self._memories = [new_memory(), new_memory()]
        ours, theirs = socket.socketpair()
        self.control = Connection(ours.detach())
        with theirs:
            handles = [theirs.fileno(), *self._memories, eventfd]
            self._process = start_module(
                "a2of_stream.capture.producer",
                handles,
                stdin=subprocess.DEVNULL,
                pass_fds=handles,
                start_new_session=True,  # Ctrl-C is the parent's to act on
            )
        self.pid, kind = self._process.pid, type(settings)
        # Not as arguments, which any user can read: a camera's URL may hold a password.
        values = settings.model_dump_json(exclude_unset=True)
        self._send({"module": kind.__module__, "name": kind.__name__, "settings": values})

    def go(self) -> None:
        self._deadline_us = host_now_us() + START_TIMEOUT_US
        self._send("go")

    def listen(self) -> None:
        """Take its messages, and notice if it has died or frozen."""
        try:
            while self.outcome is None and self.control.poll():
                message = json.loads(self.control.recv_bytes())
                if "opened" in message:
                    self._rings = [RingReader(memory) for memory in self._memories]
                    self.opened, self._deadline_us = message["opened"], None
                else:
                    self.outcome = message
        except (EOFError, ConnectionError):
            self._process.kill()
            self.outcome = {"failed": f"its process died ({describe_exit(self._process.wait())})"}
        if self._rings and (heartbeat_us := self._rings[0].heartbeat_us):
            self._deadline_us = heartbeat_us + HEARTBEAT_TIMEOUT_US
        if self.outcome is None and self._deadline_us is not None and host_now_us() > self._deadline_us:
            self.outcome = {"failed": "its process stopped answering"}

    def read(self, losses: Counter[str]) -> list[tuple[int, Packet]]:
        """What it has written, in that order, each with the host's time of writing."""
        until_ns, stamped = time.monotonic_ns(), list[tuple[int, Packet]]()
        for ring, items in zip(self._rings, ("frames", "events")):
            for entry in ring.read(until_ns):
                if entry.overtaken:
                    losses[f"{items} overwritten in capture"] += entry.lost_before
                    if items == "events":
                        stamped.append((entry.stamp_ns, EventLoss()))
                stamped.append((entry.stamp_ns, decode(entry.label, entry.payload)))
        return [(stamp_ns // 1000, packet) for stamp_ns, packet in sorted(stamped, key=lambda item: item[0])]

    def close(self, grace_s: float) -> None:
        """The grace lets it close its device."""
        self._send("stop")
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(grace_s)
        finally:
            self._process.kill()
            self._process.wait()
            self.control.close()
            for memory in self._memories:
                os.close(memory)
            self._rings = []

    def _send(self, message: object) -> None:
        with suppress(ConnectionError):  # `listen` finds out why
            self.control.send_bytes(json.dumps(message).encode())
