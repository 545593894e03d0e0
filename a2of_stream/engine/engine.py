"""Runs a back end's programs on fixed buffers: `pair` once, then `between` in the fewest batches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from a2of_stream.engine.backend import Launch, Program
from a2of_stream.engine.devices import Cuda, Download, Host
from a2of_stream.errors import EngineError
from a2of_stream.records import Flow, Frame, FrameFormat, Image

PAIR = 0  # the key of the pair's program among those of the batch sizes
MAX_SLOTS = 32
SLOTS_BYTES = 512 << 20
_TAU_MARGIN = 1e-4  # the networks take log(τ / (1 − τ))

# Fills event tensors as `EventRing.fill` does.
Fill = Callable[[Tensor, int, int, Sequence[int]], bool]


@dataclass(frozen=True)
class Batch:
    """New frames, which on a GPU may still be on their way."""

    times_us: Sequence[int]
    all_events: bool
    download: Download
    frame_format: FrameFormat
    padded_height: int

    def images(self) -> list[Image]:
        levels, means, *_ = self.download.wait()
        if not np.isfinite(means).all():
            raise EngineError("the engine gave values that are not numbers")
        return list(levels.reshape(-1, *self.frame_format.shape))

    def flows(self) -> Sequence[Flow | None]:
        """(H, W, 4) for each frame, if they were asked for: x and y to the pair's first frame, then to its second."""
        _, _, *flows = self.download.wait()
        if not flows:
            return [None] * len(self.times_us)
        height, width, _ = self.frame_format
        zoom = self.padded_height // flows[0].shape[2]
        enlarged = (cv2.resize(flow.transpose(1, 2, 0), None, fx=zoom, fy=zoom) for flow in flows[0])
        return [flow[:height, :width].astype(np.float16) for flow in enlarged]


class Engine:
    pairs_at_once = 1

    def __init__(
        self,
        name: str,
        programs: Mapping[int, Program],
        frame_format: FrameFormat,
        padded_size: tuple[int, int],
        device: str,
        most_new_frames: int,
        slots_bytes: int = SLOTS_BYTES,
    ) -> None:
        """One pass over a pair's events serves up to `most_new_frames`, memory allowing. More take further passes."""
        self.name, self.frame_format, self.padded_size, self.device = name, frame_format, padded_size, device
        self.batch_sizes = sorted(set(programs) - {PAIR}, reverse=True)
        self._programs = programs
        self._mover = Host() if device == "cpu" else Cuda()
        slot_bytes = 4 * 4 * padded_size[0] * padded_size[1]
        largest = self.batch_sizes[0]
        self._slots = max(
            min(most_new_frames + -most_new_frames % largest, MAX_SLOTS, slots_bytes // slot_bytes), largest
        )
        self._frames = [torch.zeros(frame_format, dtype=torch.uint8, device=device) for _ in range(2)]
        self._tensors = torch.zeros(1 + self._slots, 4, *padded_size, device=device)
        self._taus = {size: torch.full((size, 1, 1, 1), 0.5, device=device) for size in self.batch_sizes}
        self._uploaded: Frame | None = None
        self._pair = self._mover.capture(programs[PAIR].bind([*self._frames, self._tensors[:1]]))
        spans = {span for count in range(1, self._slots + 1) for span in self._spans(count)}
        self._between = {span: self._bind_between(*span) for span in sorted(spans)}

    def interpolate(
        self, frame0: Frame, frame1: Frame, times_us: Sequence[int], fill: Fill, with_flow: bool = False
    ) -> Iterator[Batch]:
        """`times_us` rise, and lie strictly between the frames' own."""
        t0_us, t1_us = frame0.t_us, frame1.t_us
        for number, cuts_us in enumerate(self.passes(times_us)):
            all_events = fill(self._tensors[: 1 + len(cuts_us)], t0_us, t1_us, cuts_us)
            if number == 0:
                self._upload(frame0, frame1)
                self._pair()
            taus = np.clip([(t_us - t0_us) / (t1_us - t0_us) for t_us in cuts_us], _TAU_MARGIN, 1 - _TAU_MARGIN)
            for start, size in self._spans(len(cuts_us)):
                wanted_us = cuts_us[start : start + size]
                self._mover.upload(np.resize(taus[start : start + size], size), self._taus[size])
                self._between[start, size]()
                levels, flows, means = self._programs[size].outputs
                outputs = [levels, means, flows][: 3 if with_flow else 2]
                download = self._mover.download([x[: len(wanted_us)] for x in outputs])
                yield Batch(wanted_us, all_events, download, self.frame_format, self.padded_size[0])

    def passes(self, times_us: Sequence[int]) -> list[Sequence[int]]:
        """The times that each pass over the events serves."""
        return [times_us[first : first + self._slots] for first in range(0, len(times_us), self._slots)]

    def _upload(self, frame0: Frame, frame1: Frame) -> None:
        if frame0 is self._uploaded:
            self._mover.copy(self._frames[1], self._frames[0])
        else:
            self._mover.upload(frame0.image, self._frames[0])
        self._mover.upload(frame1.image, self._frames[1])
        self._uploaded = frame1

    def _spans(self, count: int) -> Iterator[tuple[int, int]]:
        """The start and size of each batch. The last may have room to spare, where that saves a batch."""
        start, spare = 0, self._mover.spare_pixels // (self.frame_format.height * self.frame_format.width)
        while (left := count - start) > 0:
            roomy = [size for size in self.batch_sizes if left <= size <= min(left + spare, self._slots - start)]
            size = min(roomy) if roomy else max(size for size in self.batch_sizes if size <= left)
            yield start, size
            start += size

    def _bind_between(self, start: int, size: int) -> Launch:
        before = self._tensors[1 + start : 1 + start + size]
        inputs = [self._tensors[:1], before, self._taus[size], *self._programs[PAIR].outputs]
        return self._mover.capture(self._programs[size].bind(inputs))
