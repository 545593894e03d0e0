"""What files leave unsaid, worked out from their numbers. Where the numbers allow two readings, the user is asked."""

from pathlib import Path

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.sources.recordings.contents import Array, Columns
from a2of_stream.sources.recordings.normalise import US_PER, to_pixels
from a2of_stream.sources.recordings.options import Unit

UNIT_NAMES: dict[Unit, str] = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
FRAME_INTERVAL_US = (1_900, 550_000)  # 2 to 500 frames/s: a range narrow enough to fit one unit at most
EVENTS_PER_S = (100, 2e9)
SENSORS = [(128, 128), (180, 240), (260, 346), (240, 304), (320, 320), (480, 640), (720, 1280), (800, 1280)]
COORDINATE_SCALES = (1, 32, 128)


def _unix_unit(t: float) -> Unit | None:
    """Times too large for a clock that counts from a camera's start."""
    return "ns" if t >= 1e17 else "us" if 9e14 <= t < 5e15 else None


def stamp_unit(stamps: Array, origin: object, usual: Unit | None = None) -> Unit:
    """`usual` is the layout's own unit, which settles a tie."""
    if unit := _unix_unit(float(stamps[0])):
        return unit
    if len(stamps) < 2:
        return usual or ("s" if stamps[0] % 1 else "us")
    step = float(np.median(np.diff(stamps)))
    for unit, us in US_PER.items():
        if FRAME_INTERVAL_US[0] <= step * us <= FRAME_INTERVAL_US[1]:
            return unit
    if usual and 10 <= step * US_PER[usual] <= 1e7:
        return usual
    raise InputError(f"{origin}: the frames' times are {step:g} apart, which leaves their unit open: give --stamp-unit")


def event_unit(first: Array, last: float, frames_us: tuple[int, int] | None, path: Path) -> Unit:
    """From the first events' times, the last one's, and the span of the frames."""
    start = float(first[0])
    if unit := _unix_unit(start):
        return unit
    whole = not np.any(first % 1)
    usual: Unit = "us" if whole else "s"
    if frames_us and last > start and frames_us[1] > frames_us[0]:
        shares = {unit: _shared((start * us, last * us), frames_us) for unit, us in US_PER.items()}
        best = max(shares, key=shares.__getitem__)
        if shares[best] >= 0.5 or (shares[best] > 0 and (best == usual or shares[usual] == 0)):
            return best
        if shares[best] > 0:
            raise _open_unit(path, start, last)
    # Sensors tick in microseconds. Coarser times are in a smaller unit, or were rounded.
    ticks = (first - first[0]) * (1e-3 if whole else 1e3)
    coarse = len(np.unique(first)) > 8 and first.dtype != np.float32 and np.abs(ticks - np.rint(ticks)).max() < 4e-4
    span_s = float(first[-1] - first[0]) * US_PER[usual] / 1e6
    if coarse or (len(first) > 1000 and not EVENTS_PER_S[0] * span_s <= len(first) <= EVENTS_PER_S[1] * span_s):
        raise _open_unit(path, start, last)
    return usual


def _shared(a: tuple[float, float], b: tuple[float, float]) -> float:
    return max(0, min(a[1], b[1]) - max(a[0], b[0])) / (max(a[1], b[1]) - min(a[0], b[0]))


def _open_unit(path: Path, start: float, last: float) -> InputError:
    return InputError(
        f"{path}: the events' times run from {start:.15g} to {last:.15g}, which leaves their unit open: "
        "give --time-unit s, ms, us or ns"
    )


def _share_inside(sample: Columns, size: tuple[int, int], scale: int) -> float:
    return float(np.mean((to_pixels(sample.x, scale) < size[1]) & (to_pixels(sample.y, scale) < size[0])))


def coordinate_scale(sample: Columns, size: tuple[int, int], path: Path) -> int:
    """For events that were warped onto frames of this size."""
    for scale in COORDINATE_SCALES:
        if _share_inside(sample, size, scale) >= 0.7:
            reach = max(np.median(sample.x) / size[1], np.median(sample.y) / size[0]) / scale
            if scale == 1 or reach > 0.08:  # or else they are whole pixels of a larger sensor
                return scale
    raise InputError(
        f"{path}: the events reach x = {sample.x.max():g} and y = {sample.y.max():g}, which does not fit frames of "
        f"{size[1]}×{size[0]}: give --sensor-size, or --coordinate-scale if they are stored as multiples"
    )


def sensor_size(sample: Columns, frame_size: tuple[int, int], path: Path) -> tuple[int, int]:
    """For events whose file gives no size."""
    height, width = float(sample.y.max()) + 1, float(sample.x.max()) + 1
    for size in [frame_size, *SENSORS]:
        if 0.98 * size[0] <= height <= size[0] and 0.98 * size[1] <= width <= size[1]:
            return size
    if _share_inside(sample, frame_size, 1) >= 0.95:
        return frame_size
    raise InputError(
        f"{path} does not give the sensor's size, and its events reach x = {width - 1:g} and y = {height - 1:g}, "
        f"beyond the frames' {frame_size[1]}×{frame_size[0]}: give --sensor-size, or --columns if x and y are swapped"
    )
