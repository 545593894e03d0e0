"""Event tensors on another grid than the sensor's.

Counts stay counts per sensor pixel, which is what ties them to a change in brightness. On a coarser grid each event
moves to its output pixel, whose count is then divided by the number of sensor pixels that it gathers. On a finer grid
the tensor is made at the sensor's resolution and resampled. Either way the events are first added up as whole numbers,
so the result does not depend on their order.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from a2of_stream.packets import EventMap, within

NOWHERE = 0xFFFFFFFF  # an address outside every tensor
COARSE_FROM = 2.0  # sensor pixels per output pixel

Coordinates = NDArray[np.float32]


class Remapping(NamedTuple):
    addresses: Tensor  # where each sensor pixel's events are added up; the last row and column are for those off it
    flip: int  # the bit that swaps ON and OFF, if they are to be
    sensor_size: tuple[int, int] | None  # of the tensor that is resampled, if the output's grid is the finer
    tables: list[Tensor]  # for `_average`, or else for `_resample`

    @classmethod
    def of(cls, event_map: EventMap, device: str) -> "Remapping":
        to_output, to_sensor, inverted = event_map
        seen = within(to_sensor, to_output.shape)
        density = within(to_output, to_sensor.shape).sum() / max(1, int(seen.sum()))
        whole_pixels = np.abs(to_sensor - to_sensor.round())[seen].max(initial=0) < 1e-3
        if density >= COARSE_FROM or (whole_pixels and density == 1):
            tables, size = _gathering_tables(to_output, to_sensor, seen), None
        else:
            *tables, size = _sampling_tables(to_output, to_sensor, seen)
        addresses, *others = (torch.from_numpy(table).to(device) for table in tables)
        return cls(addresses, int(inverted) << 32, size, others)

    def move_events(self, words: Tensor) -> None:
        height, width = self.addresses.shape
        old = words[:, 1]
        x, y = (old & 0xFFFF).clamp(max=width - 1), ((old >> 16) & 0xFFFF).clamp(max=height - 1)
        words[:, 1] = ((old ^ self.flip) & ~NOWHERE) | (self.addresses[y, x].long() & NOWHERE)

    def finish(self, sums: Tensor, size: tuple[int, ...]) -> Tensor:
        """From the stack of the moved events, which it may overwrite, to the output's, padded to `size`."""
        if self.sensor_size is None:
            return _average(sums, *self.tables)
        stack = _resample(sums, *self.tables)
        return F.pad(stack, [0, size[1] - stack.shape[3], 0, size[0] - stack.shape[2]])


def _average(sums: Tensor, shares: Tensor, holes: Tensor) -> Tensor:
    """Copy a neighbour into each pixel that no sensor pixel fell on, and turn sums into means."""
    if len(holes):
        sums[:, :, holes[:, 1], holes[:, 0]] = sums[:, :, holes[:, 3], holes[:, 2]]
    sums[:, :2, : shares.shape[0], : shares.shape[1]] *= shares
    return sums


def _resample(source: Tensor, corners: Tensor, weights: Tensor) -> Tensor:
    """Counts are bilinear. A time is the nearest pixel's, since a blend with the 0 of "none" would be no time."""
    below = source.shape[3]
    right, down, seen = weights.unbind(-1)
    counts, latest = source.flatten(2).split(2, 1)
    upper = torch.lerp(counts[:, :, corners], counts[:, :, corners + 1], right)
    lower = torch.lerp(counts[:, :, corners + below], counts[:, :, corners + below + 1], right)
    nearest = corners + (right >= 0.5) + (down >= 0.5) * below
    return torch.cat([torch.lerp(upper, lower, down), latest[:, :, nearest]], 1) * seen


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
    gathered[hole_y, hole_x] = gathered[holes[:, 3], holes[:, 2]]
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
