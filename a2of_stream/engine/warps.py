"""New frames between key frames, by moving the two nearest along the key frames' flows. They cost little."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache, partial

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.engine.cpu_grain import image_detail_energy, image_with_grain
from a2of_stream.engine.dis import dis_flows
from a2of_stream.engine.engine import Batch, Made
from a2of_stream.engine.key_flows import parabola_weights
from a2of_stream.engine.runner import Extras
from a2of_stream.events.maps import shrunk
from a2of_stream.geometry.calibration import pixel_centres
from a2of_stream.packets import Frame, Image

MOST_COARSE_PIXELS = 10_000  # of the images in which flow is found without the network
UNSURE = 64  # the confidence of a frame that no key frame vouches for

Field = NDArray[np.float32]  # (h, w, 2), in the frame's pixels


def key_times_us(t0_us: int, t1_us: int, times_us: Sequence[int], count: int) -> list[int]:
    """Up to `count` of `times_us`, which divide the pair as evenly as they can."""
    if count >= len(times_us):
        return list(times_us)
    even_us = t0_us + (t1_us - t0_us) * np.arange(1, count + 1) / (count + 1)
    return sorted({times_us[index] for index in np.abs(np.subtract.outer(even_us, times_us)).argmin(1)})


class _Motion:
    """The paths of a key frame's pixels."""

    def __init__(self, tau: float, to_first: Field, to_second: Field, scale: int) -> None:
        self._tau, self._to_first, self._to_second, self._scale = tau, to_first, to_second, scale

    def flow(self, start: float, end: float, size: tuple[int, ...]) -> Field:
        """(H, W, 2) from one share of the pair to another."""
        (first0, second0), (first1, second1) = (parabola_weights(self._tau, at) for at in (start, end))
        coarse = cv2.addWeighted(self._to_first, first1 - first0, self._to_second, second1 - second0, 0)
        return np.asarray(cv2.resize(coarse, None, fx=self._scale, fy=self._scale), np.float32)[: size[0], : size[1]]


class _Anchor:
    """A captured frame or a key frame."""

    def __init__(self, frame: Frame, tau: float, motion: _Motion) -> None:
        self.frame, self.tau, self.motion = frame, tau, motion

    @cached_property
    def energy(self) -> float:
        return image_detail_energy(self.frame.image)

    @cached_property
    def _source(self) -> Image:
        """OpenCV warps four channels twice as fast as three."""
        image = self.frame.image
        return image if image.ndim == 2 else np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2RGBA), np.uint8)

    def moved_to(self, tau: float) -> Image:
        """Grey or RGBA."""
        size = self.frame.image.shape[:2]
        points = cv2.add(self.motion.flow(tau, self.tau, size), identity_map(*size))
        return np.asarray(cv2.remap(self._source, points, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))


Keys = Callable[[], list[_Anchor]]


@lru_cache(16)
def identity_map(height: int, width: int) -> Field:
    return pixel_centres((height, width)).astype(np.float32)


class Warper:
    """Makes all of a pair's `times_us`, given the engine's batches for some of them."""

    def __init__(self, first: Frame, second: Frame, times_us: Sequence[int], extras: Extras) -> None:
        self._first, self._second, self._times_us, self._extras = first, second, times_us, extras

    def around(self, key_batches: Iterable[Batch], last_key_us: int) -> Iterator[Made]:
        earlier = None
        for batch in key_batches:
            keys = cache(partial(self._keys, batch))
            frames = partial(self._up_to, keys, earlier, batch.times_us[-1] == last_key_us)
            yield Made(frames, batch.all_events, batch.download)
            earlier = keys

    def without_keys(self) -> Iterator[Made]:
        """With flow from the two frames alone, by OpenCV's dense inverse search."""
        motion = _classical_motion(self._first.image, self._second.image)
        ends = _Anchor(self._first, 0, motion), _Anchor(self._second, 1, motion)
        for t_us in self._times_us:
            yield Made(partial(self._between, *ends, [t_us]))

    def _keys(self, batch: Batch) -> list[_Anchor]:
        keys = []
        for frame, flows in zip(batch.frames(), batch.download.wait()["motion"]):
            tau, scale = self._tau(frame.t_us), 1 << (-(-frame.image.shape[1] // flows.shape[2]) - 1).bit_length()
            to_first, to_second = (np.asarray(cv2.merge(list(planes))) for planes in (flows[:2], flows[2:]))
            keys.append(_Anchor(frame, tau, _Motion(tau, to_first, to_second, scale)))
        return keys

    def _up_to(self, keys: Keys, earlier: Keys | None, ends_pair: bool) -> list[Frame]:
        before, frames = earlier()[-1] if earlier else _Anchor(self._first, 0, keys()[0].motion), []
        for key in keys():
            frames += [*self._between(before, key, self._times_us), key.frame]
            before = key
        if ends_pair:
            frames += self._between(before, _Anchor(self._second, 1, before.motion), self._times_us)
        return frames

    def _between(self, before: _Anchor, after: _Anchor, times_us: Sequence[int]) -> list[Frame]:
        return [self._warped(before, after, t_us) for t_us in times_us if before.frame.t_us < t_us < after.frame.t_us]

    def _warped(self, before: _Anchor, after: _Anchor, t_us: int) -> Frame:
        tau, extras = self._tau(t_us), self._extras
        share = (tau - before.tau) / (after.tau - before.tau)
        image = np.asarray(cv2.addWeighted(before.moved_to(tau), 1 - share, after.moved_to(tau), share, 0), np.uint8)
        if image.ndim == 3:
            image = np.asarray(cv2.cvtColor(image, cv2.COLOR_RGBA2RGB), np.uint8)
        if extras.grain:
            image = image_with_grain(image, before.energy + (after.energy - before.energy) * share)
        flow = confidence = None
        if extras.flow:
            motion = (before if share < 0.5 else after).motion
            flow = np.dstack([motion.flow(tau, end, image.shape) for end in (0, 1)]).astype(np.float16)
        if extras.confidence:
            maps = [x.frame.confidence for x in (before, after) if x.frame.confidence is not None]
            confidence = np.minimum(maps[0], maps[-1]) if maps else np.full(image.shape[:2], UNSURE, np.uint8)
        return Frame(image, t_us, True, flow=flow, confidence=confidence, warped=True)

    def _tau(self, t_us: int) -> float:
        return (t_us - self._first.t_us) / (self._second.t_us - self._first.t_us)


def _classical_motion(first: Image, second: Image) -> _Motion:
    height, width = first.shape[:2]
    scale = next(1 << n for n in range(8) if height * width <= MOST_COARSE_PIXELS * 4**n)
    flows = dis_flows(shrunk(first, scale), shrunk(second, scale), scale)
    forward = np.asarray(cv2.merge(list(flows[:2] - flows[2:])))
    half = cv2.copyMakeBorder(forward, 0, 1, 0, 1, cv2.BORDER_REPLICATE) / np.float32(4)  # for rows that were left over
    return _Motion(0.5, -half, half, scale)
