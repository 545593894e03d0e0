"""Runs a back end's programs: `pair` once, then `between` in the fewest batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from torch import Tensor

from a2of_stream.engine.runner import NO_EXTRAS, Download, Extras, Layout, Programs, Runner, SplitPrograms
from a2of_stream.errors import EngineError
from a2of_stream.packets import Flow, Frame, FrameFormat, Image

MAX_SLOTS = 32
SLOTS_BYTES = 512 << 20
_TAU_MARGIN = 1e-4  # the networks take log(τ / (1 − τ))

# Fills event tensors as `EventRing.fill` does.
Fill = Callable[[Tensor, int, int, Sequence[int]], bool]


class Made(NamedTuple):
    """New frames whose last steps are left until they are asked for, so that the engine can run ahead."""

    frames: Callable[[], list[Frame]]
    all_events: bool = True
    download: Download = Download({})  # the last one that they need


@dataclass(frozen=True)
class Batch:
    """New frames, which on a GPU may still be on their way."""

    times_us: Sequence[int]
    all_events: bool
    download: Download
    frame_format: FrameFormat

    def images(self) -> list[Image]:
        arrays = self.download.wait()
        if not np.isfinite(arrays["means"]).all():
            raise EngineError("the engine gave values that are not numbers")
        return [image.reshape(self.frame_format.shape) for image in arrays["levels"]]

    def flows(self) -> Sequence[Flow | None]:
        """(H, W, 4) for each frame, if they were asked for: x and y to the pair's first frame, then to its second."""
        return list(self.download.wait().get("flow", [None] * len(self.times_us)))

    def confidences(self) -> Sequence[Image | None]:
        height, width, _ = self.frame_format
        halves = self.download.wait().get("confidence", [None] * len(self.times_us))
        return [
            None if x is None else np.asarray(cv2.resize(x, None, fx=2, fy=2), np.uint8)[:height, :width]
            for x in halves
        ]

    def frames(self) -> list[Frame]:
        made = zip(self.times_us, self.images(), self.flows(), self.confidences())
        return [Frame(image, t_us, True, flow=flow, confidence=confidence) for t_us, image, flow, confidence in made]

    def lazily(self) -> Made:
        return Made(self.frames, self.all_events, self.download)


def _runner(programs: Programs | SplitPrograms, layout: Layout, slots: int) -> Runner:
    if isinstance(programs, SplitPrograms):
        from a2of_stream.engine.split_runner import SplitRunner  # late: its kernels are slow to import

        return SplitRunner(programs, layout, slots)
    if layout.device == "cpu":
        from a2of_stream.engine.cpu_runner import BatchRunner

        return BatchRunner(programs, layout, slots)
    from a2of_stream.engine.cuda_runner import CudaRunner

    return CudaRunner(programs, layout, slots)


class Engine:
    pairs_at_once = 1

    def __init__(
        self,
        name: str,
        programs: Programs | SplitPrograms,
        layout: Layout,
        most_new_frames: int,
        slots_bytes: int = SLOTS_BYTES,
    ) -> None:
        """One pass over a pair's events serves up to `most_new_frames`, memory allowing. More take further passes."""
        self.name, self.frame_format, self.device = name, layout.frame_format, layout.device
        self.padded_size = layout.padded_size
        self.batch_sizes = sorted(programs.batch_sizes, reverse=True)
        largest, slot_bytes = self.batch_sizes[0], 4 * 4 * layout.padded_size[0] * layout.padded_size[1]
        whole_batches = most_new_frames + -most_new_frames % largest
        self.slots = max(min(whole_batches, MAX_SLOTS, slots_bytes // slot_bytes), largest)
        self._runner = _runner(programs, layout, self.slots)
        self._pair: tuple[Frame, Frame] | None = None  # whose context it holds

    def interpolate(
        self, frame0: Frame, frame1: Frame, times_us: Sequence[int], fill: Fill, extras: Extras = NO_EXTRAS
    ) -> Iterator[Batch]:
        """`times_us` rise, and lie strictly between the frames' own."""
        t0_us, t1_us = frame0.t_us, frame1.t_us
        for number, cuts_us in enumerate(self.passes(times_us)):
            all_events = fill(self._runner.event_tensors[: 1 + len(cuts_us)], t0_us, t1_us, cuts_us)
            if number == 0:
                self._start_pair(frame0, frame1, extras)
            taus = [(t_us - t0_us) / (t1_us - t0_us) for t_us in cuts_us]
            self._runner.start_pass([min(max(tau, _TAU_MARGIN), 1 - _TAU_MARGIN) for tau in taus], extras)
            for start, size in self._spans(len(cuts_us)):
                wanted_us = cuts_us[start : start + size]
                download = self._runner.between(start, size, len(wanted_us), extras)
                yield Batch(wanted_us, all_events, download, self.frame_format)

    def prepare_prediction(
        self, frame0: Frame, frame1: Frame, t_us: int, fill: Fill, extras: Extras = NO_EXTRAS
    ) -> Callable[[], Batch]:
        """Reads the events for `t_us`, which lies after both frames, and returns what runs the predictor on them.

        Calls with the same two frames share their context.
        """
        tensors, is_new = self._runner.event_tensors, self._pair != (frame0, frame1)
        all_events = fill(tensors[:1], frame0.t_us, frame1.t_us, []) if is_new else True
        all_events &= fill(tensors[1:2], frame1.t_us, t_us, [])
        tau = max((t_us - frame1.t_us) / (frame1.t_us - frame0.t_us), _TAU_MARGIN)

        def launch() -> Batch:
            if is_new:
                self._start_pair(frame0, frame1, extras)
            self._runner.start_pass([tau], extras)
            return Batch([t_us], all_events, self._runner.between(0, 1, 1, extras), self.frame_format)

        return launch

    def _start_pair(self, frame0: Frame, frame1: Frame, extras: Extras) -> None:
        follows, self._pair = self._pair is not None and frame0 is self._pair[1], None
        self._runner.start_pair(None if follows else frame0.image, frame1.image, extras)
        self._pair = frame0, frame1

    def passes(self, times_us: Sequence[int]) -> list[Sequence[int]]:
        """The times that each pass over the events serves."""
        return [times_us[first : first + self.slots] for first in range(0, len(times_us), self.slots)]

    def _spans(self, count: int) -> Iterator[tuple[int, int]]:
        """The start and size of each batch. The last may have room to spare, where that saves a batch."""
        start, spare = 0, self._runner.spare_pixels // (self.frame_format.height * self.frame_format.width)
        while (left := count - start) > 0:
            roomy = [size for size in self.batch_sizes if left <= size <= min(left + spare, self.slots - start)]
            size = min(roomy) if roomy else max(size for size in self.batch_sizes if size <= left)
            yield start, size
            start += size
