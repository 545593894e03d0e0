"""A pair's start flows on a CPU: from DIS, with PWC-Net's where that is not enough, or from PWC-Net alone."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from a2of_stream.engine.backends.backend import Program
from a2of_stream.engine.dis import Match
from a2of_stream.engine.runner import Layout, StartFlow
from a2of_stream.packets import Image

# PWC-Net is needed if DIS leaves this share of the frames' difference, or if that share times the flow is this long.
MOST_UNEXPLAINED_SHARE, MOST_UNEXPLAINED_PX = 0.65, 5.0


class StartFlows:
    """`inputs` are PWC-Net's: the two frames, and the pair's event tensor."""

    def __init__(self, pwc: Program, inputs: Sequence[Tensor], layout: Layout) -> None:
        self._run_pwc, self._frames, self._size = pwc.bind(inputs), [x.numpy() for x in inputs[:2]], layout.padded_size
        self.tensor = torch.zeros(pwc.outputs[0].shape)
        self._flows, self._by_pwc = self.tensor.numpy()[0], pwc.outputs[0].numpy()[0]

    def find(self, kind: StartFlow) -> None:
        if kind == "pwc":
            self._run_pwc()
            self._flows[...] = self._by_pwc
            return
        match = Match(*map(self._padded_grey, self._frames))
        if kind == "auto" and _needs_pwc(*match.fit()):
            self._run_pwc()
            match.take_better(self._by_pwc)
        self._flows[...] = match.flows

    def _padded_grey(self, frame: Image) -> Image:
        grey = frame[..., 0] if frame.shape[2] == 1 else cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
        below, right = np.subtract(self._size, grey.shape)
        return np.asarray(cv2.copyMakeBorder(grey, 0, below, 0, right, cv2.BORDER_REPLICATE))


def _needs_pwc(length_px: float, unexplained: float) -> bool:
    return unexplained > MOST_UNEXPLAINED_SHARE or unexplained * length_px > MOST_UNEXPLAINED_PX
