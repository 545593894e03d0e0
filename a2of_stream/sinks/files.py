"""Output to a video, a bag or a folder. It is written under a hidden name, and takes its own only when it is whole."""

import math
import mimetypes
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from a2of_stream.common.interrupts import uninterrupted
from a2of_stream.common.outputs import OutputKind, Unfinished, check_output
from a2of_stream.common.worker import Worker
from a2of_stream.errors import InputError, ProductError
from a2of_stream.packets import Frame, ImuSamples, Sink, Status
from a2of_stream.sinks import folder
from a2of_stream.sinks.bag import BAG, BagEncoder
from a2of_stream.sinks.video import FILE_FORMATS, VideoEncoder
from a2of_stream.transport.protocol import read_camera_info

MAX_SLOWDOWN = 100_000
FILE_SUFFIXES = (*FILE_FORMATS, *BAG.suffixes)  # of every kind of file that `open_output` writes
VIDEO = OutputKind("a video")
_QUEUED_FRAMES = 32
_RECORDING_SUFFIXES = {
    ".bag",
    ".db3",
    ".aedat",
    ".aedat4",
    ".raw",
    ".dat",
    ".h5",
    ".hdf5",
    ".npz",
    ".npy",
    ".mat",
}

Encoder = TypeVar("Encoder", VideoEncoder, BagEncoder, folder.FolderEncoder)


def open_output(
    path: Path | str, *, overwrite: bool = False, slowdown: float = 1.0, inputs: Sequence[Path] = ()
) -> Sink:
    """A video or a bag if the suffix names one, else a folder. A video's times are the frames' times × `slowdown`."""
    if not (math.isfinite(slowdown) and 1 / MAX_SLOWDOWN <= slowdown <= MAX_SLOWDOWN):
        raise InputError(f"the slowdown must be between 1/{MAX_SLOWDOWN} and {MAX_SLOWDOWN}, and is {slowdown:g}")
    path = Path(path)
    if video_format := FILE_FORMATS.get(path.suffix.lower()):
        path = check_output(path, VIDEO, overwrite, inputs)
        return FileSink(path, overwrite, lambda written: VideoEncoder(str(written), video_format, slowdown))
    if path.suffix.lower() in BAG.suffixes:
        return _BagSink(check_output(path, BAG, overwrite, inputs), overwrite, BagEncoder)
    if not path.expanduser().is_dir() and _names_a_file(path):
        raise InputError(f"cannot write {path.suffix} files: choose {', '.join(FILE_SUFFIXES)} or a folder")
    path = check_output(path, folder.FOLDER, overwrite, inputs)
    return FileSink(path, overwrite, folder.FolderEncoder, as_folder=True)


def _names_a_file(path: Path) -> bool:
    return mimetypes.guess_type(path)[0] is not None or path.suffix.lower() in _RECORDING_SUFFIXES


class FileSink(Sink, Generic[Encoder]):
    def __init__(
        self, path: Path, overwrite: bool, open_encoder: Callable[[Path], Encoder], as_folder: bool = False
    ) -> None:
        self._path, self._overwrite = path, overwrite
        self._frames = 0
        self._unfinished = Unfinished(path, as_folder)
        self._written = self._unfinished.path
        self._encoder: Encoder = open_encoder(self._written)
        self._worker = Worker(self._encoder.write, "output", _QUEUED_FRAMES)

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
                self._unfinished.discard()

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


class _BagSink(FileSink[BagEncoder]):
    def write_imu(self, samples: ImuSamples, unix_offset_us: int) -> None:
        self._encoder.imu.put(samples)

    def report(self, status: Status) -> None:
        self._encoder.camera_info = read_camera_info(status)
