"""Folders of numbered images."""

import io
import re
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.packets import MAX_SIDE_PX
from a2of_stream.recordings.contents import (
    Array,
    Damaged,
    FrameTrack,
    StoredFrame,
    Untimed,
    checked_size,
    damage,
)

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".pgm", ".ppm", ".webp"}


def numbered_files(folder: Path, suffixes: Iterable[str]) -> list[Path]:
    """In the order 2.png, 10.png, and without the hidden files that macOS leaves."""
    with damage(folder, OSError):
        paths = [path for path in folder.iterdir() if path.suffix.lower() in suffixes and path.name[0] != "."]
    return sorted(paths, key=_natural_key)


def _natural_key(path: Path) -> list[str | float]:
    if re.fullmatch(r"[0-9]+\.[0-9]+", path.stem):  # a time in seconds
        return ["", float(path.stem)]
    return [int(part) if index % 2 else part.lower() for index, part in enumerate(re.split("([0-9]+)", path.stem))]


def image_track(paths: list[Path], stamp_files: list[Path]) -> FrameTrack:
    def frames() -> Iterator[StoredFrame]:
        return (StoredFrame(index, partial(_load, path)) for index, path in enumerate(paths))

    return FrameTrack(frames, len(paths), untimed=Untimed([path.name for path in paths], stamp_files))


def _load(path: Path) -> Array:
    with damage(path, OSError):
        return decode_image(path.read_bytes(), path)


def decode_image(encoded: bytes, origin: Path) -> Array:
    import cv2
    from PIL import Image

    # OpenCV would allocate whatever size a header claims, and Pillow reads the header alone.
    with damage(origin, OSError, ValueError, SyntaxError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            checked_size(*Image.open(io.BytesIO(encoded)).size[::-1], origin)
        except Image.DecompressionBombError as error:
            raise InputError(f"{origin} is too large: a side must be from 1 to {MAX_SIDE_PX} pixels") from error
        except Image.UnidentifiedImageError as error:
            raise ValueError("not an image") from error
    with damage(origin, cv2.error):  # unlike IMREAD_UNCHANGED, these flags apply the EXIF orientation
        image = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if image is None:
        raise Damaged(f"{origin} is cut short or damaged (not a whole image)")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if image.ndim == 3 else image


def demosaic(image: Array, pattern: str) -> Array:
    """`pattern` names the top left 2×2 pixels, row by row, such as RGGB."""
    return convert_colour(image, f"Bayer{pattern.upper()}2RGB")


def convert_colour(image: Array, conversion: str) -> Array:
    import cv2

    try:
        return cv2.cvtColor(image, getattr(cv2, f"COLOR_{conversion}"))
    except (cv2.error, AttributeError) as error:
        raise ValueError(f"an image does not fit its encoding, {conversion}") from error
