"""Zip files, and the compression of single files."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from a2of_stream.errors import InputError

MAX_DIRECTORY_BYTES = 1 << 23  # about 100,000 members
ZIP_MAGIC = b"PK\x03\x04"
ERRORS = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


class _DirectoryLimit(io.BufferedReader):
    """`ZipFile` takes its whole directory in one read, and then makes an object for each member."""

    active = True

    def read(self, size: int | None = -1) -> bytes:
        if self.active and size is not None and size > MAX_DIRECTORY_BYTES:
            raise InputError(
                f"{self.name} lists more members than fit the limit of {MAX_DIRECTORY_BYTES >> 20} MiB: unpack it"
            )
        return super().read(size)


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    with _DirectoryLimit(io.FileIO(path)) as file, zipfile.ZipFile(file) as archive:
        file.active = False
        yield archive


def members(archive: zipfile.ZipFile) -> list[str]:
    """The files, without the hidden ones that macOS adds."""
    return [name for name in archive.namelist() if not name.endswith("/") and not Path(name).name.startswith(".")]


def open_member(archive: zipfile.ZipFile, name: str, path: Path) -> IO[bytes]:
    try:
        member = archive.open(name)
    except RuntimeError as error:
        raise InputError(f"{path} is encrypted, or compressed in a way that is not supported: unpack it") from error
    member.MAX_SEEK_READ = 1 << 18  # type: ignore[attr-defined]  # it seeks by reading, by default 16 MiB at a time
    return member
