"""The blinking board: a web page, so that any screen can show it.

It has random patches in place of a chessboard's squares. Those tell a mirror from a turn, and let the board overfill
both cameras' views, so that the lenses are measured out to their corners.
"""

import base64
from string import Template

import cv2
import numpy as np

from a2of_stream.packets import Image

SIZE = (1080, 1920)
PHASE_MS = 400  # 1.25 flashes a second: under the limit of 3 for photosensitive people, and slow enough for any camera

_PAGE = Template("""<!doctype html>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>a2of-stream calibration board</title>
<style>
  body { margin: 0; height: 100vh; background: url(data:image/png;base64,$png) center / cover; cursor: none;
         animation: blink ${period_ms}ms step-end infinite; }
  html { background: grey; }
  @keyframes blink { 50% { filter: invert(1); } }
</style>
<body onclick="document.documentElement.requestFullscreen()" title="Click for the full screen">
""")


def board_image() -> Image:
    """One phase of the board. The other is its negative."""
    rng = np.random.default_rng(0)
    field = np.zeros(SIZE, np.float32)
    for patch_px in (20, 40, 80):
        coarse = rng.standard_normal((SIZE[0] // patch_px, SIZE[1] // patch_px), np.float32)
        field += cv2.resize(coarse, SIZE[::-1], interpolation=cv2.INTER_CUBIC)
    return np.where(field > 0, 205, 50).astype(np.uint8)


def board_page() -> str:
    png = cv2.imencode(".png", board_image())[1].tobytes()
    return _PAGE.substitute(png=base64.b64encode(png).decode(), period_ms=2 * PHASE_MS)
