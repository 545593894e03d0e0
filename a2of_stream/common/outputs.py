"""The guard that every command's output passes, and the one scheme for files that are not finished yet."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from a2of_stream.errors import InputError

_HIDDEN_PREFIX, _SUFFIX = ".a2of-", ".partial"
_MOST_NAME = 50  # characters of an output's name in that of its unfinished file


class OutputKind(NamedTuple):
    name: str  # with its article
    suffixes: Sequence[str] = ()  # any, if there are none
    signature: bytes = b""  # an existing file is replaced only if this stands near its start
    # For a folder: the files in it that an earlier run wrote. It raises if others stand in the way.
    earlier_files: Callable[[Path], list[Path]] | None = None


def check_output(
    path: Path,
    kind: OutputKind,
    overwrite: bool,
    inputs: Sequence[Path] = (),
    cure: str = "pass --overwrite to replace it",
) -> Path:
    """Call it before the work, so that the work is not lost. It makes the parent folder, and gives the full path."""
    if ":/" in str(path):
        raise InputError("this output must be a file or a folder, and not a URL")
    if kind.suffixes and path.suffix.lower() not in kind.suffixes:
        raise InputError(f"the name of {kind.name} must end in {' or '.join(kind.suffixes)}, and {path} does not")
    shown, path = path, path.expanduser().absolute()
    try:
        _refuse_inputs(path, inputs)
        if os.path.lexists(path):
            _check_existing(path, shown, kind, overwrite, inputs, cure)
        path.parent.mkdir(parents=True, exist_ok=True)
        Unfinished(path).discard()  # shows that it can be written
    except OSError as error:
        raise InputError(f"cannot write {shown}: {error.strerror}") from error
    return path


def _refuse_inputs(path: Path, inputs: Sequence[Path]) -> None:
    for source in inputs:
        # A link is replaced where it lies, so both of its ends count.
        if any(place.resolve().is_relative_to(Path(source).resolve()) for place in (path, path.parent)):
            raise InputError(f"the output {path} is the input {source} or lies inside it: choose another place")


def _check_existing(
    path: Path, shown: Path, kind: OutputKind, overwrite: bool, inputs: Sequence[Path], cure: str
) -> None:
    if not (path.is_dir() if kind.earlier_files else path.is_file()):
        raise InputError(f"{shown} exists and is not a {'folder' if kind.earlier_files else 'file'}")
    if kind.earlier_files:
        remove_abandoned(path)
    if not overwrite and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{shown} exists: {cure}")
    if kind.earlier_files:
        if not {Path(source).resolve() for source in inputs}.isdisjoint(kind.earlier_files(path.resolve())):
            raise InputError(f"the output {shown} would replace the input's files: choose another place")
    elif path.stat().st_size:
        with path.open("rb") as file:
            if kind.signature not in file.read(1 << 16):
                raise InputError(f"{shown} is not {kind.name}, so it is not replaced")


class Unfinished:
    """A file or folder on the output's own disk, which takes the output's place only when it is whole.

    A hidden one is locked while its process lives, and otherwise the next output in that folder removes it. One that is
    `worth_keeping`, such as live video, has a name that its owner will see, and is never removed.
    """

    def __init__(self, output: Path, as_folder: bool = False, worth_keeping: bool = False) -> None:
        home = output if output.is_dir() else output.parent  # a folder may be a mount point
        prefix = f"{output.name[:_MOST_NAME]}." if worth_keeping else _HIDDEN_PREFIX
        remove_abandoned(home)
        while True:
            self.path = home / f"{prefix}{secrets.token_hex(4)}{_SUFFIX}"
            if as_folder:
                self.path.mkdir()
            else:
                self.path.touch(exist_ok=False)
            with suppress(FileNotFoundError):
                self._lock: int | None = os.open(self.path, os.O_RDONLY)
                with suppress(OSError):  # where there are no locks, nothing is taken for abandoned either
                    fcntl.flock(self._lock, fcntl.LOCK_EX)
                if self.path.exists():  # or another process found it before it was locked
                    return
                os.close(self._lock)

    def release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def discard(self) -> None:
        """Whatever of it has not been moved into place."""
        _remove(self.path)
        self.release()


def remove_abandoned(folder: Path) -> None:
    for path in folder.glob(f"{_HIDDEN_PREFIX}*{_SUFFIX}"):
        with suppress(OSError):
            lock = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove(path)
            finally:
                os.close(lock)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    unfinished = Unfinished(path)
    try:
        unfinished.path.write_bytes(content)
        unfinished.path.replace(path)
    finally:
        unfinished.discard()
