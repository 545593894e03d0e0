"""A thread that does the encoding, so that the pipeline does not wait for it."""

import queue
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

Job = TypeVar("Job")


class Worker(Generic[Job]):
    """Does jobs in order. After a failure it discards the rest, and `put` and `finish` raise the error."""

    def __init__(self, do: Callable[[Job], None], name: str, capacity: int = 0) -> None:
        self._do = do
        self._jobs: queue.Queue[Job | None] = queue.Queue(capacity)
        self._error: Exception | None = None
        self._discarding = False
        self._thread = threading.Thread(target=self._work, name=f"a2of-{name}", daemon=True)
        self._thread.start()

    @property
    def waiting(self) -> int:
        return self._jobs.qsize()

    def put(self, job: Job) -> None:
        """Blocks while `capacity` jobs are waiting."""
        if self._error:
            raise self._error
        self._jobs.put(job)

    def wait(self, timeout_s: float | None = None) -> bool:
        """Take no more jobs, and say whether all were done in time."""
        if self._thread.is_alive():
            self._jobs.put(None)
            self._thread.join(timeout_s)
        return not self._thread.is_alive()

    def finish(self) -> None:
        self.wait()
        if self._error:
            raise self._error

    def abandon(self) -> None:
        self._discarding = True
        self.wait()

    def _work(self) -> None:
        while (job := self._jobs.get()) is not None:
            try:
                if not self._discarding:
                    self._do(job)
            except Exception as error:
                self._error, self._discarding = error, True
