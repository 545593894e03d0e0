"""A recording's pairs for training: the loop as in `evaluate`, with their event tensors kept in place of new frames."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from a2of_stream.engine.engine import Made
from a2of_stream.engine.graphs import padded_size
from a2of_stream.engine.runner import NO_EXTRAS, Extras
from a2of_stream.evaluation.withholding import WithheldTimes, true_frames
from a2of_stream.events.maps import TILE_PX
from a2of_stream.packets import Frame
from a2of_stream.pipeline.frame_maker import Maker, Plan
from a2of_stream.pipeline.recording_input import Input
from a2of_stream.pipeline.replay import play


class TruePair(NamedTuple):
    frame0: Frame
    frame1: Frame
    truths: list[Frame]
    event_tensors: Callable[[Sequence[int]], Tensor]  # the stack for some of the truths' times; only during the visit


class _Visitor(Maker):
    def __init__(self, source: Input, visit: Callable[[TruePair], None]) -> None:
        super().__init__(source.geometry, "cpu")
        self._geometry, self._visit = source.geometry, visit

    def interpolate(
        self, first: Frame, second: Frame, times_us: Sequence[int], plan: Plan, keys: int, extras: Extras = NO_EXTRAS
    ) -> Iterator[Made]:
        def event_tensors(cuts_us: Sequence[int]) -> Tensor:
            height, width, _ = self.frame_format
            stack = torch.empty(1 + len(cuts_us), 4, *padded_size(self.frame_format, TILE_PX))
            self.filler(plan)(stack, first.t_us, second.t_us, cuts_us)
            return stack[:, :, :height, :width]

        self._visit(TruePair(first, second, true_frames(first, second, self._geometry), event_tensors))
        return iter(())


def visit_pairs(source: Input, visit: Callable[[TruePair], None]) -> None:
    """`source` is from `prepare_withheld`."""
    play(source, _Visitor(source, visit), [], WithheldTimes())
