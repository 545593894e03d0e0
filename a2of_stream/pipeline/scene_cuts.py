"""Finds what looks like a cut, on thumbnails. Whether the events explain it is for `event_check` to say."""

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.packets import Image

SIDE_PX = 32
LEAST_CHANGE = 12.0  # grey levels, once the change in mean brightness is taken out
LEAST_RISE = 3.0  # over the change in the pair before: motion builds up, and a cut does not
MOST_CORRELATION = 0.6  # at the best shift
_REACH_PX = SIDE_PX // 4


class CutFinder:
    def __init__(self) -> None:
        self._last: NDArray[np.float32] | None = None
        self._last_change = 0.0

    def is_sudden_change(self, image: Image) -> bool:
        """Whether `image` seems to show another scene than the one that came before it."""
        step = max(1, min(image.shape[:2]) // (3 * SIDE_PX))
        sparse = np.atleast_3d(image)[::step, ::step, image.ndim // 3]  # green stands for colour
        now = cv2.resize(sparse.astype(np.float32), (SIDE_PX, SIDE_PX), interpolation=cv2.INTER_AREA)
        last, self._last = self._last, np.asarray(now - now.mean(), np.float32)
        if last is None:
            return False
        last_change, self._last_change = self._last_change, float(np.abs(self._last - last).mean())
        if self._last_change < max(LEAST_CHANGE, LEAST_RISE * last_change):
            return False
        centre = last[_REACH_PX:-_REACH_PX, _REACH_PX:-_REACH_PX]
        best_row, best_column = divmod(
            int(cv2.matchTemplate(now, centre, cv2.TM_CCOEFF_NORMED).argmax()), SIDE_PX // 2 + 1
        )
        return _best_correlation(last, self._last, best_row - _REACH_PX, best_column - _REACH_PX) < MOST_CORRELATION


def _best_correlation(before: NDArray[np.float32], after: NDArray[np.float32], down: int, right: int) -> float:
    """The correlation of all that the two share, unmoved or moved, whichever is higher."""
    moved = after[max(down, 0) : SIDE_PX + min(down, 0), max(right, 0) : SIDE_PX + min(right, 0)]
    origin = before[max(-down, 0) : SIDE_PX - max(down, 0), max(-right, 0) : SIDE_PX - max(right, 0)]
    return max(_correlation(before, after), _correlation(origin, moved))


def _correlation(a: NDArray[np.float32], b: NDArray[np.float32]) -> float:
    return float(((a - a.mean()) * (b - b.mean())).mean() / (a.std() * b.std() + 1e-6))
