"""Exponential back-off between attempts."""

import time


class Backoff:
    """After `free_retries` that come at once, each wait is twice as long as the last, from `first_s` to `most_s`."""

    def __init__(self, first_s: float, most_s: float, free_retries: int = 1) -> None:
        self._first_s, self._most_s, self._free_retries = first_s, most_s, free_retries
        self.failures, self._wait_s, self._due_s = 0, 0.0, 0.0

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._due_s

    def failed(self) -> None:
        self.failures += 1
        if self.failures > self._free_retries:
            self._wait_s = min(max(2 * self._wait_s, self._first_s), self._most_s)
        self._due_s = time.monotonic() + self._wait_s

    def reset(self) -> None:
        self.failures, self._wait_s, self._due_s = 0, 0.0, 0.0
