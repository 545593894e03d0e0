"""What the simulated camera looks at: a spinning wheel and a bouncing ball, which repeat every second."""

import math

import cv2
import numpy as np

from a2of_stream.packets import FrameFormat, Image

PERIOD_US = 1_000_000
SWAY = 0.05  # of the width
_SUBPIXEL_BITS = 4
_BLADES = ((240, 84, 72), (252, 200, 64), (72, 200, 140), (80, 156, 248), (196, 120, 240))


class Scene:
    """A `moving_camera` sways in a circle before a bolder wall, so that everything moves."""

    def __init__(self, frame_format: FrameFormat, moving_camera: bool = False, object_size: float = 1) -> None:
        self._height, self._width, self._channels = frame_format
        self._unit = object_size * min(self._height / 3, self._width / 4)
        self._sway_px = SWAY * self._width if moving_camera else 0
        self._floor = 0.86 * self._height
        rows, columns = np.mgrid[: self._height, : self._width].astype(np.float32)
        wall = np.array([34, 44, 70]) + (rows / self._height)[..., None] * [40, 44, 46]
        tile_px = max(2, round(self._unit / 3))
        tiles = (rows // tile_px + columns // tile_px) % 2
        floor = np.array([150, 130, 108])
        shades = 0.7 + 0.6 * tiles if moving_camera else 0.9 + 0.2 * tiles
        self._background = np.where(rows[..., None] < self._floor, wall, floor) * shades[..., None]
        self._background = self._background.astype(np.uint8)

    def image(self, t_us: int) -> Image:
        phase = t_us % PERIOD_US / PERIOD_US
        canvas = self._background.copy()
        self._wheel(canvas, 2 * math.pi * phase)
        self._ball(canvas, phase)
        if self._sway_px:
            shift = self._sway_px * np.exp(2j * math.pi * phase)
            move = np.array([[1, 0, shift.real], [0, 1, shift.imag]])
            canvas = np.asarray(cv2.warpAffine(canvas, move, canvas.shape[1::-1], borderMode=cv2.BORDER_REFLECT))
        return np.asarray(canvas if self._channels == 3 else cv2.cvtColor(canvas, cv2.COLOR_RGB2GRAY), np.uint8)

    def _wheel(self, canvas: Image, turn: float) -> None:
        hub, radius = complex(0.29 * self._width, 0.42 * self._height), 0.8 * self._unit
        _fill(
            canvas,
            hub
            + radius * np.array([-0.06, 0.06, 0.14, -0.14])
            + 1j * (self._floor - hub.imag) * np.array([0, 0, 1, 1]),
            (150, 156, 170),
        )
        for index, colour in enumerate(_BLADES):
            angles = turn + 2 * math.pi * index / len(_BLADES) + np.linspace(0, 0.62, 8)
            _fill(canvas, np.append(hub + radius * np.exp(1j * angles), hub), colour)
        _fill(canvas, hub + 0.16 * radius * _ring(0, 2 * math.pi), (236, 238, 244))

    def ball_centre(self, phase: float) -> complex:
        """x + iy in pixels, that many seconds into the period, for a camera that is still."""
        x = self._width * (0.75 + 0.11 * math.sin(2 * math.pi * phase))
        y = self._floor - 0.3 * self._unit - 0.58 * self._height * 4 * phase * (1 - phase)
        return complex(x - 0.5, y - 0.5)

    def _ball(self, canvas: Image, phase: float) -> None:
        radius = 0.3 * self._unit
        centre = self.ball_centre(phase) + complex(0.5, 0.5)
        _fill(canvas, centre + radius * _ring(0, 2 * math.pi), (244, 244, 238))
        for stripe in range(3):
            start = 2 * math.pi * (stripe / 3 - phase)
            _fill(canvas, np.append(centre + radius * _ring(start, start + math.pi / 3), centre), (226, 72, 60))


def _ring(start: float, end: float) -> np.ndarray:
    return np.exp(1j * np.linspace(start, end, 32))


def _fill(canvas: Image, corners: np.ndarray, colour: tuple[int, int, int]) -> None:
    # Corners count from the picture's border, and OpenCV from its first pixel's centre. So all sizes show one view.
    points = ((np.column_stack([corners.real, corners.imag]) - 0.5) * (1 << _SUBPIXEL_BITS)).round().astype(np.int32)
    cv2.fillPoly(canvas, [points], colour, cv2.LINE_AA, _SUBPIXEL_BITS)
