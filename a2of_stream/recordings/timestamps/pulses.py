"""A recording's trigger edges: their channel, their polarity, and the pulses that fit its frames."""

from pathlib import Path

import numpy as np

from a2of_stream.common.trigger_edges import (
    RINGING_US,
    pulse_middles,
    with_lost_pulses,
    without_echoes,
    without_ringing,
)
from a2of_stream.errors import InputError
from a2of_stream.recordings.contents import Array, Damaged, Edges, EventTrack, Reading
from a2of_stream.recordings.timestamps.numbering import MAX_JITTER, regular_positions

MAX_EDGES = 1 << 24
MIN_GAP = 0.1  # between two pulses, in frame periods
# The shorter of the line's two states is the exposure, if their lengths differ so much.
MAX_RATIO_IF_FIRST, MAX_RATIO = 0.9, 0.5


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
    middles_us, _ = pulse_middles(t_us, rising == starts_rising)
    if len(middles_us) > max(2, *frame_counts):  # a bouncing line doubles pulses
        least_gap_us = MIN_GAP * np.quantile(np.diff(middles_us), 0.75)
        t_us, rising = without_ringing(t_us, rising, min(RINGING_US, least_gap_us))
        t_us, rising = without_echoes(t_us, rising, least_gap_us)
        middles_us, _ = pulse_middles(t_us, rising == starts_rising)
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
    if min(high_us, low_us) < (MAX_RATIO_IF_FIRST if shorter_is_first else MAX_RATIO) * max(high_us, low_us):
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
    return with_lost_pulses(times_us, positions) if positions[-1] + 1 == count else None
