"""A pipeline in its own process group, and a subscriber that checks every frame that it sends."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import Self

from a2of_stream.errors import ProductError
from a2of_stream.transport.protocol import ReceivedFrame
from a2of_stream.transport.subscriber import Subscriber

START_S = 600.0
GARBAGE_LEVELS = 20.0  # a new frame that is on average this far from either neighbour is not between them


class Failed(ProductError):
    """The pipeline did not do what it promises."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failed(otherwise)


def wait_for(condition: Callable[[], object], limit_s: float, what: str) -> float:
    """How long it took."""
    started_s = time.monotonic()
    while not condition():
        require(time.monotonic() < started_s + limit_s, f"waited {limit_s:g} s for {what}")
        time.sleep(0.005)
    return time.monotonic() - started_s


class Watched:
    def __init__(
        self, preset: str, assignments: Sequence[str], on_captured: Callable[[ReceivedFrame], None] = lambda _: None
    ) -> None:
        self._on_captured = on_captured
        self.counts: Counter[str] = Counter()  # of frames: captured; new and sound; new and with events
        self.wrongs: list[str] = []
        self._folder = tempfile.TemporaryDirectory()
        self._orders, self._log = Path(self._folder.name, "fault"), Path(self._folder.name, "log")
        self.endpoint = f"ipc://{self._folder.name}/stream"
        command = [sys.executable, "-m", "tools.soak.subject", str(self._orders), preset, *assignments]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, f"output.endpoint={self.endpoint}"], stderr=log, start_new_session=True
            )
        self.subscriber = Subscriber(self.endpoint)
        self._watcher = threading.Thread(target=self._watch)
        self._watcher.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.subscriber.close()
        self._watcher.join()
        if kind or self.wrongs:
            print(*self._log.read_text().splitlines()[-20:], sep="\n", file=sys.stderr)
        self._folder.cleanup()
        require(kind or not self.wrongs, "; ".join(self.wrongs[:5]))

    @property
    def status(self) -> dict[str, Any]:
        return {"losses": {}, "sources": {}} | (self.subscriber.status or {})

    def wait_until_started(self) -> None:
        wait_for(lambda: self.status["sources"] or self.process.poll() is not None, START_S, "the start")
        require(self.process.poll() is None, "the pipeline did not start")

    def wait_for_more(self, kind: str, count: int, limit_s: float) -> float:
        goal = self.counts[kind] + count
        return wait_for(lambda: self.counts[kind] >= goal, limit_s, f"{count} {kind} frames")

    def order(self, fault: str) -> None:
        self._orders.with_suffix(".new").write_text(fault)
        self._orders.with_suffix(".new").replace(self._orders)

    def pids(self) -> list[int]:
        return [self.process.pid, *(source["pid"] for source in self.status["sources"].values())]

    def _watch(self) -> None:
        since_captured: list[ReceivedFrame] = []
        for frame in self.subscriber:
            if since_captured and frame.t_us <= since_captured[-1].t_us:
                self.wrongs.append(f"time went from {since_captured[-1].t_us} to {frame.t_us}")
            since_captured.append(frame)
            self.counts["captured"] += not frame.interpolated
            self.counts["sound"] += frame.interpolated and not frame.degraded
            self.counts["with events"] += frame.interpolated and not (frame.degraded or "").startswith("events")
            if not frame.interpolated:
                self._on_captured(frame)
                if since_captured[-1].seq - since_captured[0].seq == len(since_captured) - 1:
                    self.wrongs += [
                        f"garbage at {new.t_us}" for new in since_captured[1:-1] if _strays(new, since_captured)
                    ]
                since_captured = [frame]


def _strays(new: ReceivedFrame, burst: list[ReceivedFrame]) -> bool:
    return any(
        end.image.shape != new.image.shape or np.abs(new.image.astype(np.int16) - end.image).mean() > GARBAGE_LEVELS
        for end in (burst[0], burst[-1])
    )
