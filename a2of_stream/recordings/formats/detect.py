"""The table of formats. A file is known by its first bytes where it can be, so that a wrong suffix does no harm."""

import glob
import importlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from a2of_stream.errors import InputError
from a2of_stream.recordings.contents import Contents, Reading
from a2of_stream.recordings.formats.archives import DECOMPRESSORS, ZIP_MAGIC
from a2of_stream.recordings.formats.images import IMAGE_SUFFIXES

HEAD_BYTES = 4096
TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
NUMPY_SUFFIXES = (".npy", ".npz")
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
        # A recorder that was killed leaves no metadata.yaml, but it names its files after their folder.
        described = (path / "metadata.yaml").is_file()
        names = (entry.name.lower() for entry in path.glob("*" if described else f"{glob.escape(path.name)}_0.*"))
        return any(name.endswith((".db3", ".mcap", *BAG_ARCHIVES)) for name in names)
    return head.startswith((b"#ROSBAG", b"SQLite format 3", b"\x89MCAP")) or path.name.lower().endswith(BAG_ARCHIVES)


def _is_hdf5(path: Path, head: bytes) -> bool:
    return head.startswith((b"\x89HDF", b"MATLAB 7.3")) or _suffix(path, ".h5", ".hdf5")


def _is_video(path: Path, head: bytes) -> bool:
    return head[4:8] == b"ftyp" or head.startswith(b"\x1aE\xdf\xa3") or _suffix(path, *VIDEO_SUFFIXES)


def _is_text(path: Path, head: bytes) -> bool:
    if _suffix(path, *DECOMPRESSORS):
        return _suffix(path.with_suffix(""), "", *TEXT_SUFFIXES)
    return _suffix(path, *TEXT_SUFFIXES) or not (_suffix(path, ".raw", ".dat") or re.search(b"[\0-\x08]", head))


# The first that matches is taken.
FORMATS = [
    Format("a2of-stream MCAP", ".mcap.reader", lambda path, head: head[1:5] + head[21:32] == b"MCAPa2of-stream"),
    Format("aedat4", "aedat4", lambda path, head: head.startswith(b"#!AER-DAT4")),
    Format("aedat2", "aedat2", lambda path, head: head.startswith(b"#!AER-DAT")),
    Format("ROS bag", "rosbag", _is_bag),
    Format("folder", "folder", lambda path, head: path.is_dir()),
    Format("HDF5", "hdf5", _is_hdf5),
    Format("MATLAB", "matlab", lambda path, head: head.startswith(b"MATLAB 5.0") or _suffix(path, ".mat")),
    Format("NumPy", "numpy_files", lambda path, head: head.startswith(b"\x93NUMPY") or _suffix(path, *NUMPY_SUFFIXES)),
    Format("zip", "zip_files", lambda path, head: head.startswith(ZIP_MAGIC) or _suffix(path, ".zip")),
    Format("video", "video", _is_video),
    Format("text", "text_events", _is_text),
    Format("Prophesee DAT", "prophesee_dat", lambda path, head: _suffix(path, ".dat") or b"% Data file" in head),
    Format("Prophesee RAW", "prophesee_raw", lambda path, head: _suffix(path, ".raw") or head.startswith(b"%")),
]


def format_of(path: Path) -> Format:
    head = _head(path)
    if found := next((entry for entry in FORMATS if entry.matches(path, head)), None):
        return found
    if _suffix(path, *IMAGE_SUFFIXES):
        raise InputError(f"{path} is one image: name the folder that holds all the frames")
    raise InputError(f"{path} is in none of the known formats ({', '.join(entry.name for entry in FORMATS)})")


def read_contents(path: Path, reading: Reading) -> tuple[str, Contents]:
    """The format's name, and what the file or folder holds."""
    found = format_of(path)
    reading.inputs.append(path)
    return found.name, importlib.import_module(f".{found.module}", __package__).read(path, reading)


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
