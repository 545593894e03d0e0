"""The HS-ERGB and Time Lens folder."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from a2of_stream.sources.recordings.contents import Columns, Contents, EventTrack, Reading
from a2of_stream.sources.recordings.images import IMAGE_SUFFIXES, image_track, numbered_files


def read(path: Path, reading: Reading) -> Contents:
    contents = Contents()
    for folder in (path / "images_corrected", path / "images", path):
        if folder.is_dir() and (images := numbered_files(folder, IMAGE_SUFFIXES)):
            contents.frames = image_track(images, list(folder.glob("timestamp*.txt")))
            break
    for folder in (path / "events_aligned", path / "events", path):
        if folder.is_dir() and (files := numbered_files(folder, {".npz"})):
            contents.events = EventTrack(lambda: _chunks(files), aligned=True)
            break
    return contents


def _chunks(files: list[Path]) -> Iterator[Columns]:
    for file in files:
        with np.load(file) as arrays:
            yield Columns(*(arrays[name] for name in "txyp"))
