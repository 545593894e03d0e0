"""Programs on a GPU: one CUDA graph for the pair and one for each batch size, with the transfers beside them."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from a2of_stream.common.cuda import Downloader, GraphPool, Launch, Uploader
from a2of_stream.engine.runner import Download, Extras, Layout, Programs, Runner
from a2of_stream.packets import Image

_MEAN_BYTES = 4
_ROW_ALIGNMENT = 16


class CudaRunner(Runner):
    """A batch's graph finds its slots by a counter on the device, so each program is bound and captured once."""

    spare_pixels = 1 << 19  # by estimate, as long as starting a graph's 100 kernels takes

    def __init__(self, programs: Programs, layout: Layout, slots: int) -> None:
        super().__init__(layout, slots)
        self._programs = programs
        self._incoming = torch.zeros_like(self._frames[0])
        self._schedule = torch.full((1 + slots, 2), 0.5, device=layout.device)  # the next slot, then the controls
        # A row holds a frame and its mean, so that one copy fetches a whole batch.
        self._frame_bytes = math.prod(layout.frame_format)
        row_bytes = -(-(self._frame_bytes + _MEAN_BYTES) // _ROW_ALIGNMENT) * _ROW_ALIGNMENT
        self._results = torch.zeros(slots, row_bytes, dtype=torch.uint8, device=layout.device)
        self._extras: dict[str, Tensor] = {}  # a buffer for each, made when someone first asks for it

        pool = GraphPool()
        self._pair = pool.capture(self._bind_pair())
        self._between = {size: self._capture_between(pool, size) for size in programs.between}
        self._frame_upload = Uploader(self._incoming.shape, torch.uint8)
        self._schedule_upload = Uploader(self._schedule.shape, torch.float32)
        self._download = Downloader()

    def start_pair(self, first: Image | None, second: Image, extras: Extras) -> None:
        if first is not None:
            self._upload(first, lambda: self._frames[1].copy_(self._incoming))
        self._upload(second, self._pair)

    def start_pass(self, taus: Sequence[float], extras: Extras) -> None:
        staging = self._schedule_upload.staging()
        staging[0], staging[1:, 0], staging[1:, 1] = 0, np.resize(taus, len(staging) - 1), extras.grain
        self._schedule_upload.send(self._schedule)
        self._schedule_upload.acquire()
        self._download.acquire()

    def between(self, start: int, size: int, count: int, extras: Extras) -> Download:
        self._between[size]()
        self._schedule_upload.release()
        _, flows, _, confidence = (x[:count] for x in self._programs.between[size].outputs)
        wanted = {}
        if extras.flow:
            wanted["flow"] = self._kept("flow", self._enlarged(flows), start, torch.float16)
        if extras.confidence:
            wanted["confidence"] = self._kept("confidence", confidence, start, torch.uint8)
        if extras.motion:
            wanted["motion"] = self._kept("motion", flows, start, torch.float32)
        (rows, *others), arrival = self._download.fetch([self._results[start : start + count], *wanted.values()])
        arrays = {"levels": rows[:, : self._frame_bytes], "means": rows[:, -_MEAN_BYTES:].view(np.float32)}
        return Download(arrays | dict(zip(wanted, others)), arrival)

    def _upload(self, image: Image, use: Launch) -> None:
        self._frame_upload.staging()[...] = image.reshape(self._incoming.shape)
        self._frame_upload.send(self._incoming)
        self._frame_upload.acquire()
        use()
        self._frame_upload.release()

    def _bind_pair(self) -> Launch:
        (frame0, frame1), incoming = self._frames, self._incoming
        program = self._programs.pair.bind([frame0, frame1, self.event_tensors[:1]])

        def launch() -> None:
            frame0.copy_(frame1)
            frame1.copy_(incoming)
            program()

        return launch

    def _capture_between(self, pool: GraphPool, size: int) -> Launch:
        next_slot, all_controls = self._schedule[0, :1], self._schedule[1:]
        whole, tensors = self.event_tensors[:1], self.event_tensors[1:]
        before, controls = torch.zeros_like(tensors[:size]), all_controls[:size].clone()
        program = self._programs.between[size].bind(
            [whole, before, controls.view(-1, 2, 1, 1), *self._programs.pair.outputs]
        )
        levels, _, means, _ = self._programs.between[size].outputs
        level_rows, mean_rows = self._results[:, : self._frame_bytes], self._results[:, -_MEAN_BYTES:]

        def launch() -> None:
            slots = next_slot.long() + torch.arange(size, device=next_slot.device)
            next_slot.add_(size)
            torch.index_select(tensors, 0, slots, out=before)
            torch.index_select(all_controls, 0, slots, out=controls)
            program()
            level_rows.index_copy_(0, slots, levels.flatten(1).to(torch.uint8))
            mean_rows.index_copy_(0, slots, means.view(-1, 1).view(torch.uint8))

        def warm_up() -> None:
            next_slot.zero_()
            launch()

        return pool.capture(launch, warm_up)

    def _enlarged(self, flows: Tensor) -> Tensor:
        height, width, _ = self._layout.frame_format
        padded = F.interpolate(flows, self._layout.padded_size, mode="bilinear")
        return padded[:, :, :height, :width].permute(0, 2, 3, 1)

    def _kept(self, name: str, maps: Tensor, start: int, dtype: torch.dtype) -> Tensor:
        """In the batch's own slots, since the next batch overwrites the program's outputs during the download."""
        if name not in self._extras:
            self._extras[name] = maps.new_empty(len(self._results), *maps.shape[1:], dtype=dtype)
        return self._extras[name][start : start + len(maps)].copy_(maps)
