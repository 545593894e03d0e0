"""The process that does tasks, one at a time: a request on each line of its input, a reply on each of its output."""

import json
import logging
import os
import platform
import signal
import sys
import threading
from collections.abc import Callable
from functools import cache
from logging.handlers import BufferingHandler
from pathlib import Path
from pkgutil import resolve_name
from queue import SimpleQueue
from typing import TYPE_CHECKING

from a2of_stream.datasets.protocol import FatalError, Reply, Task, build_name
from a2of_stream.errors import InputError, ProductError, first_line

if TYPE_CHECKING:
    from a2of_stream.datasets.engine_cache import EngineCache

log = logging.getLogger("a2of_stream")


def main() -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a library prints must not get among the replies
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    warnings = BufferingHandler(capacity=sys.maxsize)
    warnings.setLevel(logging.WARNING)
    log.addHandler(warnings)
    requests = SimpleQueue[str]()
    threading.Thread(target=_read, args=[requests], daemon=True).start()
    while True:
        reply = answer(requests.get(), _engines)
        reply.warnings = [record.getMessage() for record in warnings.buffer]
        warnings.flush()
        print(reply.as_text(), file=replies, flush=True)


def _read(requests: SimpleQueue[str]) -> None:
    """The input ends when the parent does, even by kill -9, and the work in hand must not outlive it."""
    for line in sys.stdin:
        if line.endswith("\n"):
            requests.put(line)
    os.kill(os.getpid(), signal.SIGTERM)


def answer(text: str, engines: Callable[[], "EngineCache"]) -> Reply:
    request = json.loads(text)
    try:
        _check_machine(request["build"], request["directory"], request["shared"])
        task = Task.from_text(request["task"])
        return Reply(result=resolve_name(task.function)(task, engines()))
    except (ProductError, OSError) as error:
        return Reply(error=str(error), bad_input=isinstance(error, InputError), fatal=isinstance(error, FatalError))
    except Exception as error:  # whatever a library raises for one recording must not stop the others
        return Reply(error=f"{type(error).__name__}: {first_line(error)}")


def _check_machine(build: str, directory: str, shared: list[str]) -> None:
    if build != build_name():
        raise FatalError(
            f"the worker on {platform.node()} runs a2of-stream {build_name()}, and this command {build}: "
            "install the same everywhere, and restart the workers"
        )
    try:
        os.chdir(directory)
    except OSError:  # only relative paths need it
        os.chdir("/")
    for path in shared:
        if not os.access(path, os.R_OK):
            raise FatalError(
                f"the worker on {platform.node()} cannot read {Path(directory, path)}: a cluster needs a shared "
                "file system, with the recordings and the outputs at the same paths on every machine"
            )


@cache
def _engines() -> "EngineCache":
    from a2of_stream.datasets.engine_cache import EngineCache  # late: torch is slow to import

    return EngineCache()
