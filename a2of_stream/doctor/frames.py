"""What the frames alone tell: their pace, their exposure and their marks."""

from collections.abc import Iterator

import numpy as np

from a2of_stream.doctor.findings import Finding, ok, problem
from a2of_stream.packets import Frame


class FrameCounts:
    def __init__(self) -> None:
        self._times_us: list[int] = []
        self._levels = np.zeros(256, np.int64)
        self._last_degraded: str | None = None

    def add(self, frame: Frame) -> None:
        self._times_us.append(frame.t_us)
        self._levels += np.bincount(frame.image[::8, ::8].reshape(-1), minlength=256)
        self._last_degraded = frame.degraded

    def findings(self) -> Iterator[Finding]:
        steps_us = np.diff(self._times_us)
        if len(steps_us) == 0:
            return
        usual_us = np.median(steps_us)
        missing = int((np.round(steps_us / usual_us) - 1).clip(0).sum())
        text = f"{1e6 / usual_us:.4g} a second, {missing or 'none'} of {len(self._times_us) + missing} missing"
        if missing > 0.01 * len(self._times_us):
            advice = "Shorten the exposure, lower the frame rate, or give each camera a USB controller of its own."
            yield problem("frames", text, advice)
        else:
            yield ok("frames", text)
        black, white = self._levels[:8].sum() / self._levels.sum(), self._levels[253:].sum() / self._levels.sum()
        if black > 0.9:
            yield problem(
                "exposure", f"{black:.0%} of the pixels are black", "Open the lens, or raise exposure or gain."
            )
        if white > 0.3:
            yield problem("exposure", f"{white:.0%} of the pixels are white", "Lower the exposure or the gain.")
        if self._last_degraded:
            advice = "Check the trigger wire and its settings. With no wire, keep something moving in view."
            yield problem("frame times", f"at the end, frames are still marked '{self._last_degraded}'", advice)
