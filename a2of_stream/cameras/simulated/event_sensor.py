"""The model of an event sensor that the simulated camera and training share.

`Pixels` works on NumPy arrays and on torch tensors alike, and this module imports only NumPy.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from a2of_stream.errors import InputError
from a2of_stream.packets import Events, make_events, no_events

Array = Any  # a NumPy array or a torch tensor; in `Traits` also a number


@dataclass(frozen=True)
class Traits:
    """How a sensor responds. Each is a number, or an array that broadcasts over the pixels."""

    on_step: Array = 0.2  # the rise in log brightness that fires an event
    off_step: Array = 0.2
    on_noise_hz: Array = 0.05
    off_noise_hz: Array = 0.05
    dark: Array = 0.04  # dark current, as a share of full brightness
    lag_s: Array = 2e-4  # the photoreceptor's time constant at mid grey; it is slower in the dark
    jitter: Array = 0.03  # noise on the level, in steps
    max_rate_hz: Array = 1e4  # of one pixel: the inverse of its refractory period
    forgetting: Array = 0.0  # the share of the change beyond the last whole step that firing loses
    delivered: Array = 1.0  # the share of the events that get through the read-out


class Pixels:
    """The state of every pixel. `xp` is `numpy` or `torch`, and `uniform(like)` draws from [0, 1) in that shape."""

    def __init__(self, light: Array, traits: Traits, xp: ModuleType, uniform: Callable[[Array], Array]) -> None:
        self.traits, self.xp, self.uniform = traits, xp, uniform
        self.level = xp.log(light + traits.dark)
        # A sensor that has been running is part of the way to its next event.
        self.reference = self.level + (uniform(light) - 0.5) * (0.7 * (traits.on_step + traits.off_step))

    def step(self, light: Array, elapsed_s: float) -> tuple[Array, Array]:
        """Move on to `light` (brightness, 0 to 1), and give each pixel's count of ON and of OFF events on the way."""
        xp, traits = self.xp, self.traits
        response = 1 - xp.exp(xp.sqrt(light + 0.03) * (-elapsed_s / 0.3**0.5 / traits.lag_s))
        self.level = self.level + (xp.log(light + traits.dark) - self.level) * response
        gap = self.level - self.reference + (self.uniform(light) - 0.5) * (12**0.5 * traits.jitter) * traits.on_step
        ons, offs = xp.floor(gap.clip(min=0) / traits.on_step), xp.floor((-gap).clip(min=0) / traits.off_step)
        self.reference = self.reference + ons * traits.on_step - offs * traits.off_step
        self.reference = self.reference + (self.level - self.reference) * (ons + offs).clip(max=1) * traits.forgetting
        most, rounding, luck = traits.max_rate_hz * elapsed_s, self.uniform(light) * 0.999, self.uniform(light)
        return (
            xp.floor(ons.clip(max=most) * traits.delivered + rounding) + (luck < traits.on_noise_hz * elapsed_s),
            xp.floor(offs.clip(max=most) * traits.delivered + rounding) + (1 - luck < traits.off_noise_hz * elapsed_s),
        )


class EventSensor:
    """Turns grey frames, one after another, into events. `mismatch` is the spread of the pixels' steps."""

    def __init__(self, traits: Traits | None = None, seed: int = 0, mismatch: float = 0.05) -> None:
        self._traits, self._mismatch = traits or Traits(), mismatch
        self._random = np.random.default_rng(seed)
        self._pixels: Pixels | None = None
        self._t_us = 0

    def see(self, frame: NDArray[np.floating], t_us: int) -> Events:
        """The events since the last frame, in (its time, `t_us`] and in order. `frame` is (H, W), from 0 to 1."""
        light, start_us, elapsed_us = np.asarray(frame, np.float32), self._t_us, int(t_us) - self._t_us
        if self._pixels is None:
            on, off = np.exp(self._random.standard_normal((2, *light.shape), np.float32) * self._mismatch)
            traits = replace(self._traits, on_step=self._traits.on_step * on, off_step=self._traits.off_step * off)
            self._pixels = Pixels(light, traits, np, lambda like: self._random.random(like.shape, np.float32))
            self._t_us = int(t_us)
            return no_events()
        if elapsed_us <= 0:
            raise InputError(f"the times of frames must rise, but {t_us} µs follows {start_us} µs")
        self._t_us = int(t_us)
        counts = np.stack(self._pixels.step(light, elapsed_us * 1e-6)).reshape(-1)
        active = np.flatnonzero(counts > 0)
        fired = counts[active].astype(np.int64)
        rank = np.arange(fired.sum()) - np.repeat(fired.cumsum() - fired, fired)
        # A pixel's events are evenly spaced, as under a steady change of log brightness.
        share = (rank + np.repeat(self._random.random(len(active)), fired)) / np.repeat(fired, fired)
        order = np.argsort(share)
        off, y, x = np.unravel_index(np.repeat(active, fired)[order], (2, *light.shape))
        return make_events(start_us + 1 + (share[order] * elapsed_us).astype(np.int64), x, y, off == 0)
