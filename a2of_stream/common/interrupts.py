"""Holds Ctrl-C, SIGTERM and SIGHUP back during steps that must not be torn."""

import contextlib
import signal
import threading
from collections.abc import Iterator

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # Python runs handlers nowhere else
        yield
        return
    caught: list[int] = []
    handlers = {}
    try:
        for number in STOP_SIGNALS:
            handlers[number] = signal.signal(number, lambda number, _: caught.append(number))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])
