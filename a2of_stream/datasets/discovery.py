"""Finds the recordings that a command names: each path is one recording, or a folder with recordings at any depth."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from a2of_stream.datasets.receipts import receipt_path
from a2of_stream.errors import InputError
from a2of_stream.recordings.contents import listed
from a2of_stream.recordings.formats.detect import BAG_ARCHIVES, format_of
from a2of_stream.recordings.formats.folder import EVENT_FOLDERS, IMAGE_FOLDERS, has_frames_and_events

# Files that hold both frames and events. They are known by name, so that a damaged one is reported and not passed over.
RECORDING_SUFFIXES = (*BAG_ARCHIVES, ".aedat4", ".aedat", ".bag", ".db3", ".mcap", ".h5", ".hdf5")

log = logging.getLogger(__name__)


def find_recordings(paths: Sequence[str]) -> dict[Path, Path]:
    """Each recording once, with its place in the folder that was named, or else its own name."""
    search, places = _Search(), dict[Path, Path]()
    for root in (Path(path).expanduser() for path in paths):
        inside = search.recordings(root) if root.is_dir() else []
        for path in inside or [root]:  # opening it will tell why it is no recording
            places.setdefault(path, Path(_name(root)) if path == root else path.relative_to(root))
    if search.passed_over:
        log.info("passed over as not recordings: %s", listed(map(str, search.passed_over)))
    first_spellings = set({_identity(path): path for path in reversed(places)}.values())
    return {path: place for path, place in places.items() if path in first_spellings}


def _name(path: Path) -> str:
    return path.resolve().name if path.name in ("", "..") else path.name


def _identity(path: Path) -> Path:
    return path.resolve() if path.exists() else path  # a loop of links cannot be resolved


class _Search:
    def __init__(self) -> None:
        self.passed_over: list[Path] = []

    def recordings(self, folder: Path, ancestors: tuple[Path, ...] = ()) -> list[Path]:
        if (real := folder.resolve()) in ancestors:  # a link that leads back up
            return []
        if _is_one_recording(folder):
            return [folder]
        entries = [x for x in sorted(folder.iterdir()) if x.name[0] != "." and not receipt_path(x).exists()]
        found, others = list[Path](), list[Path]()
        for entry in entries:
            if entry.is_dir() and (inside := self.recordings(entry, (*ancestors, real))):
                found += inside
            elif entry.name.lower().endswith(RECORDING_SUFFIXES):
                found.append(entry)
            else:
                others.append(entry)
        if found:
            self.passed_over += others
            return found
        is_half_a_recording = any(x.is_dir() and x.name.lower() in IMAGE_FOLDERS + EVENT_FOLDERS for x in entries)
        return [folder] if is_half_a_recording else []


def _is_one_recording(folder: Path) -> bool:
    with suppress(InputError, OSError):
        return format_of(folder).name != "folder" or has_frames_and_events(folder)
    return True  # it cannot be read, and opening it will say so
