"""Frames as a folder: 000000.png, ... and timestamps.txt, with one integer of microseconds a line."""

import os
import re
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from a2of_stream.errors import InputError
from a2of_stream.packets import Frame, Image

TIMESTAMPS = "timestamps.txt"
_IMAGE_NAME = re.compile(r"(\d{6}|[1-9]\d{6,})\.png", re.ASCII)


class FolderEncoder:
    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._folder = folder
        self._timestamps = (folder / TIMESTAMPS).open("w")
        self._count = 0
        self._threads = min(os.cpu_count() or 1, 16)
        self._pool = ThreadPoolExecutor(self._threads, "a2of-png")
        self._writing: deque[Future[None]] = deque()

    def write(self, frame: Frame) -> None:
        self._writing.append(self._pool.submit(_write_png, self._folder / f"{self._count:06}.png", frame.image))
        self._timestamps.write(f"{frame.t_us}\n")
        self._count += 1
        if len(self._writing) > self._threads:
            self._writing.popleft().result()

    def finish(self) -> None:
        for writing in self._writing:
            writing.result()
        self._pool.shutdown()
        self._timestamps.close()

    def abandon(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._timestamps.close()


def earlier_output(folder: Path) -> list[Path]:
    """The files that an earlier run wrote there, timestamps first. Others with such names are refused."""
    timestamps, count = folder / TIMESTAMPS, 0
    if timestamps.exists():
        with timestamps.open("rb") as lines:
            for line in lines:
                count += 1
                if not re.fullmatch(rb"-?\d+\s*", line):
                    raise _not_ours(timestamps)
    images = [path for path in folder.iterdir() if _IMAGE_NAME.fullmatch(path.name)]
    for path in images:
        if int(path.stem) >= count or not path.is_file():
            raise _not_ours(path)
    return [timestamps] * timestamps.exists() + images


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

    path.write_bytes(cv2.imencode(".png", image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].data)
