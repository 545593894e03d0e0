"""Output to a video or a folder. It is written under a hidden name, and takes its own only when it is whole."""

import math
import mimetypes
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from typing_extensions import Self

from a2of_stream.common.interrupts import uninterrupted
from a2of_stream.common.outputs import refuse_existing, refuse_inside
from a2of_stream.common.worker import Worker
from a2of_stream.errors import InputError, ProductError
from a2of_stream.packets import Frame, Sink
from a2of_stream.sinks import folder
from a2of_stream.sinks.video import FILE_FORMATS, VideoEncoder

MAX_SLOWDOWN = 100_000
_QUEUED_FRAMES = 32


def open_output(
    path: Path | str, *, overwrite: bool = False, slowdown: float = 1.0, inputs: Sequence[Path] = ()
) -> Sink:
    """A video if the suffix names one, else a folder. A video's times are the frames' times × `slowdown`."""
    if not (math.isfinite(slowdown) and 1 / MAX_SLOWDOWN <= slowdown <= MAX_SLOWDOWN):
        raise InputError(f"the slowdown must be between 1/{MAX_SLOWDOWN} and {MAX_SLOWDOWN}, and is {slowdown:g}")
    try:
        return FileSink(check_output(Path(path), overwrite, inputs), overwrite, slowdown)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def check_output(path: Path, overwrite: bool, inputs: Sequence[Path] = ()) -> Path:
    """The absolute path, with its parent made, unless writing there would do harm."""
    if ":/" in str(path):
        raise InputError("this output must be a file or a folder, and not a URL")
    path = path.expanduser().absolute()
    is_video = path.suffix.lower() in FILE_FORMATS
    if not (is_video or path.is_dir()) and (mimetypes.guess_type(path)[0] or "").startswith(("video/", "image/")):
        raise InputError(f"cannot write {path.suffix} files: choose {', '.join(FILE_FORMATS)} or a folder")
    refuse_inside(path, inputs)
    if os.path.lexists(path):
        if not (path.is_file() if is_video else path.is_dir()):
            raise InputError(f"{path} exists and is not a {'file' if is_video else 'folder'}")
        refuse_existing(path, overwrite or not (is_video or any(path.iterdir())))
        sources = {Path(source).resolve() for source in inputs}
        if not is_video and not sources.isdisjoint(folder.earlier_output(path.resolve())):
            raise InputError(f"the output {path} would replace the input's files: choose another place")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


class FileSink:
    def __init__(self, path: Path, overwrite: bool, slowdown: float) -> None:
        self._path, self._overwrite = path, overwrite
        self._frames = 0
        # Inside a folder that exists, since it may be a mount point.
        self._scratch = tempfile.TemporaryDirectory(".partial", ".a2of-", path if path.is_dir() else path.parent)
        self._written = Path(self._scratch.name) / "partial"
        video_format = FILE_FORMATS.get(path.suffix.lower())
        self._encoder: VideoEncoder | folder.FolderEncoder = (
            VideoEncoder(str(self._written), video_format, slowdown)
            if video_format
            else folder.FolderEncoder(self._written)
        )
        self._worker = Worker(self._encoder.write, "output", _QUEUED_FRAMES)

    def __enter__(self) -> Self:
        return self

    def write(self, frame: Frame) -> None:
        self._frames += 1
        try:
            self._worker.put(frame)
        except Exception as error:
            raise self._failure(error) from error

    def __exit__(self, *exception: object) -> None:
        try:
            if exception[0] is None:
                self._finish()
        finally:
            with uninterrupted():
                self._worker.abandon()
                self._encoder.abandon()
                self._scratch.cleanup()

    def _finish(self) -> None:
        if not self._frames:
            raise InputError(f"there were no frames, so {self._path} was not written")
        try:
            self._worker.finish()
            self._encoder.finish()
        except Exception as error:
            raise self._failure(error) from error
        with uninterrupted():
            into_folder = self._path.is_dir()
            if not self._overwrite and (folder.earlier_output(self._path) if into_folder else self._path.exists()):
                raise InputError(f"something else has written {self._path} meanwhile, and it was left as it is")
            if into_folder:
                folder.move_into(self._written, self._path)
            else:
                self._written.replace(self._path)

    def _failure(self, error: Exception) -> ProductError:
        return ProductError(f"cannot write {self._path}: {getattr(error, 'strerror', None) or error}")
