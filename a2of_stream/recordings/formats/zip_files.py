"""A zip file that holds a text file of events, or the arrays of an .npz file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from a2of_stream.errors import InputError
from a2of_stream.recordings.contents import Contents, Reading, damage, listed
from a2of_stream.recordings.formats import archives, numpy_files, text_events
from a2of_stream.recordings.formats.detect import TEXT_SUFFIXES
from a2of_stream.recordings.formats.images import IMAGE_SUFFIXES


def read(path: Path, reading: Reading) -> Contents:
    with damage(path, *archives.ERRORS), archives.open_zip(path) as archive:
        names = {Path(name): name for name in archives.members(archive)}
    members = list(names)
    if members and all(member.suffix.lower() == ".npy" for member in members):
        return numpy_files.read(path, reading)
    if reading.wants_frames and sum(member.suffix.lower() in IMAGE_SUFFIXES for member in members) > 1:
        raise InputError(f"{path} holds images, which are not read from a zip file: unpack it, and name their folder")
    texts = [member for member in members if member.suffix.lower() in TEXT_SUFFIXES]
    texts = [member for member in texts if "event" in member.stem.lower()] or texts
    if len(texts) != 1:
        raise InputError(
            f"a zip file is read if it holds one text file of events, but {path} has {listed(names.values())}"
        )

    @contextmanager
    def open_member() -> Iterator[IO[bytes]]:
        with archives.open_zip(path) as archive, archives.open_member(archive, names[texts[0]], path) as member:
            yield member

    reading.details["member"] = names[texts[0]]
    return text_events.read_text(text_events.TextSource(path, open_member, seekable=False), reading)
