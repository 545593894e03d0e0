"""The brightness that each pixel of the sensor saw, in contrast steps, from its events before and after.

A plain sum of events lags: it lacks the way since the last event, and a pixel whose brightness turns round passes its
last level again without firing. That lag is a distance, a step over the edge's slope, and not a time. So no clock
offset takes it up, and it would pass for a shift of the map.
"""

import numpy as np
from numpy.typing import NDArray

from a2of_stream.common.jit import kernel
from a2of_stream.geometry.calibrate.samples import Sample

NEVER_US = 1e9
# Of each pixel's last event and the one before: the time, the sign, and how many of the asked times lie before it.
# `count` sums the signs up to the older one.
_EVENT = [("t_us", "f4"), ("sign", "i1"), ("passed", "i1")]
_PIXEL = np.dtype([("count", "i4"), *_EVENT, *((f"old_{name}", kind) for name, kind in _EVENT)])


def level_changes(sample: Sample, offsets_us: NDArray[np.float64]) -> NDArray[np.float32]:
    """From the first frame to the second, for each offset that is added to their times. Hot pixels are left in."""
    asked_us = np.concatenate([offsets_us, offsets_us + (sample.after.t_us - sample.before.t_us)])
    rising_us = np.sort(asked_us)
    pixels = np.zeros(sample.sensor_size[0] * sample.sensor_size[1], _PIXEL)
    pixels["t_us"] = sample.chunks[0].start_us - sample.before.t_us
    levels = np.zeros((len(pixels), len(asked_us)), np.float32)
    for chunk in sample.chunks:
        times_us = (chunk.times_us - sample.before.t_us).astype(np.float64)
        _follow(chunk.cells, times_us, chunk.firsts, rising_us, pixels, levels)
    # Two last events without a sign settle what is open.
    everywhere, ends = np.arange(len(pixels), dtype=np.int32) * 2, np.array([0, len(pixels)])
    for _ in range(2):
        _follow(everywhere, np.array([NEVER_US]), ends, rising_us, pixels, levels)
    before, after = np.split(rising_us.searchsorted(asked_us), 2)
    changes = np.array([levels[:, end] - levels[:, start] for start, end in zip(before, after)])
    return changes.reshape(-1, *sample.sensor_size)


@kernel
def _follow(
    cells: NDArray[np.int32],
    times_us: NDArray[np.float64],
    firsts: NDArray[np.int64],
    asked_us: NDArray[np.float64],
    pixels: NDArray[np.void],
    levels: NDArray[np.float32],
) -> None:
    """Each event settles its pixel's `levels` at the asked times that lie between the two events before it."""
    passed = 0
    for tick, t_us in enumerate(times_us):
        while passed < len(asked_us) and asked_us[passed] <= t_us:
            passed += 1
        for index in range(firsts[tick], firsts[tick + 1]):
            at = cells[index] >> 1
            pixel = pixels[at]
            for ask in range(pixel["old_passed"], pixel["passed"]):
                gaps_us = pixel["t_us"] - pixel["old_t_us"], pixel["t_us"] - asked_us[ask], t_us - pixel["t_us"]
                levels[at, ask] = pixel["count"] + _part_step(pixel["old_sign"], pixel["sign"], *gaps_us)
            pixel["count"] += pixel["sign"]
            pixel["old_t_us"], pixel["old_sign"], pixel["old_passed"] = pixel["t_us"], pixel["sign"], pixel["passed"]
            pixel["t_us"], pixel["passed"] = t_us, passed
            pixel["sign"] = (cells[index] & 1) * 2 - 1 if t_us < NEVER_US else 0


@kernel
def _part_step(last: int, coming: int, gap_us: float, until_us: float, next_gap_us: float) -> float:
    """How far a pixel is from the level of its last event, `until_us` before the coming one.

    The numbers are near the means for straight paths through photographs. Only ratios of times count, so they hold at
    any speed.
    """
    if coming == last:
        return last / 2
    rest = last / 4
    return rest + (coming - rest) * max(1 - until_us / max(min(2 * next_gap_us, 0.4 * gap_us), 1), 0) * abs(coming)
