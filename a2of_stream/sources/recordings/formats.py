"""The table of formats. A file is known by its first bytes where it can be, so that a wrong suffix does no harm."""

import importlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from a2of_stream.errors import InputError
from a2of_stream.sources.recordings.contents import Contents, Reading

HEAD_BYTES = 4096
TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".ts", ".mts", ".h264", ".y4m", ".nut")
BAG_ARCHIVES = (".db3.zstd", ".mcap.zstd")


class Format(NamedTuple):
    name: str
    module: str  # in this package; imported only for a file that matches
    matches: Callable[[Path, bytes], bool]  # is given the file's first bytes, and none for a folder


def _suffix(path: Path, *suffixes: str) -> bool:
    return path.suffix.lower() in suffixes


def _is_bag(path: Path, head: bytes) -> bool:
    if path.is_dir():
        return (path / "metadata.yaml").is_file() and any(path.glob("*.db3*")) | any(path.glob("*.mcap*"))
    return head.startswith((b"#ROSBAG", b"SQLite format 3", b"\x89MCAP")) or path.name.endswith(BAG_ARCHIVES)


def _is_video(path: Path, head: bytes) -> bool:
    return head[4:8] == b"ftyp" or head.startswith(b"\x1aE\xdf\xa3") or _suffix(path, *VIDEO_SUFFIXES)


def _is_text(path: Path, head: bytes) -> bool:
    return _suffix(path, *TEXT_SUFFIXES) or not (_suffix(path, ".raw", ".dat") or re.search(b"[\0-\x08]", head))


# The first that matches is taken.
FORMATS = [
    Format("a2of-stream MCAP", "mcap_reader", lambda path, head: head[1:5] + head[21:32] == b"MCAPa2of-stream"),
    Format("aedat4", "aedat4", lambda path, head: head.startswith(b"#!AER-DAT4")),
    Format("aedat2", "aedat2", lambda path, head: head.startswith(b"#!AER-DAT")),
    Format("ROS bag", "rosbag", _is_bag),
    Format("folder", "folder", lambda path, head: path.is_dir()),
    Format("HDF5", "hdf5", lambda path, head: head.startswith(b"\x89HDF") or _suffix(path, ".h5", ".hdf5")),
    Format("NumPy", "numpy_files", lambda path, head: head.startswith(b"\x93NUMPY") or _suffix(path, ".npy", ".npz")),
    Format("video", "video", _is_video),
    Format("text", "text_events", _is_text),
    Format("Prophesee DAT", "prophesee_dat", lambda path, head: _suffix(path, ".dat") or b"% Data file" in head),
    Format("Prophesee RAW", "prophesee_raw", lambda path, head: _suffix(path, ".raw") or head.startswith(b"%")),
]


def read_contents(path: Path, reading: Reading) -> tuple[str, Contents]:
    """The format's name, and what the file or folder holds."""
    head = _head(path)
    found = next((entry for entry in FORMATS if entry.matches(path, head)), None)
    if found is None:
        names = ", ".join(entry.name for entry in FORMATS)
        raise InputError(f"{path} is in none of the known formats ({names}); for images, name their folder")
    reading.inputs.append(path)
    return found.name, importlib.import_module(f"{__package__}.{found.module}").read(path, reading)


def _head(path: Path) -> bytes:
    try:
        if path.is_dir():
            next(path.iterdir(), None)
            return b""
        if not path.is_file():
            raise InputError(f"{path} {'is not a regular file' if path.exists() else 'does not exist'}")
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if not head:
        raise InputError(f"{path} is empty")
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the recording: fetch it with `git lfs pull`")
    return head
