"""Results that are one file: never written over an input, and never left half written."""

import os
from collections.abc import Sequence
from pathlib import Path

from a2of_stream.errors import InputError


def refuse_inside(path: Path, inputs: Sequence[Path]) -> None:
    for source in inputs:
        # A link is replaced where it lies, so both of its ends count.
        if any(place.resolve().is_relative_to(Path(source).resolve()) for place in (path, path.parent)):
            raise InputError(f"the output {path} is the input {source} or lies inside it: choose another place")


def refuse_existing(path: Path, overwrite: bool, cure: str = "pass --overwrite to replace it") -> None:
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists: {cure}")


def check_new_file(path: Path, overwrite: bool, inputs: Sequence[Path] = ()) -> Path:
    """Call it before the work, so that the work is not lost. It makes the folder."""
    path = path.expanduser()
    refuse_inside(path, inputs)
    if path.is_dir():
        raise InputError(f"{path} is a folder: name a file")
    refuse_existing(path, overwrite)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _partial(path).touch()
        _partial(path).unlink()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    return path


def write_whole(path: Path, content: bytes) -> None:
    try:
        _partial(path).write_bytes(content)
        _partial(path).replace(path)
    finally:
        _partial(path).unlink(missing_ok=True)


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}.partial")
