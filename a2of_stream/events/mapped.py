"""An event ring whose tensors lie on another grid than the sensor's.

Counts stay counts per sensor pixel, which is what ties them to a change in brightness. On a coarser grid each event
moves to its output pixel, whose count is then divided by the number of sensor pixels that it gathers. On a finer grid
the tensor is made at the sensor's resolution and resampled. Either way the events are first added up as whole numbers,
so the result does not depend on their order.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from a2of_stream.events.ring import MAX_EVENTS, EventRing
from a2of_stream.records import within

NOWHERE = 0xFFFFFFFF  # an address outside every tensor
COARSE_FROM = 2.0  # sensor pixels per output pixel

Coordinates = NDArray[np.float32]


class MappedEventRing(EventRing):
    """`event_map` holds each sensor pixel's (x, y) on the output, the reverse, and whether to swap ON and OFF."""

    def __init__(
        self, event_map: tuple[Coordinates, Coordinates, bool], device: str = "cpu", max_events: int = MAX_EVENTS
    ) -> None:
        super().__init__(device, max_events)
        to_output, to_sensor, inverted = event_map
        self._flip = int(inverted) << 32
        seen = within(to_sensor, to_output.shape)
        density = within(to_output, to_sensor.shape).sum() / max(1, seen.sum())
        whole_pixels = np.abs(to_sensor - to_sensor.round())[seen].max(initial=0) < 1e-3
        self._sensor_tensors: Tensor | None = None
        if density >= COARSE_FROM or (whole_pixels and density == 1):
            tables = _gathering_tables(to_output, to_sensor, seen)
        else:
            *tables, size = _sampling_tables(to_output, to_sensor, seen)
            self._sensor_tensors = torch.empty(0, 4, *size, device=device)
        self._addresses, *self._tables = (torch.from_numpy(table).to(device) for table in tables)

        self._move: Callable[..., Iterable[Tensor]] = move_events
        self._finish: Callable[..., None] = average if self._sensor_tensors is None else resample
        if not self._addresses.is_cuda:
            from a2of_stream.events import mapped_cpu_kernel as kernel  # a GPU host need not have Numba

            self._move = kernel.move_events
            self._finish = kernel.average if self._sensor_tensors is None else kernel.resample
        self._fill_in_place: Callable[..., None] = self._fill
        self._fill = self._fill_mapped

    def _fill_mapped(self, out: Tensor, parts: Sequence[Tensor], t0_us: int, t1_us: int, cuts_us: Tensor) -> None:
        moved = self._move(parts, self._addresses, self._flip)
        if self._sensor_tensors is None:
            self._fill_in_place(out, moved, t0_us, t1_us, cuts_us)
            self._finish(out, *self._tables)
            return
        if len(self._sensor_tensors) < len(out):
            self._sensor_tensors = out.new_empty(len(out), *self._sensor_tensors.shape[1:])
        self._fill_in_place(self._sensor_tensors[: len(out)], moved, t0_us, t1_us, cuts_us)
        self._finish(out, self._sensor_tensors[: len(out)], *self._tables)


def move_events(parts: Sequence[Tensor], addresses: Tensor, flip: int) -> list[Tensor]:
    """Give each event the address in its pixel's entry. The last row and column are for events off the sensor."""
    height, width = addresses.shape
    moved = [words.clone() for words in parts]
    for words in moved:
        old = words[:, 1]
        x, y = (old & 0xFFFF).clamp(max=width - 1), ((old >> 16) & 0xFFFF).clamp(max=height - 1)
        words[:, 1] = ((old ^ flip) & ~NOWHERE) | (addresses[y, x].long() & NOWHERE)
    return moved


def average(out: Tensor, shares: Tensor, holes: Tensor) -> None:
    """Turn sums into means, and copy a neighbour into each pixel that no sensor pixel fell on."""
    out[:, :2, : shares.shape[0], : shares.shape[1]] *= shares
    if len(holes):
        out[:, :, holes[:, 1], holes[:, 0]] = out[:, :, holes[:, 3], holes[:, 2]]


def resample(out: Tensor, source: Tensor, corners: Tensor, weights: Tensor) -> None:
    """Counts are bilinear. A time is the nearest pixel's, since a blend with the 0 of "none" would be no time."""
    height, width = corners.shape
    below = source.shape[3]
    right, down, seen = weights.unbind(-1)
    counts, latest = source.flatten(2).split(2, 1)
    upper = torch.lerp(counts[:, :, corners], counts[:, :, corners + 1], right)
    lower = torch.lerp(counts[:, :, corners + below], counts[:, :, corners + below + 1], right)
    out.zero_()
    out[:, :2, :height, :width] = torch.lerp(upper, lower, down) * seen
    out[:, 2:, :height, :width] = latest[:, :, corners + (right >= 0.5) + (down >= 0.5) * below] * seen


def _nearest(points: Coordinates, shape: tuple[int, ...]) -> NDArray[np.int64]:
    return np.floor(points + 0.5).astype(np.int64).clip(0, [shape[1] - 1, shape[0] - 1])


def _address_table(cells: NDArray[np.int64], used: NDArray[np.bool_]) -> NDArray[np.int32]:
    addresses = np.where(used, cells[..., 0] | cells[..., 1] << 16, -1)
    return np.pad(addresses, (0, 1), constant_values=-1).astype(np.int32)


def _gathering_tables(to_output: Coordinates, to_sensor: Coordinates, seen: NDArray[np.bool_]) -> list[NDArray]:
    cells, used = _nearest(to_output, seen.shape), within(to_output, seen.shape)
    nearest = _nearest(to_sensor, used.shape)
    used[nearest[seen][:, 1], nearest[seen][:, 0]] = True  # at the border, one may lie just outside the output
    x, y = cells[used].T
    gathered = np.bincount(y * seen.shape[1] + x, minlength=seen.size).reshape(seen.shape)
    hole_y, hole_x = np.nonzero(seen & (gathered == 0))
    sensor_x, sensor_y = nearest[hole_y, hole_x].T
    holes = np.column_stack([hole_x, hole_y, cells[sensor_y, sensor_x]])
    return [_address_table(cells, used), (1 / np.maximum(gathered, 1)).astype(np.float32), holes]


def _sampling_tables(
    to_output: Coordinates, to_sensor: Coordinates, seen: NDArray[np.bool_]
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.float32], tuple[int, int]]:
    """Only the part of the sensor that the output shows gets a tensor, with a spare row and column."""
    height, width = to_output.shape[:2]
    points = to_sensor.astype(np.float64).clip(0, [width - 1, height - 1])
    first = np.floor(points[seen].min(0)).astype(np.int64)
    columns, rows = np.floor(points[seen].max(0)).astype(np.int64) - first + 2
    cells = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1) - first
    fractions, whole = np.modf((points - first) * seen[..., None])
    corners = (whole[..., 1] * columns + whole[..., 0]).astype(np.int32)
    weights = np.dstack([fractions, seen]).astype(np.float32)
    return _address_table(cells, within(cells, (rows, columns))), corners, weights, (int(rows), int(columns))
