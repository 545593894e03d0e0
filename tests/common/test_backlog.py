import numpy as np

from a2of_stream.common import backlog
from a2of_stream.packets import EVENT_DTYPE, make_events


def filled(*batches):
    held = backlog.Backlog(EVENT_DTYPE)
    for times_us in batches:
        held.put(make_events(times_us, 1, 2, True))
    return held


def test_each_record_is_taken_once_and_never_before_its_time():
    held = filled([1, 5, 4, 9], [], [1 << 60], [9, 12])
    taken = [held.take(until_us) for until_us in (0, 4, 9, 20, np.inf)]
    assert [part["t_us"].tolist() for part in taken] == [[], [1], [5, 4, 9, 9], [12], [1 << 60]]
    assert {part.dtype for part in taken} == {EVENT_DTYPE} and taken[3].tolist() == [(12, 1, 2, True)]


def test_the_oldest_go_when_nobody_takes_them(monkeypatch):
    monkeypatch.setattr(backlog, "MAX_BYTES", 4 * EVENT_DTYPE.itemsize)
    held = filled([1, 2], [3, 4], [5, 6])
    assert (held.take()["t_us"].tolist(), held.dropped) == ([3, 4, 5, 6], 1)
