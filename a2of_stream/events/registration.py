"""Registers a pair's events to its frames, locally. One calibration fits one depth, so other depths show parallax.

The signed sum of the events is matched to the frames' change in log intensity: first by block matching, if they agree
badly, then by Lucas–Kanade steps. A shift is used only where it clearly improves their correlation.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.common.jit import kernel
from a2of_stream.events.correction import BLOCK_PX, Shifts
from a2of_stream.events.maps import TILE_PX, Map

REACH_CELLS = 4  # of the block matching, in cells of twice the maps' size: 16 px or more
WINDOW_TILES = 1.2  # the standard deviation of a neighbourhood
LEAST_ENERGY = 1e-3  # the mean square change of a tile that is worth matching
CHANGE_FLOOR, EVENT_FLOOR = 1e-4, 1e-3  # mean squares that count as noise
GOOD_MATCH, SEARCH_SHARE = 0.75, 0.25  # blocks are matched if this share of the change has a lower correlation
COMMON_WEIGHT = 0.7  # of the whole frame's correlation beside a neighbourhood's
PRIOR_WEIGHT = 0.1  # of the common shift, beside the information of a mean tile
STEPS = 3
LEAST_STEP_PX = 0.6
LEAST_GAIN = 0.07  # in correlation
_SPAN = 2 * REACH_CELLS + 1
_SEARCHED = np.indices((_SPAN, _SPAN), np.float32)[::-1].reshape(2, -1).T - REACH_CELLS


def register(change: Map, events: Map, cell_px: int) -> Shifts | None:
    """None if the events are aligned. The maps' sides are whole tiles."""
    if (field := _Match(change, events, TILE_PX // cell_px).field(LEAST_STEP_PX / cell_px)) is None:
        return None
    blocks_a_tile = TILE_PX // BLOCK_PX
    shifts = cv2.resize(field * cell_px, None, fx=blocks_a_tile, fy=blocks_a_tile).round().astype(np.int32)
    return shifts if shifts.any() else None


def shifted(events: Map, shifts: Shifts, cell_px: int) -> Map:
    points = np.asarray(cv2.resize(shifts.astype(np.float32) / cell_px, events.shape[::-1]), np.float32)
    points[..., 0] += np.arange(events.shape[1], dtype=np.float32)
    points[..., 1] += np.arange(len(events), dtype=np.float32)[:, None]
    return np.asarray(cv2.remap(events, points, None, cv2.INTER_LINEAR))


class _Fit(NamedTuple):
    """For each tile, with the events shifted by a field."""

    correlation: Map  # in its neighbourhood
    gain: Map  # the change that an event stands for there
    along_gradients: Map  # (rows, columns, 2): the means of ∇change × events


class _Match:
    """Fields are (rows, columns, 2) for the tiles, in cells: events(p + field(p)) matches change(p)."""

    def __init__(self, change: Map, events: Map, side: int) -> None:
        self._change, self._events, self._side = _band_passed(change), _band_passed(events), side
        moments = np.zeros((len(change) // side, change.shape[1] // side, 6), np.float32)
        _add_moments(self._change, side, moments)
        self._tile_energy, self._structure, self._own_gradients = moments[..., 0], moments[..., 1:4], moments[..., 4:]
        self._energy = _near(self._tile_energy)
        self._changed = self._tile_energy > LEAST_ENERGY

    def field(self, least_step: float) -> Map | None:
        if not self._changed.any():
            return None
        field = np.zeros((*self._changed.shape, 2), np.float32)
        fit = unshifted = self._fit(field)
        if self._tile_energy[unshifted.correlation < GOOD_MATCH].sum() > SEARCH_SHARE * self._tile_energy.sum():
            fit = self._fit(field := self._block_matched())
        for _ in range(STEPS):
            field = self._stepped(field, fit)
            if np.abs(field[self._changed]).max() < least_step:
                return None
            fit = self._fit(field)
        weight = self._weight(fit.correlation)
        improves = _near((fit.correlation - unshifted.correlation - LEAST_GAIN) * weight) > 0
        return field * improves[..., None] if improves.any() else None

    def _fit(self, field: Map) -> _Fit:
        sums = np.zeros((*self._changed.shape, 4), np.float32)
        _add_fit(self._change, self._events, self._side, self._changed, field, sums)
        product, squares = np.moveaxis(_near(sums[..., :2]), 2, 0)
        gain = product.clip(min=0) / (squares + EVENT_FLOOR)
        return _Fit(_normalised(product, self._energy, squares).clip(min=0), gain, sums[..., 2:])

    def _weight(self, correlation: Map) -> Map:
        return np.square(np.square(correlation)) * np.sqrt(self._energy)

    def _block_matched(self) -> Map:
        change, events = (cv2.resize(x, None, fx=0.5, fy=0.5) for x in (self._change, self._events))
        products, squares = np.zeros((2, *self._changed.shape, len(_SEARCHED)), np.float32)
        _add_products(change, np.pad(events, REACH_CELLS), self._side // 2, self._changed, products, squares)
        common = _normalised(products.mean((0, 1)), self._tile_energy.mean(), squares.mean((0, 1)))
        left, top, width, height = cv2.boundingRect(self._changed.view(np.uint8))
        window = np.s_[top : top + height, left : left + width]
        local = _normalised(_near(products[window]), self._energy[window][..., None], _near(squares[window]))
        best, correlation = np.zeros(self._changed.shape, int), np.zeros_like(self._energy)
        best[window] = (local + COMMON_WEIGHT * common).argmax(2)
        correlation[window] = np.take_along_axis(local, best[window][..., None], 2)[..., 0].clip(min=0)
        weight = self._weight(correlation) + 1e-20
        return _near(2 * _SEARCHED[best] * weight[..., None]) / _near(weight)[..., None]

    def _stepped(self, field: Map, fit: _Fit) -> Map:
        """Each tile's information on its shift is pooled over its neighbourhood, with the common shift as a prior."""
        weight = np.square(fit.correlation)[..., None] * self._changed[..., None]
        matrix = self._structure * weight
        vector = matrix[..., :2] * field[..., :1] + matrix[..., 1:] * field[..., 1:]
        vector += self._own_gradients * weight - fit.along_gradients * fit.gain[..., None]
        information = np.concatenate([matrix, vector], 2)
        common = information[self._changed].mean(0)
        prior = _solved(common[None, None], np.zeros(2), 1e-12)
        return _solved(_near(information), prior, PRIOR_WEIGHT * (common[0] + common[2]) + 1e-12)


def _solved(information: Map, prior: NDArray, prior_weight: float) -> Map:
    """`information` holds the information matrix (xx, xy, yy) and vector."""
    xx, xy, yy, x, y = np.moveaxis(information.astype(np.float64), 2, 0)
    ridge = prior_weight + 0.01 * (xx + yy)
    xx, yy, x, y = xx + ridge, yy + ridge, x + ridge * prior[..., 0], y + ridge * prior[..., 1]
    return (np.dstack([yy * x - xy * y, xx * y - xy * x]) / (xx * yy - xy * xy)[..., None]).astype(np.float32)


def _normalised(product: Map, change_squares: NDArray | np.floating, event_squares: Map) -> Map:
    return product / np.sqrt((change_squares + CHANGE_FLOOR) * (event_squares + EVENT_FLOOR))


def _band_passed(cells: Map) -> Map:
    """Faint, broad change reaches a pixel's threshold late, which would pass for a shift along the motion."""
    return np.asarray(cv2.addWeighted(cv2.GaussianBlur(cells, (3, 3), 0), 1.3, cv2.blur(cells, (7, 7)), -1.04, 0))


def _near(tiles: Map) -> Map:
    blurred = cv2.GaussianBlur(tiles, (7, 7), WINDOW_TILES, borderType=cv2.BORDER_CONSTANT)
    return np.asarray(blurred, np.float32).reshape(tiles.shape)


@kernel
def _gradient(cells: Map, y: int, x: int) -> tuple[float, float]:
    along = cells[y, min(x + 1, cells.shape[1] - 1)] - cells[y, max(x - 1, 0)]
    down = cells[min(y + 1, len(cells) - 1), x] - cells[max(y - 1, 0), x]
    return along / 2, down / 2


@kernel
def _add_moments(change: Map, side: int, moments: Map) -> None:
    """For each tile that changed, the means of change², the structure tensor (xx, xy, yy) and ∇change × change."""
    for row in range(moments.shape[0]):
        for column in range(moments.shape[1]):
            energy = xx = xy = yy = xc = yc = 0.0
            for y in range(row * side, (row + 1) * side):
                for value in change[y, column * side : (column + 1) * side]:
                    energy += value * value
            if energy <= LEAST_ENERGY * side**2:
                continue
            for y in range(row * side, (row + 1) * side):
                for x in range(column * side, (column + 1) * side):
                    along, down = _gradient(change, y, x)
                    xx, xy, yy = xx + along * along, xy + along * down, yy + down * down
                    xc, yc = xc + along * change[y, x], yc + down * change[y, x]
            for index, total in enumerate((energy, xx, xy, yy, xc, yc)):
                moments[row, column, index] = total / side**2


@kernel
def _add_fit(change: Map, events: Map, side: int, changed: NDArray[np.bool_], field: Map, sums: Map) -> None:
    """For each tile that changed, the means of change × events, of events², and of ∇change × events."""
    height, width = change.shape
    for row, column in zip(*np.nonzero(changed)):
        dx, dy = int(np.floor(field[row, column, 0])), int(np.floor(field[row, column, 1]))
        right, down = field[row, column, 0] - dx, field[row, column, 1] - dy
        product = squares = xe = ye = 0.0
        for y in range(max(row * side, -dy), min((row + 1) * side, height - 1 - dy)):
            upper, lower = events[y + dy], events[y + dy + 1]
            for x in range(max(column * side, -dx), min((column + 1) * side, width - 1 - dx)):
                value = (1 - down) * (upper[x + dx] + right * (upper[x + dx + 1] - upper[x + dx]))
                value += down * (lower[x + dx] + right * (lower[x + dx + 1] - lower[x + dx]))
                gradient = _gradient(change, y, x)
                product, squares = product + change[y, x] * value, squares + value * value
                xe, ye = xe + gradient[0] * value, ye + gradient[1] * value
        for index, total in enumerate((product, squares, xe, ye)):
            sums[row, column, index] = total / side**2


@kernel
def _add_products(change: Map, events: Map, side: int, changed: NDArray[np.bool_], products: Map, squares: Map) -> None:
    """The first two of those means, for each whole shift within the reach, by which `events` is padded."""
    share = np.float32(1 / side**2)
    for row, column in zip(*np.nonzero(changed)):
        product, square = products[row, column], squares[row, column]
        for y in range(row * side, (row + 1) * side):
            for x in range(column * side, (column + 1) * side):
                for dy in range(_SPAN):
                    for dx in range(_SPAN):
                        value = events[y + dy, x + dx]
                        product[dy * _SPAN + dx] += change[y, x] * share * value
                        square[dy * _SPAN + dx] += value * share * value
