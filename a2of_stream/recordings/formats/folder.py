"""Folders: images alone, or beside their events as HS-ERGB, BS-ERGB, ERF, DSEC and the Event Camera Dataset have it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from a2of_stream.errors import InputError
from a2of_stream.recordings.contents import Contents, FrameTrack, Reading, choose, listed
from a2of_stream.recordings.formats import event_camera_dataset, numpy_files
from a2of_stream.recordings.formats.archives import DECOMPRESSORS
from a2of_stream.recordings.formats.detect import NUMPY_SUFFIXES, TEXT_SUFFIXES, format_of, read_contents
from a2of_stream.recordings.formats.event_files import event_files_track
from a2of_stream.recordings.formats.images import IMAGE_SUFFIXES, image_track, numbered_files
from a2of_stream.recordings.inference import named_column

IMAGE_FOLDERS = ("images_corrected", "images", "processed_images", "frames", "imgs", "rgb", "images/{}/rectified", ".")
EVENT_FOLDERS = ("events_aligned", "events", "event", "processed_events", "events/{}", ".")
MAX_ENTRIES_TRIED = 100  # for a hint
_STAMP_FILE = re.compile(r"(images?_|frames?_)?(time_?)?(stamps?|times)|(images?|frames?)_ts|images|frames")
_EVENT_SUFFIXES = (*TEXT_SUFFIXES, *NUMPY_SUFFIXES, ".h5", ".hdf5", ".raw", ".dat", ".aedat", ".aedat4", ".bag")
_COPY_SUFFIXES = (".mat", ".zip", *DECOMPRESSORS)  # these often lie beside the file that they were made from


def read(path: Path, reading: Reading) -> Contents:
    side = _dsec_side(path, reading)
    frames = _frames(path, side) if reading.wants_frames else None
    if frames:
        reading.wants_frames = False
    contents = Contents()
    if reading.wants_events or reading.wants_frames:
        contents = _events(path, side, frames, reading)
    if frames:
        contents = Contents(frames, contents.events)
    if all((path / name).is_file() for name in ("images.txt", "events.txt")):
        event_camera_dataset.describe(contents, path)
    if contents.frames is None and contents.events is None:
        raise _nothing_found(path, "no images and no events" if reading.wants_frames else "no events")
    if frames and (path / "images" / side / "rectified").is_dir():
        from a2of_stream.recordings.formats import dsec  # late: it needs h5py and OpenCV

        dsec.describe(contents, path, side, reading)
        if contents.events:
            dsec.align(contents, path, side, reading)
    return contents


def has_frames_and_events(root: Path) -> bool:
    """By the names alone. It tells a folder that is one recording from a folder of recordings."""
    for side in ("left", "right"):
        frames = _frames(root, side)
        if frames and frames.count != 1:  # one image is a preview
            if any(folder != root for folder in _folders(root, EVENT_FOLDERS, side)):
                return True
            if _named_files(root) or _numbered(root, NUMPY_SUFFIXES):
                return True
    return _has_array_for_each_column(root)


def _dsec_side(path: Path, reading: Reading) -> str:
    """By default the left pair of cameras, which is DSEC's reference."""
    found = {side: len(list(path.glob(f"*s/{side}"))) for side in ("left", "right")}
    sides = {side: side for side, count in found.items() if count}
    if not sides:
        return "left"
    side = choose(sides, reading.options.camera or max(sides, key=found.__getitem__), "camera", "--camera", path)
    assert side
    reading.details["camera"] = side
    return side


def _folders(root: Path, names: tuple[str, ...], side: str) -> Iterator[Path]:
    """Those that exist, in any case."""
    inside = {entry.name.lower(): entry for entry in sorted(root.iterdir())}
    folders = (inside.get(name, root / name.format(side)) for name in names)
    return filter(Path.is_dir, folders)


def _frames(root: Path, side: str) -> FrameTrack | None:
    for folder in _folders(root, IMAGE_FOLDERS, side):
        if images := numbered_files(folder, IMAGE_SUFFIXES):
            # Stamps lie with the images or further up, and a user may name the images' own folder.
            places = [folder, *folder.parents[: len(folder.parts) - len(root.parts)]]
            if root.name.lower() in IMAGE_FOLDERS:
                places.append(root.absolute().parent)
            return image_track(images, next(filter(None, map(_stamp_files, places)), []))
    return None


def _stamp_files(folder: Path) -> list[Path]:
    files = numbered_files(folder, (*TEXT_SUFFIXES, ".npy"))
    files = [file for file in files if file.name.lower() not in ("images.npy", "frames.npy")]  # these hold pixels
    return [file for file in files if _STAMP_FILE.fullmatch(file.stem.lower())]


def _events(root: Path, side: str, frames: FrameTrack | None, reading: Reading) -> Contents:
    """With the frames that the events' own files hold, if any are wanted."""
    images = frames.untimed.names if frames and frames.untimed else []
    for folder in _folders(root, EVENT_FOLDERS, side):
        if _has_array_for_each_column(folder):
            reading.details["event format"] = "NumPy"
            return numpy_files.read(folder, reading)
        if files := _numbered(folder, NUMPY_SUFFIXES):
            return Contents(events=event_files_track(files, images, reading))
        if file := choose(_named_files(folder), None, "event file", "--events", folder):
            reading.details["event format"], contents = read_contents(file, reading)
            return contents
        if files := _numbered(folder, (".mat",)) or _numbered(folder, TEXT_SUFFIXES):
            try:
                return Contents(events=event_files_track(files, images, reading))
            except InputError:
                if not (frames and folder == root):  # beside the images they may be labels or calibrations
                    raise
    return Contents()


def _has_array_for_each_column(folder: Path) -> bool:
    columns = set(map(named_column, numpy_files.array_files(folder)))
    return {"t", "p"} <= columns and ("xy" in columns or {"x", "y"} <= columns)


def _numbered(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return [file for file in numbered_files(folder, suffixes) if file.stem[-1].isdigit()]


def _named_files(folder: Path) -> dict[str, Path]:
    files = numbered_files(folder, _EVENT_SUFFIXES)
    named = [file for file in files if file.stem.lower() == "events" or file.suffix.lower() == ".raw"]
    copies = [file for file in numbered_files(folder, _COPY_SUFFIXES) if file.name.lower().startswith("events.")]
    return {file.name: file for file in named or copies}


def _nothing_found(path: Path, what: str) -> InputError:
    entries = sorted(entry for entry in path.iterdir() if entry.name[0] != ".")
    if not entries:
        return InputError(f"{path} is empty")
    if names := [entry.name for entry in islice(entries, MAX_ENTRIES_TRIED) if _seems_a_recording(entry)]:
        return InputError(f"{path} holds {what}: name one recording in it ({listed(names)})")
    return InputError(f"{path} holds {what}; it has {listed(entry.name for entry in entries)}")


def _seems_a_recording(path: Path) -> bool:
    with suppress(InputError, OSError):
        name = format_of(path).name
        if name == "folder":
            return bool(_frames(path, "left")) or _has_array_for_each_column(path)
        return name not in ("text", "zip") or "event" in path.stem.lower()
    return False
