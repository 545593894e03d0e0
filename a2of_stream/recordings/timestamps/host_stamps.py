"""Frames that the host stamped are late by the camera's latency. Trigger pulses, if it sent any, remove that."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.packets import Break
from a2of_stream.recordings.contents import Array, Damaged, EventTrack, FrameTrack, Reading, StoredFrame
from a2of_stream.recordings.timestamps.pulses import exposure_middles, exposures_us, read_edges

MAX_PERIOD_ERROR = 0.05  # between the frames and the pulses
MAX_JITTER = 0.3  # of the host's stamps, in frame periods
MIN_MATCHED_SHARE = 0.8
MIN_LATENCY = -0.1  # in frame periods; the host's clock is known only roughly


def on_trigger_pulses(track: FrameTrack, events: EventTrack, path: Path, reading: Reading) -> FrameTrack:
    """Finding the pulses takes one pass over the recording, when the first frame is asked for."""
    if reading.options.retimes_frames:
        return track

    @cache
    def corrections() -> dict[int, tuple[int, int | None]]:
        """By the host's stamp: the exact time, and the exposure."""
        host_us = _times_us(track)
        with suppress(InputError):  # pulses that need a flag to be read
            edges, _ = read_edges(events, path, reading)
            if edges and len(host_us) > 2:
                pulses_us = exposure_middles(edges, (len(host_us),), path, reading)
                if (exact_us := matched_times(host_us, pulses_us)) is not None:
                    reading.details["frame times"] = "from the triggers"
                    widths_us = exposures_us(edges, pulses_us)
                    return dict(zip(host_us.tolist(), ((t_us, widths_us.get(t_us)) for t_us in exact_us.tolist())))
        reading.note(
            f"{path}: no trigger pulses fit the frames, so they are put on the sensor's clock by when they reached "
            "the host, and are late by the camera's latency"
        )
        return {}

    def frames() -> Iterator[StoredFrame | Break]:
        for frame in track.frames():
            if isinstance(frame, StoredFrame):
                t_us, exposure_us = corrections().get(frame.t_us, (frame.t_us, None))
                frame = StoredFrame(t_us, frame.load, frame.exposure_us or exposure_us)
            yield frame

    return replace(track, frames=frames)


def _times_us(track: FrameTrack) -> Array:
    times_us: list[int] = []
    with suppress(Damaged):
        times_us.extend(frame.t_us for frame in track.frames() if isinstance(frame, StoredFrame))
    return np.array(times_us, np.int64)


def matched_times(host_us: Array, pulses_us: Array) -> Array | None:
    """The pulse just before each frame, if the two keep step. A frame without one moves by the usual latency."""
    if len(pulses_us) < 2:
        return None
    period_us = float(np.median(np.diff(pulses_us)))
    if not abs(np.median(np.diff(host_us)) - period_us) < MAX_PERIOD_ERROR * period_us:
        return None

    def pulse_before(t_us: Array) -> Array:
        return pulses_us[(np.searchsorted(pulses_us, t_us, "right") - 1).clip(0)]

    latencies_us = host_us - pulse_before(host_us - MIN_LATENCY * period_us)
    expected_us = host_us - np.quantile(latencies_us, 0.5, method="lower")
    nearest_us = pulse_before(expected_us + period_us / 2)
    matched = np.abs(nearest_us - expected_us) < MAX_JITTER * period_us
    return np.where(matched, nearest_us, expected_us) if np.mean(matched) >= MIN_MATCHED_SHARE else None
