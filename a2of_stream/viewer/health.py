"""Whether a stream is there and how it fares: its state, a sentence on it, and its last minute of statuses."""

import math
import shlex
import threading
import time
from collections import deque
from typing import Any, NamedTuple

from a2of_stream.packets import Status
from a2of_stream.sinks.advice import Advice, Adviser
from a2of_stream.transport.connection import Link
from a2of_stream.transport.endpoints import DEFAULT_ENDPOINT, is_local
from a2of_stream.transport.protocol import ReceivedFrame
from a2of_stream.transport.subscriber import Subscriber

_KEPT_STATUSES = 61
_SILENCE_S = 3.0
_KEY_OPTIONS = "--server-key keys/server.key --secret-key keys/NAME.key_secret"


class State(NamedTuple):
    name: str  # live, waiting, refused, starting, ended, gone, silent, or the cause of some advice
    sentence: str | None = None
    command: str | None = None  # to type


class Health:
    """One thread notes, and any other may read."""

    def __init__(self, endpoint: str, has_keys: bool) -> None:
        self.stream: str | None = None
        self._endpoint, self._has_keys = endpoint, has_keys
        self._lock = threading.Lock()
        self._statuses: deque[Status] = deque(maxlen=_KEPT_STATUSES)
        self._noted: Status | None = None
        self._status: Status = {}  # the newest, if it is of `stream`
        self._adviser = Adviser()
        self._advice: Advice | None = None
        self._link = Link("absent", -math.inf)
        self._heard_s = -math.inf
        self._lost = 0

    @property
    def predicts(self) -> bool:
        return self._status.get("mode") in ("predict", "both")

    @property
    def is_replay(self) -> bool:
        return self._status.get("lossless") is True

    def note(self, subscriber: Subscriber, frame: ReceivedFrame | None) -> None:
        status = subscriber.status
        with self._lock:
            self._link, self._lost = subscriber.link, subscriber.lost
            if frame:
                self._hear(frame.stream)
            if status is not None and status is not self._noted:
                self._hear(status["stream"])
                self._noted, self._status = status, _plain(status)
                self._statuses.append(self._status)
                self._advice = self._adviser.advise(self._status)

    def summary(self) -> dict[str, Any]:
        with self._lock:
            state = self._state()
            facts = {"state": state.name, "sentence": state.sentence, "command": state.command}
            return facts | {"endpoint": self._endpoint, "lost": self._lost, "statuses": list(self._statuses)}

    def _hear(self, stream: str) -> None:
        self._heard_s = time.monotonic()
        if stream != self.stream:
            self.stream, self._status, self._adviser, self._advice = stream, {}, Adviser(), None
            self._statuses.clear()

    def _state(self) -> State:
        link, silent_s = self._link, time.monotonic() - self._heard_s
        if link.state == "rejected":
            return self._refused()
        if link.state == "connected" and self._heard_s < link.since_s:
            return State("starting", "The pipeline is there, and is opening its cameras or building an engine.")
        if self.stream is None:
            return self._waiting()
        if self._status.get("final"):
            return State("ended", "The pipeline has ended. The page carries on when it starts again.")
        if link.state == "absent":
            return State(
                "gone", "The pipeline is gone without ending its stream: it was killed, or the connection broke."
            )
        if silent_s > _SILENCE_S:
            return State("silent", f"The pipeline has sent nothing for {silent_s:.0f} s.")
        return State(*self._advice) if self._advice else State("live")

    def _waiting(self) -> State:
        nothing = f"Nothing is publishing at `{self._endpoint}`."
        if not is_local(self._endpoint):
            cure = "Start the pipeline on that machine, with an `output.endpoint` that is not on loopback."
            return State("waiting", f"{nothing} {cure}")
        if self._has_keys:
            return State("waiting", f"{nothing} Start the pipeline with this `output.endpoint`, and with its keys.")
        command = "a2of-stream run --config simulator.yaml"
        if self._endpoint != DEFAULT_ENDPOINT:
            command += f" --set {shlex.quote(f'output.endpoint={self._endpoint}')}"
        return State("waiting", f"{nothing} To try the simulated camera there, run:", command)

    def _refused(self) -> State:
        refusal = f"What listens at `{self._endpoint}` refuses the viewer."
        if self._has_keys:
            cure = "Give the pipeline's own key as `--server-key`, or no keys if it has none."
            return State("refused", f"{refusal} {cure}")
        cure = "If the stream needs keys, start the viewer again with your key files:"
        return State("refused", f"{refusal} {cure}", f"a2of-stream view {shlex.quote(self._endpoint)} {_KEY_OPTIONS}")


def _plain(value: Any, depth: int = 4) -> Any:
    """What JSON can hold of a status: msgpack also allows NaN, bytes and deep nesting."""
    if isinstance(value, dict) and depth:
        return {str(key): _plain(inner, depth - 1) for key, inner in value.items()}
    return value if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)) else None
