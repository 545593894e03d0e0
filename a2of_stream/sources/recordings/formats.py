"""The table of formats. A file is known by its first bytes where it can be, so that a wrong suffix does no harm."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from a2of_stream.errors import InputError
from a2of_stream.sources.recordings.contents import Contents, Reading

HEAD_BYTES = 4096


class Format(NamedTuple):
    name: str
    module: str  # in this package; imported only for a file that matches
    matches: Callable[[Path, bytes], bool]  # is given the file's first bytes, and none for a folder
    extra: str | None = None  # which installs what the module imports


# The first that matches is taken.
FORMATS = [
    Format("a2of-stream MCAP", "mcap_reader", lambda path, head: head[1:5] + head[21:32] == b"MCAPa2of-stream"),
    Format("aedat4", "aedat4", lambda path, head: head.startswith(b"#!AER-DAT4")),
    Format("folder", "folder", lambda path, head: path.is_dir()),
]


def read_contents(path: Path, reading: Reading) -> tuple[str, Contents]:
    """The format's name, and what the file or folder holds."""
    head = _head(path)
    found = next((entry for entry in FORMATS if entry.matches(path, head)), None)
    if found is None:
        raise InputError(f"{path} is in none of the known formats: {', '.join(entry.name for entry in FORMATS)}")
    try:
        module = importlib.import_module(f"{__package__}.{found.module}")
    except ModuleNotFoundError as error:
        if found.extra is None:
            raise
        raise InputError(f"reading {path} needs {error.name}: pip install 'a2of-stream[{found.extra}]'") from error
    reading.inputs.append(path)
    return found.name, module.read(path, reading)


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
