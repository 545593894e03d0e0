"""Trigger edges to the middles of exposures."""

from pathlib import Path

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.recordings.contents import Array, Damaged, Edges, EventTrack, Reading
from a2of_stream.recordings.timestamps.numbering import MAX_JITTER, regular_positions

MAX_EDGES = 1 << 24


def read_edges(track: EventTrack, path: Path, reading: Reading) -> tuple[Edges | None, bool]:
    """The edges of the frame camera's line, if there are any, and whether the file is cut. This reads all of it."""
    parts, count, cut = [], 0, False
    try:
        for chunk in track.chunks():
            if isinstance(chunk, Edges):
                parts.append(chunk)
                if (count := count + len(chunk.t_us)) > MAX_EDGES:
                    raise InputError(f"{path} has more than the limit of {MAX_EDGES} trigger edges")
    except Damaged:
        cut = True
    if not count:
        return None, cut
    t_us, rising, channels = map(np.concatenate, zip(*parts))
    channel = track.trigger_channel if reading.options.trigger_channel is None else reading.options.trigger_channel
    present = np.unique(channels).tolist()
    ambiguous = channel is None and len(present) > 1
    absent = reading.options.trigger_channel is not None and channel not in present
    if ambiguous or absent:
        raise InputError(f"{path} has triggers on the channels {present}: choose one with --trigger-channel")
    keep = np.flatnonzero(channels == (present[0] if channel is None else channel))
    keep = keep[np.argsort(t_us[keep], kind="stable")]
    if not len(keep):
        return None, cut
    return Edges(t_us[keep].astype(np.int64), rising[keep] > 0, channels[keep]), cut


def exposure_middles(edges: Edges, frame_counts: tuple[int, ...], path: Path, reading: Reading) -> Array:
    """`frame_counts` are the numbers of pulses that would fit the frames."""
    t_us, rising, _ = edges
    if rising.all() or not rising.any():
        reading.note(
            f"{path} has one trigger edge per frame, which is taken as the middle of its exposure; "
            "if it is the start, give half the exposure as --time-offset-us"
        )
        return t_us
    starts_rising = _starts_rising(edges, frame_counts, path, reading)
    reading.details["exposures start at"] = "rising edges" if starts_rising else "falling edges"
    is_start = rising == starts_rising
    whole = np.flatnonzero(is_start[:-1] & ~is_start[1:])
    if not len(whole):
        return t_us[:0]
    width_us = np.median(t_us[whole + 1] - t_us[whole])
    middles_us = (t_us[whole] + t_us[whole + 1]) // 2
    # An edge whose partner was lost still marks a frame, except where the recording begins or ends in a pulse.
    lone = np.setdiff1d(np.arange(1, len(t_us) - 1), np.concatenate([whole, whole + 1]))
    lone_us = t_us[lone] + np.where(is_start[lone], 1, -1) * int(width_us // 2)
    middles_us = np.sort(np.concatenate([middles_us, lone_us]))
    if len(middles_us) > max(2, *frame_counts):  # a bouncing line doubles a pulse
        steps_us = np.diff(middles_us)
        middles_us = middles_us[np.append(True, steps_us > 0.1 * np.quantile(steps_us, 0.75))]
    return middles_us


def exposures_us(edges: Edges, middles_us: Array) -> dict[int, int]:
    """The width of the pulse around each middle, where both of its edges were recorded."""
    t_us, rising, _ = edges
    end = np.searchsorted(t_us, middles_us, "right").clip(0, len(t_us) - 1)
    start = (end - 1).clip(0)
    whole = (rising[start] != rising[end]) & ((t_us[start] + t_us[end]) // 2 == middles_us)
    return dict(zip(middles_us[whole].tolist(), (t_us[end] - t_us[start])[whole].tolist()))


def _starts_rising(edges: Edges, frame_counts: tuple[int, ...], path: Path, reading: Reading) -> bool:
    """An EVK4 inverts its input, and a camera may invert its output, so the file has to tell."""
    if reading.options.trigger_edge:
        return reading.options.trigger_edge == "rising"
    t_us, rising, _ = edges
    ups = np.flatnonzero(rising[:-1] & ~rising[1:])
    downs = np.flatnonzero(~rising[:-1] & rising[1:])
    if rising[0] != rising[-1] and len(ups if rising[0] else downs) in frame_counts:
        return bool(rising[0])  # the line idled before the first frame and after the last
    if not len(ups) or not len(downs):
        return bool(len(ups))
    high_us, low_us = (float(np.median(t_us[at + 1] - t_us[at])) for at in (ups, downs))
    shorter_is_first = (high_us < low_us) == rising[0]
    if min(high_us, low_us) < (0.9 if shorter_is_first else 0.5) * max(high_us, low_us):
        return high_us < low_us
    raise InputError(
        f"{path}: the trigger line is high for {high_us:.0f} µs and low for {low_us:.0f} µs, and either may be the "
        "exposure: give the edge that starts it with --trigger-edge rising or falling"
    )


def fill_gaps(times_us: Array, count: int) -> Array | None:
    """The times with lost pulses put back, if that makes them just `count`."""
    if len(times_us) < 4:
        return None
    positions = regular_positions(times_us, MAX_JITTER)
    if positions[-1] + 1 != count:
        return None
    return times_us[0] + np.rint(np.interp(np.arange(count), positions, times_us - times_us[0])).astype(np.int64)
