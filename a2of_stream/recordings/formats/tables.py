"""Events that are stored as arrays, and so can be read from any row."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress

from a2of_stream.recordings.contents import BATCH_EVENTS, Columns, Damaged, EventTrack
from a2of_stream.recordings.timestamps import outliers

Rows = Callable[[int, int], Columns]  # from, to


def table_track(
    open_rows: Callable[[], AbstractContextManager[Rows]], count: int, step: int = BATCH_EVENTS
) -> EventTrack:
    """Reading rows that lie past a cut raises `Damaged`."""

    def chunks(start: int = 0) -> Iterator[Columns]:
        with open_rows() as rows:
            length = step
            while start < count:
                try:
                    columns = rows(start, min(start + length, count))
                except Damaged:
                    if length == 1:
                        raise
                    length //= 2  # close in on the cut
                    continue
                yield columns
                start += length

    def is_past(rows: Rows, index: int, t: float, width: int = 1) -> bool:
        with suppress(Damaged):
            return bool(rows(index, min(index + width, count)).t.max() >= t)
        return True

    def seek(t: float) -> Iterator[Columns]:
        with open_rows() as rows:
            # Two rows, so that one corrupt time cannot make it skip too far.
            block = bisect_left(range(0, count, step), True, key=lambda index: is_past(rows, index, t, width=2))
        return chunks(max(0, block - 1) * step)

    def last_time() -> float:
        with open_rows() as rows:
            try:
                return outliers.last_time(rows(max(0, count - outliers.TAIL_EVENTS), count).t)
            except Damaged:
                whole = bisect_left(range(count), True, key=lambda index: is_past(rows, index, float("inf")))
                return float(rows(max(whole - 1, 0), max(whole, 1)).t[0])

    return EventTrack(chunks, unit=None, last_time=last_time if count else None, seek=seek)
