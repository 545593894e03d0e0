"""The first events of a file, as stored, from which its unit and its sensor's size are inferred."""

import numpy as np

from a2of_stream.recordings.contents import Array, Columns, Damaged, EventTrack

SAMPLE_EVENTS = 1 << 17
MAX_TIED_SHARE = 0.01
MAX_FINITE = 1e30


def first_events(track: EventTrack, except_at: float | None = None) -> Columns | None:
    """`except_at` is a stored time whose events are skipped."""
    parts = []
    count = 0
    try:
        for chunk in track.chunks():
            if not isinstance(chunk, Columns):
                continue
            if except_at is not None:
                keep = chunk.t != except_at
                chunk = Columns(*(column[keep] for column in chunk))
            if len(chunk.t):
                parts.append([column[:SAMPLE_EVENTS] for column in chunk])
                count += len(chunk.t)
            if count >= SAMPLE_EVENTS:
                break
    except Damaged:
        if not parts and except_at is None:
            raise
    if not parts:
        return None
    columns = [np.concatenate(column) for column in zip(*parts)]
    finite = np.all([np.abs(column.astype(np.float64)) < MAX_FINITE for column in columns[:3]], 0)
    return Columns(*(column[finite] for column in columns)) if finite.any() else None


def after_first_burst(track: EventTrack, sample: Columns) -> tuple[Array, int]:
    """The first times that advance, and how many events share the first of all. A file may begin with every pixel."""
    burst = int(np.count_nonzero(sample.t == sample.t[0]))
    if burst > max(1, MAX_TIED_SHARE * len(sample.t)):
        sample = first_events(track, except_at=sample.t[0]) or sample
    return sample.t, burst
