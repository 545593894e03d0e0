"""A worker as its parent sees it. A recording that crashes a library takes down only this process."""

import signal
import subprocess
import threading
from contextlib import suppress

from a2of_stream.common.child_process import describe_exit, start_module
from a2of_stream.datasets.protocol import Reply
from a2of_stream.errors import ProductError

_GRACE_S = 5.0  # for an output that is being moved into place


class WorkerProcess:
    """It starts with the first request, and again after a failure."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._in_use, self._starting = threading.Lock(), threading.Lock()

    def ask(self, request: str) -> str:
        with self._in_use:
            process = self._running()
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError):
                process.stdin.write(request.encode() + b"\n")
                process.stdin.flush()
            line = process.stdout.readline()
            reply = Reply.from_text(line) if line.endswith(b"\n") else Reply(error=_cause_of_death(process.wait()))
            if reply.fatal or (reply.error and not reply.bad_input):  # its engine or its GPU may be broken
                _stop(process)
            return reply.as_text()

    def close(self) -> None:
        """From any thread. It cuts the task in hand short."""
        with self._starting:
            self._closed = True
        if self._process:
            _stop(self._process)

    def _running(self) -> "subprocess.Popen[bytes]":
        with self._starting:
            if self._closed:
                raise ProductError("the worker is closed")
            if self._process is None or self._process.poll() is not None:
                self._process = start_module(
                    "a2of_stream.datasets.worker",
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    start_new_session=True,  # Ctrl-C is the parent's to act on
                )
            return self._process


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_S)
    process.kill()
    process.wait()


def _cause_of_death(code: int) -> str:
    hint = ", perhaps for lack of memory" if code == -signal.SIGKILL else ""
    return f"its process died ({describe_exit(code)}{hint})"
