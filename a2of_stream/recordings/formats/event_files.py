"""A folder with a file of events for each pair of frames: NumPy, as in HS-ERGB, BS-ERGB and ERF, or MATLAB or text."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.packets import EventLoss
from a2of_stream.recordings.contents import Chunk, Columns, Damaged, EventTrack, Reading, damage
from a2of_stream.recordings.formats import numpy_files
from a2of_stream.recordings.formats.detect import NUMPY_SUFFIXES, read_contents
from a2of_stream.recordings.options import RecordingOptions
from a2of_stream.recordings.timestamps.numbering import file_number, sequence_positions

CHECKED_FILES = 4  # at the start, for whether the times go on from one to the next


class _Span(NamedTuple):
    first: float
    last: float


def event_files_track(paths: list[Path], images: list[str], reading: Reading) -> EventTrack:
    """`images` are the names of the frames' files, if they are known."""
    model = _model_track(paths, reading.options)
    options = reading.options.model_copy(update={"columns": reading.options.columns or model.columns})
    by_number = {file_number(path.name): path for path in paths}
    positions = sequence_positions([path.name for path in paths])
    follows_image = _follows_image(paths, images, model.time_name)

    def chunks() -> Iterator[Chunk]:
        for path, step in zip(paths, np.diff(positions, prepend=-1)):
            if step > 1:
                reading.note(f"{path.parent}: the event file before {path.name} is missing", "missing event file")
                yield EventLoss()
            try:
                with _open_track(path, options) as track:
                    if track:
                        yield from track.chunks()
            except Damaged as error:
                reading.note(f"{error}; event files that cannot be read are left out", "damaged event file")
                yield EventLoss()

    @cache
    def span(path: Path | None) -> _Span | None:
        with suppress(Damaged), _open_track(path, options) if path else nullcontext() as track:
            if track and track.last_time:
                for columns in track.chunks():
                    if isinstance(columns, Columns) and len(columns.t):
                        return _Span(float(columns.t[:2].min()), track.last_time())
        return None

    def last_time() -> float:
        return next((found.last for found in map(span, reversed(paths)) if found), np.nan)

    def boundary(image: int) -> float:
        number = image - 1 if follows_image else image
        before, after = span(by_number.get(number)), span(by_number.get(number + 1))
        if before and after:
            return (before.last + after.first) / 2
        if before:
            return before.last
        return after.first if after else np.nan

    _refuse_restarts(list(islice(filter(None, map(span, paths)), CHECKED_FILES)), paths[0].parent)
    aligned = paths[0].suffix.lower() in NUMPY_SUFFIXES
    return EventTrack(
        chunks, model.size, model.unit, last_time, columns=model.columns, aligned=aligned, boundary=boundary
    )


def _open_track(path: Path, options: RecordingOptions) -> AbstractContextManager[EventTrack | None]:
    if not _size_bytes(path):
        return nullcontext()
    if path.suffix.lower() in NUMPY_SUFFIXES:
        return numpy_files.open_track(path, options)
    return nullcontext(read_contents(path, Reading(options, wants_frames=False))[1].events)


def _size_bytes(path: Path) -> int:
    with damage(path, OSError):
        return path.stat().st_size


def _model_track(paths: list[Path], options: RecordingOptions) -> EventTrack:
    """The largest file tells the columns and the unit of all, as one with a few events could not."""
    for path in sorted(paths, key=_size_bytes, reverse=True):
        with suppress(Damaged), _open_track(path, options) as track:
            if track:
                return track
    return EventTrack(lambda: iter(()), unit=None)


def _follows_image(paths: list[Path], images: list[str], time_name: str) -> bool:
    """Whether file N begins at image N, as in BS-ERGB and ERF. In HS-ERGB and Time Lens it ends there."""
    folder = paths[0].parent.resolve().name.lower()
    if folder == "events_aligned":
        return False
    if folder == "processed_events" or time_name == "timestamp":
        return True
    numbers = [file_number(name) for name in (paths[0].name, paths[-1].name, *images[:1], *images[-1:])]
    if len(numbers) < 4 or None in numbers:
        return False
    first_file, last_file, first_image, last_image = numbers
    return first_file == first_image and last_file == (last_image or 0) - 1  # one for each pair


def _refuse_restarts(spans: list[_Span], folder: Path) -> None:
    if len(spans) > 1 and all(later.first < (earlier.first + earlier.last) / 2 for earlier, later in pairwise(spans)):
        raise InputError(
            f"the times start again in each event file of {folder}, so they are not parts of one recording with one "
            "clock; --events FILE reads one of them"
        )
