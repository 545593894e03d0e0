"""Folders: images alone, or beside their events as HS-ERGB, BS-ERGB, ERF, DSEC and the Event Camera Dataset have it."""

import re
from pathlib import Path

from a2of_stream.errors import InputError
from a2of_stream.sources.recordings.contents import Contents, EventTrack, FrameTrack, Reading, choose
from a2of_stream.sources.recordings.event_files import event_files_track
from a2of_stream.sources.recordings.formats import TEXT_SUFFIXES, read_contents
from a2of_stream.sources.recordings.images import IMAGE_SUFFIXES, image_track, numbered_files

IMAGE_FOLDERS = ("images_corrected", "images", "processed_images", "frames", "imgs", "rgb", "images/{}/rectified", ".")
EVENT_FOLDERS = ("events_aligned", "events", "processed_events", "events/{}", ".")
_STAMP_FILE = re.compile(r"(images?_|frames?_)?(time_?)?(stamps?|times)|images|frames")
_EVENT_SUFFIXES = (*TEXT_SUFFIXES, ".h5", ".hdf5", ".npy", ".npz", ".raw", ".dat", ".aedat", ".aedat4", ".bag")


def read(path: Path, reading: Reading) -> Contents:
    options = reading.options
    sides = {side: side for side in ("left", "right") if any(path.glob(f"*s/{side}"))}
    side = choose(sides, options.camera, "camera", "--camera", path) if sides else "left"
    contents = Contents(_frames(path, [path / name.format(side) for name in IMAGE_FOLDERS]))
    if reading.wants_events:
        contents.events = _events([path / name.format(side) for name in EVENT_FOLDERS], reading)
    contents.one_clock = all((path / name).is_file() for name in ("images.txt", "events.txt"))  # Event Camera Dataset
    if contents.frames is None and contents.events is None:
        inside = sorted(entry.name for entry in path.iterdir() if entry.name[0] != ".")
        hint = f"name one recording in it ({', '.join(inside[:5])}{', …' * (len(inside) > 5)})"
        raise InputError(f"{path} holds no images and no events: {hint}" if inside else f"{path} is empty")
    return contents


def _frames(root: Path, folders: list[Path]) -> FrameTrack | None:
    for folder in filter(Path.is_dir, folders):
        if images := numbered_files(folder, IMAGE_SUFFIXES):
            # Stamps lie with the images or further up, and a user may name the images' own folder.
            places = [folder, *folder.parents[: len(folder.parts) - len(root.parts)]]
            places += [root.absolute().parent] * (root.name in IMAGE_FOLDERS)
            return image_track(images, next(filter(None, map(_stamp_files, places)), []))
    return None


def _stamp_files(folder: Path) -> list[Path]:
    files = numbered_files(folder, (*TEXT_SUFFIXES, ".npy"))
    return [file for file in files if _STAMP_FILE.fullmatch(file.stem.lower())]


def _events(folders: list[Path], reading: Reading) -> EventTrack | None:
    for folder in filter(Path.is_dir, folders):
        files = numbered_files(folder, _EVENT_SUFFIXES)
        if numbered := [file for file in files if file.suffix in (".npz", ".npy") and file.stem[-1].isdigit()]:
            return event_files_track(numbered, reading)
        named = {file.name: file for file in files if file.stem.lower() == "events" or file.suffix == ".raw"}
        if file := choose(named, None, "event file", "--events", folder):
            reading.details["event format"], contents = read_contents(file, reading)
            return contents.events
    return None
