"""Events on a GPU. They are gathered into few uploads, and two CUDA graphs turn a pair's into its tensors."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from a2of_stream.common.cuda import GraphPool, Launch, Uploader
from a2of_stream.events.correction import BLOCK_PX, MOST_BURSTS, MOST_HOT_PIXELS
from a2of_stream.events.remapping import Remapping
from a2of_stream.events.store import EventStore, Request, spans, write_into
from a2of_stream.events.tensor import accumulate, add_events, gathered, is_false

UPLOAD_EVENTS = 1 << 19
CHUNK_EVENTS = (1 << 14, 1 << 17, 1 << 20)  # a graph has fixed shapes, so there is one for each of these
MOST_HALF_COUNT = 60_000  # float16 overflows just above
MOST_STACKS = 16
_NEVER_US = np.iinfo(np.int64).max


class CudaStore(EventStore):
    first_capacity = 1 << 21

    def __init__(self, device: str, max_events: int, remapping: Remapping | None) -> None:
        super().__init__(device, max_events, remapping)
        self._words = torch.zeros(self.capacity, 2, dtype=torch.int64, device=device)
        self._upload = Uploader((min(UPLOAD_EVENTS, self.capacity), 2), torch.int64)
        self._staging = self._upload.staging()
        self._staged_start = self._staged_end = 0
        self._graphs: list[_FillGraphs] = []  # one for each engine, the last one used first

    def write(self, start: int, words: NDArray[np.int64]) -> None:
        if start != self._staged_end:
            self._send()
            self._staged_start = self._staged_end = start
        while len(words):
            room = self._staging[self._staged_end - self._staged_start :]
            part, words = words[: len(room)], words[len(room) :]
            room[: len(part)] = part
            self._staged_end += len(part)
            if len(part) == len(room):
                self._send()

    def resize(self, capacity: int, start: int, end: int) -> None:
        larger = self._words.new_zeros(capacity, 2)
        self._send()
        self._upload.acquire()
        write_into(larger, start, *spans(self._words, start, end))
        self._upload.release()
        self._words, self.capacity, self._graphs = larger, capacity, []

    def fill(self, out: Tensor, start: int, end: int, request: Request) -> None:
        self._send()
        self._upload.acquire()
        graphs = next((graphs for graphs in self._graphs if graphs.serves(out)), None)
        others = [other for other in self._graphs if other is not graphs][:MOST_STACKS]
        self._graphs = others  # after an error its sums are not zero
        graphs = graphs or _FillGraphs(self._words, out, request.size, self._remapping)
        graphs.fill(len(out), start, end, request)
        self._graphs = [graphs, *others]
        self._upload.release()

    def _send(self) -> None:
        if self._staged_end > self._staged_start:
            self._upload.send(*spans(self._words, self._staged_start, self._staged_end))
            self._staging, self._staged_start = self._upload.staging(), self._staged_end


class _FillGraphs:
    """For the first slots of one `out`. What changes from pair to pair is data on the device."""

    def __init__(self, words: Tensor, out: Tensor, size: tuple[int, int], remapping: Remapping | None) -> None:
        self._words, self._out, self._size, self._remapping = words, out, size, remapping
        height, width = out.shape[2:]
        self._padded_size = max(height, size[0]), max(width, size[1])
        slices_size = (remapping and remapping.sensor_size) or self._padded_size
        self._slices = out.new_zeros(len(out), 4, *slices_size, dtype=torch.float32)  # zero between fills
        # The next event, the end of the events, t0 and t1; the cuts; the bursts; the hot pixels; the blocks' sources.
        lengths = 4, len(out), 2 * MOST_BURSTS, MOST_HOT_PIXELS + 1, 2 * (height // BLOCK_PX) * (width // BLOCK_PX)
        *self._starts, length = np.cumsum(lengths).tolist()
        self._request = words.new_zeros(length)  # so far it asks for no event
        self._pool = GraphPool()
        self._adders = {count: self._pool.capture(self._adder(count)) for count in CHUNK_EVENTS}
        self._finishers: dict[tuple[int, bool], Launch] = {}
        self._upload = Uploader(self._request.shape, torch.int64)

    def serves(self, out: Tensor) -> bool:
        same_memory = out.data_ptr() == self._out.data_ptr() and out.dtype == self._out.dtype
        return same_memory and out.shape[1:] == self._out.shape[1:] and len(out) <= len(self._out)

    def fill(self, slots: int, start: int, end: int, request: Request) -> None:
        if (kind := (slots, request.sources is not None)) not in self._finishers:
            self._finishers[kind] = self._pool.capture(self._finisher(*kind))
            self._upload.release()  # the capture's warm-up reads the request
        *lists, sources = np.split(self._upload.staging(), self._starts)
        window = start, end, request.t0_us, request.t1_us
        for target, values in zip(lists, (window, request.cuts_us, *request.false_events)):
            target[: len(values)], target[len(values) :] = values, _NEVER_US
        if request.sources is None:
            self._upload.send(self._request[: self._starts[-1]])
        else:
            sources[:] = request.sources.reshape(-1)
            self._upload.send(self._request)
        self._upload.acquire()
        while start < end:
            count = next((count for count in CHUNK_EVENTS if count >= end - start), CHUNK_EVENTS[-1])
            self._adders[count]()
            start += count
        self._finishers[kind]()
        self._upload.release()

    def _adder(self, count: int) -> Launch:
        ring, slices, remapping = self._words, self._slices, self._remapping
        position, end, window_us, cuts_us, bursts_us, hot_pixels, _ = self._request.tensor_split([1, 2, *self._starts])

        def launch() -> None:
            numbers = position + torch.arange(count, device=ring.device)
            position.add_(count)
            words = ring.index_select(0, numbers % len(ring))
            words[:, 0].masked_fill_((numbers >= end) | is_false(words, bursts_us, hot_pixels), _NEVER_US)
            if remapping:
                remapping.move_events(words)
            add_events(slices, words, window_us, cuts_us)

        return launch

    def _finisher(self, slots: int, gathers: bool) -> Launch:
        out, slices, remapping = self._out[:slots], self._slices[:slots], self._remapping

        def launch() -> None:
            accumulate(slices)
            stack = remapping.finish(slices, self._padded_size) if remapping else slices
            if gathers:
                sources = self._request[self._starts[-1] :].view(out.shape[2] // BLOCK_PX, -1, 2)
                stack = gathered(stack, sources, self._size)
            out.copy_(stack[:, :, : out.shape[2], : out.shape[3]])
            if out.dtype == torch.float16:
                out[:, :2].clamp_(max=MOST_HALF_COUNT)
            slices.zero_()

        return launch
