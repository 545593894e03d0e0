"""Frames as a folder: 000000.png, ... and timestamps.txt, with one integer of microseconds a line.

captured.txt names the images that the camera took.
"""

import os
import re
import zlib
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from a2of_stream.common.outputs import OutputKind
from a2of_stream.errors import InputError
from a2of_stream.packets import Frame, Image

TIMESTAMPS, CAPTURED = "timestamps.txt", "captured.txt"
_CAPTURED_HEADING = "# The frames that the camera took. a2of-stream made the others."  # it also proves the file ours
_IMAGE_NAME = re.compile(r"(\d{6}|[1-9]\d{6,})\.png", re.ASCII)
# Data sets name their images as we do, so each of ours has a text chunk after its header to prove where it is from.
_PNG_HEAD_BYTES = 33
_SOFTWARE = b"tEXtSoftware\0a2of-stream"
_MARK = (len(_SOFTWARE) - 4).to_bytes(4, "big") + _SOFTWARE + zlib.crc32(_SOFTWARE).to_bytes(4, "big")


class FolderEncoder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._timestamps = (folder / TIMESTAMPS).open("w")
        self._captured = [_CAPTURED_HEADING]
        self._count = 0
        self._threads = min(os.cpu_count() or 1, 16)
        self._pool = ThreadPoolExecutor(self._threads, "a2of-png")
        self._writing: deque[Future[None]] = deque()

    def write(self, frame: Frame) -> None:
        name = f"{self._count:06}.png"
        self._writing.append(self._pool.submit(_write_png, self._folder / name, frame.image))
        if not frame.interpolated:
            self._captured.append(name)
        self._timestamps.write(f"{frame.t_us}\n")
        self._count += 1
        if len(self._writing) > self._threads:
            self._writing.popleft().result()

    def finish(self) -> None:
        for writing in self._writing:
            writing.result()
        self._pool.shutdown()
        (self._folder / CAPTURED).write_text("\n".join(self._captured) + "\n")
        self._timestamps.close()

    def abandon(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._timestamps.close()


def earlier_output(folder: Path) -> list[Path]:
    """The files that an earlier run wrote there, timestamps first. Others with such names are refused."""
    images = [path for path in folder.iterdir() if _IMAGE_NAME.fullmatch(path.name)]
    for path in images:
        if not (path.is_file() and _is_marked(path)):
            raise _not_ours(path)
    files = list(images)
    if os.path.lexists(captured := folder / CAPTURED):
        if not (captured.is_file() and _is_our_list(captured)):
            raise _not_ours(captured)
        files.append(captured)
    if not (timestamps := folder / TIMESTAMPS).exists():
        return files
    with timestamps.open("rb") as lines:
        if not (images and all(re.fullmatch(rb"-?\d+\s*", line) for line in lines)):
            raise _not_ours(timestamps)
    return [timestamps, *files]


FOLDER = OutputKind("a folder", earlier_files=earlier_output)


def _is_marked(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(_PNG_HEAD_BYTES + len(_MARK)).endswith(_MARK)


def _is_our_list(path: Path) -> bool:
    heading, *names = path.read_text(errors="replace").splitlines() or [""]
    return heading == _CAPTURED_HEADING and all(map(_IMAGE_NAME.fullmatch, names))


def move_into(written: Path, folder: Path) -> None:
    """The timestamps go first and come last, so a folder that has them is whole."""
    for path in earlier_output(folder):
        path.unlink()
    for path in sorted(written.iterdir(), key=lambda path: path.name == TIMESTAMPS):
        path.rename(folder / path.name)


def _not_ours(path: Path) -> InputError:
    return InputError(f"{path} is not from an earlier output, so it is not replaced: choose another folder")


def _write_png(path: Path, image: Image) -> None:
    import cv2

    png = cv2.imencode(".png", image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].data
    with path.open("wb") as file:
        file.writelines([png[:_PNG_HEAD_BYTES], _MARK, png[_PNG_HEAD_BYTES:]])
