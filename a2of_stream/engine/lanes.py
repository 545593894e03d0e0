"""Several pairs at once, on an engine each. Cores that share a pair would spend much of their time waiting."""

from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from queue import SimpleQueue

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from a2of_stream.engine.engine import Batch, Engine, Fill
from a2of_stream.engine.runner import NO_EXTRAS, Download, Extras
from a2of_stream.packets import Frame


class _Pending(Download):
    def __init__(self, made: Future[dict[str, NDArray]]) -> None:
        self._made = made

    def arrived(self) -> bool:
        return self._made.done()

    def wait(self) -> dict[str, NDArray]:
        return self._made.result()


class Lanes:
    """Stands in for an `Engine` where the rate counts and the latency does not. Each pass is one batch."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        self._first = first = engines[0]
        self.name, self.frame_format, self.device = first.name, first.frame_format, first.device
        self.batch_sizes, self.slots, self.pairs_at_once = first.batch_sizes, first.slots, len(engines)
        self._threads, self._free = ThreadPoolExecutor(len(engines), "lane"), SimpleQueue[Engine]()
        for engine in engines:
            self._free.put(engine)

    def interpolate(
        self, frame0: Frame, frame1: Frame, times_us: Sequence[int], fill: Fill, extras: Extras = NO_EXTRAS
    ) -> Iterator[Batch]:
        """A batch comes once its events have been read, so the caller may then change the ring."""
        for cuts_us in self._first.passes(times_us):
            filled: Future[bool] = Future()
            made = self._threads.submit(self._make, frame0, frame1, cuts_us, fill, extras, filled)
            wait(list[Future]([filled, made]), return_when=FIRST_COMPLETED)
            if not filled.done():
                made.result()  # raises what `fill` did
            yield Batch(cuts_us, filled.result(), _Pending(made), self.frame_format)

    def _make(
        self, frame0: Frame, frame1: Frame, times_us: Sequence[int], fill: Fill, extras: Extras, filled: Future[bool]
    ) -> dict[str, NDArray]:
        def fill_and_tell(out: Tensor, t0_us: int, t1_us: int, cuts_us: Sequence[int]) -> bool:
            filled.set_result(fill(out, t0_us, t1_us, cuts_us))
            return filled.result()

        engine = self._free.get()
        try:
            parts = [
                batch.download.wait() for batch in engine.interpolate(frame0, frame1, times_us, fill_and_tell, extras)
            ]
            return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        finally:
            self._free.put(engine)
