"""The events that pairs still need, kept on the engine's device."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from a2of_stream.events import tensor
from a2of_stream.records import REORDER_US, EventBatch, event_words

FIRST_CAPACITY = 1 << 16
MAX_EVENTS = 1 << 24  # 256 MiB


class _Held(NamedTuple):
    end: int  # counts every event ever pushed
    until_us: int


class EventRing:
    """Grows to what the stream needs, up to `max_events`, and then overwrites its oldest events.

    The host remembers where each batch ends, so it finds a pair's events without asking the device.
    """

    def __init__(self, device: str = "cpu", max_events: int = MAX_EVENTS) -> None:
        self._max_events = max_events
        self._words = torch.empty(min(FIRST_CAPACITY, max_events), 2, dtype=torch.int64, device=device)
        self._batches: deque[_Held] = deque()
        self._start = self._end = 0
        self._lost_until_us: int | None = None
        self._upload = torch.cuda.Stream(device) if self._words.is_cuda else None
        self._fill = tensor.fill_tensors
        if self._upload is None:
            from a2of_stream.events import cpu_kernel  # a GPU host need not have Numba

            self._fill = cpu_kernel.fill_tensors

    def push(self, batch: EventBatch) -> int:
        """Returns how many events, needed still, had to go."""
        if len(batch.events) == 0:
            return 0
        self._grow(self._end + len(batch.events) - self._start)
        self._end += len(batch.events)
        self._batches.append(_Held(self._end, batch.until_us))
        words = event_words(batch.events[-len(self._words) :])
        self._write(self._end - len(words), torch.from_numpy(words if words.flags.writeable else words.copy()))
        lost = max(0, self._end - len(self._words) - self._start)
        if lost:
            self._start += lost
            self._lost_until_us = next(held.until_us for held in self._batches if held.end >= self._start)
            while self._batches[0].end <= self._start:
                self._batches.popleft()
        return lost

    def release(self, t_us: int) -> None:
        """No pair will ask again for events up to `t_us`."""
        while self._batches and self._batches[0].until_us <= t_us:
            self._start = self._batches.popleft().end

    def clear(self) -> None:
        """No pair will ask again for any of the events that it holds."""
        self._batches.clear()
        self._start = self._end

    def fill(self, out: Tensor, t0_us: int, t1_us: int, cuts_us: Sequence[int]) -> bool:
        """Fill `out` as `tensor.fill_tensors` does. Returns False if some of the pair's events were overwritten."""
        end = next((held.end for held in self._batches if held.until_us > t1_us + REORDER_US), self._end)
        cuts = torch.tensor(cuts_us, dtype=torch.int64)
        if self._upload is not None:
            cuts = cuts.pin_memory().to(out.device, non_blocking=True)
            torch.cuda.current_stream().wait_stream(self._upload)
        self._fill(out, self._spans(self._start, end), t0_us, t1_us, cuts)
        if self._upload is not None:
            self._upload.wait_stream(torch.cuda.current_stream())  # the next upload may overwrite what was just read
        return self._lost_until_us is None or self._lost_until_us <= t0_us

    def _spans(self, start: int, end: int) -> list[Tensor]:
        at = start % len(self._words)
        first = self._words[at : at + end - start]
        return [span for span in (first, self._words[: end - start - len(first)]) if len(span)]

    def _write(self, start: int, words: Tensor) -> None:
        if self._upload is not None and not words.is_cuda:
            words = words.pin_memory()
        spans = self._spans(start, start + len(words))
        for span, part in zip(spans, words.split([len(span) for span in spans])):
            if self._upload is None:
                span.numpy()[:] = part.numpy()  # torch would wake its thread pool, which then spins beside the engine's
            else:
                with torch.cuda.stream(self._upload):
                    span.copy_(part, non_blocking=True)

    def _grow(self, needed: int) -> None:
        if needed <= len(self._words) or len(self._words) == self._max_events:
            return
        at, held = self._start, self._spans(self._start, self._end)
        self._words = self._words.new_empty(min(2 * needed, self._max_events), 2)
        if self._upload is not None:
            torch.cuda.synchronize()  # the new memory may have just been another stream's
        for span in held:
            self._write(at, span)
            at += len(span)
        if self._upload is not None:
            self._upload.synchronize()  # before the old memory is freed
