"""What rendered scenes are made of: photographs, drawings and the outlines of objects."""

from pathlib import Path

import cv2
import numpy as np
from cv2.typing import MatLike

from a2of_stream.errors import InputError

TEXTURE_PX = 384
PICTURE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".ppm", ".pgm", ".tif", ".tiff", ".webp"}


def pictures_in(folder: Path) -> list[Path]:
    paths = [p for p in folder.glob("*") if p.suffix.lower() in PICTURE_SUFFIXES and not p.name.startswith(".")]
    if not paths:
        raise InputError(f"{folder} is not a folder of pictures")
    return sorted(paths)


def read_picture(path: Path) -> MatLike:
    picture = cv2.imread(str(path))
    if picture is None:
        raise InputError(f"cannot read the picture {path}")
    return picture


def drawn_texture(rng: np.random.Generator) -> MatLike:
    """Flat shapes, lines and text: what labs point event cameras at."""
    size = TEXTURE_PX * 2
    image = np.full((size, size, 3), rng.integers(0, 256, 3), np.uint8)
    base, spread = rng.integers(30, 220, 3), rng.uniform(10, 90)
    for _ in range(int(np.exp(rng.uniform(1.5, 7.5)))):
        colour = np.clip(base + rng.normal(0, spread) + rng.normal(0, spread / 3, 3), 0, 255).tolist()
        at, r, kind = rng.integers(0, size, 2), int(6 / rng.uniform(0.03, 1)), rng.integers(5)
        if kind == 0:
            cv2.circle(image, at.tolist(), r, colour, -1)
        elif kind == 1:
            cv2.rectangle(image, at.tolist(), (at + rng.integers(-2 * r, 2 * r, 2)).tolist(), colour, -1)
        elif kind == 2:
            cv2.fillPoly(image, [(at + rng.integers(-2 * r, 2 * r, (3, 2))).astype(np.int32)], colour)
        elif kind == 3:
            cv2.line(
                image, at.tolist(), (at + rng.integers(-9 * r, 9 * r, 2)).tolist(), colour, int(rng.integers(1, 8))
            )
        else:
            cv2.putText(
                image,
                "".join(map(chr, rng.integers(48, 123, 6))),
                at.tolist(),
                0,
                min(r / 8, 5),
                colour,
                int(rng.integers(2, 7)),
            )
    return cv2.GaussianBlur(
        cv2.resize(image, (TEXTURE_PX, TEXTURE_PX), interpolation=cv2.INTER_AREA), (0, 0), rng.uniform(0.3, 1.0)
    )


def photo_texture(photo: MatLike, rng: np.random.Generator) -> MatLike:
    """A square of a BGR photograph, sometimes out of focus."""
    h, w = photo.shape[:2]
    side = int(min(h, w) * rng.uniform(0.6, 1))
    y, x = rng.integers(h - side + 1), rng.integers(w - side + 1)
    method = cv2.INTER_AREA if side > TEXTURE_PX else cv2.INTER_CUBIC
    crop = cv2.resize(photo[y : y + side, x : x + side, ::-1], (TEXTURE_PX, TEXTURE_PX), interpolation=method)
    return cv2.GaussianBlur(crop, (0, 0), np.exp(rng.uniform(-0.5, 2.3))) if rng.random() < 0.25 else crop


def outline(rng: np.random.Generator) -> MatLike:
    """The opacity of one object."""
    size = TEXTURE_PX * 2
    mask, r, kind = np.zeros((size, size), np.uint8), np.exp(rng.uniform(np.log(7), np.log(230))), rng.random()
    if kind < 0.65:
        n = int(rng.integers(3, 24))
        angle = np.sort(rng.uniform(0, 2 * np.pi, n))
        points = np.stack([np.cos(angle), np.sin(angle) * rng.uniform(0.3, 1)], 1) * r * rng.uniform(0.6, 1.3, (n, 1))
        cv2.fillPoly(mask, [(points + TEXTURE_PX).astype(np.int32)], 255)
        mask = (cv2.GaussianBlur(mask, (0, 0), rng.uniform(0.5, 6)) > 127).astype(np.uint8) * 255
    if kind > 0.45:  # limbs, spokes and wires
        for _ in range(rng.integers(1, 7)):
            ends = np.clip(rng.normal(0, r, (2, 2)), -340, 340).astype(int) + TEXTURE_PX
            cv2.line(mask, ends[0].tolist(), ends[1].tolist(), 255, int(np.exp(rng.uniform(1, 3.7))))
    if kind > 0.88:  # drops and sparks
        for at in np.clip(rng.normal(0, r, (rng.integers(3, 120), 2)), -340, 340).astype(int) + TEXTURE_PX:
            cv2.circle(mask, at.tolist(), int(rng.integers(2, 14)), 255, -1)
    softness = rng.uniform(0.4, 1.2) * (3 if rng.random() < 0.15 else 1)
    return cv2.GaussianBlur(cv2.resize(mask, (TEXTURE_PX, TEXTURE_PX), interpolation=cv2.INTER_AREA), (0, 0), softness)


def droplets(rng: np.random.Generator) -> MatLike:
    """The opacity of spray, sparks or debris: many small things, and at times the sheets and threads between them."""
    size, spread = TEXTURE_PX * 2, rng.uniform(30, 220)
    mask, typical_px = np.zeros((size, size), np.uint8), np.exp(rng.uniform(0.5, 1.8))
    count = int(np.clip(spread**2 / typical_px**2 * np.exp(rng.uniform(-3.5, -0.5)), 10, 1500))
    for at in (rng.normal(0, spread, (count, 2)).clip(-340, 340) + TEXTURE_PX).astype(int):
        radius = max(round(typical_px * np.exp(rng.normal(0, 0.5))), 1)
        tail = rng.normal(0, radius * (6 if rng.random() < 0.1 else 0.7), 2).astype(int)
        cv2.line(mask, at.tolist(), (at + tail).clip(8, size - 8).tolist(), int(rng.integers(130, 256)), 2 * radius)
    small = cv2.resize(mask, (TEXTURE_PX, TEXTURE_PX), interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(small, (0, 0), rng.uniform(0.4, 1.0))
