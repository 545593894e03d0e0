"""Finds corrupt timestamps: a few that lie far from those before and after them, which agree with each other."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from a2of_stream.errors import InputError
from a2of_stream.packets import Break
from a2of_stream.recordings.contents import Array, StoredFrame

MAX_DISORDER_US = 250_000  # a longer step back is an outlier, or a reset of the clock
MAX_FUTURE_RUN = 256  # events in a row
LOOKAHEAD_EVENTS = 2 * MAX_FUTURE_RUN + 1
TAIL_EVENTS = 64
MAX_LAST_STEP = 1000  # times the span of the events before it


def max_outliers(count: int) -> int:
    """Among so many events. More than this are a reset of the clock."""
    return count // 100 + 1


def future_events(t_us: Array, previous_us: int, final: bool) -> NDArray[np.bool_]:
    """Marks each short run far ahead of a longer run that follows it. `final` says that no more events will come."""
    future = np.zeros(len(t_us), bool)
    steps_back = np.flatnonzero(np.diff(t_us) < -MAX_DISORDER_US) + 1
    if len(steps_back) > max_outliers(len(t_us)):
        return future
    longest = min(MAX_FUTURE_RUN, max_outliers(len(t_us)))
    for end in steps_back.tolist():
        before_us = np.append(previous_us, t_us[max(0, end - longest - 1) : end])[-longest - 1 :]
        is_ahead = before_us[::-1] > t_us[end] + MAX_DISORDER_US
        if is_ahead.all():
            continue
        length = int(is_ahead.argmin())
        after_us = t_us[end : end + length + 1]
        enough = len(after_us) > length or (final and len(after_us) == length)
        if length <= end and enough and after_us.max() < t_us[end - 1] - MAX_DISORDER_US:
            future[end - length : end] = True
    return future


def undecided_from(t_us: Array, previous_us: int) -> int:
    """The index of the first jump ahead that is too near the end to be told from a pause, or else the length."""
    start = max(0, len(t_us) - LOOKAHEAD_EVENTS)
    tail_us = t_us[start - 1 :] if start else np.append(previous_us, t_us)
    (jumps,) = (tail_us[1:] - tail_us[:-1] > MAX_DISORDER_US).nonzero()
    return start + int(jumps[0]) if len(jumps) else len(t_us)


def last_time(tail: Array) -> float:
    """The latest of a file's last times, in any unit, unless that one is an outlier."""
    *others, latest = np.sort(tail[-TAIL_EVENTS:].astype(np.float64)).tolist()
    if len(others) == TAIL_EVENTS - 1 and 0 < MAX_LAST_STEP * (others[-1] - others[0]) < latest - others[-1]:
        return float(others[-1])
    return float(latest)


def marked_frames(items: Iterator[StoredFrame | Break]) -> Iterator[tuple[StoredFrame | Break, bool]]:
    """Each item, and whether it is a frame whose time is an outlier. This reads one item ahead."""
    previous_us = None
    item = next(items, None)
    while item is not None:
        try:
            following = next(items, None)
        except InputError:
            yield item, False
            raise
        is_outlier = False
        if isinstance(item, StoredFrame):
            if previous_us is not None and isinstance(following, StoredFrame) and previous_us < following.t_us:
                is_outlier = not previous_us - MAX_DISORDER_US <= item.t_us <= following.t_us + MAX_DISORDER_US
            if not is_outlier:
                previous_us = item.t_us
        yield item, is_outlier
        item = following
