"""A folder with one NumPy file of events for each pair of frames: HS-ERGB, Time Lens, BS-ERGB and ERF."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from a2of_stream.records import EventLoss
from a2of_stream.sources.recordings.contents import BATCH_EVENTS, Chunk, Damaged, EventTrack, Reading
from a2of_stream.sources.recordings.images import file_number
from a2of_stream.sources.recordings.numpy_files import open_events


def event_files_track(paths: list[Path], reading: Reading) -> EventTrack:
    columns, by_number = reading.options.columns, {file_number(path.name): path for path in paths}

    def chunks() -> Iterator[Chunk]:
        for path in paths:
            try:
                if path.stat().st_size:
                    with open_events(path, columns) as rows:
                        for start in range(0, rows.count, BATCH_EVENTS):
                            yield rows(start, min(start + BATCH_EVENTS, rows.count))
            except Damaged as error:
                reading.note(f"{error}; event files that cannot be read are left out", "damaged event file")
                yield EventLoss()

    @cache
    def span(path: Path | None) -> tuple[float, float, bool] | None:
        """A file's first and last time, and whether it follows the image of its number, as in BS-ERGB."""
        with suppress(Damaged):
            if path and path.stat().st_size:
                with open_events(path, columns) as rows:
                    if rows.count:
                        first, last = rows(0, 1).t[0], rows(rows.count - 1, rows.count).t[0]
                        return float(first), float(last), rows.names[0] == "timestamp"
        return None

    def last_span() -> tuple[float, float, bool]:
        return next(filter(None, map(span, reversed(paths))), (np.nan, np.nan, False))

    def boundary(image: int) -> float:
        number = image - last_span()[2]
        before, after = span(by_number.get(number)), span(by_number.get(number + 1))
        if before and after:
            return (before[1] + after[0]) / 2
        return before[1] if before else after[0] if after else np.nan

    return EventTrack(chunks, unit=None, last_time=lambda: last_span()[1], aligned=True, boundary=boundary)
