"""How far the frames' changes lie from the events', measured in small cells of the picture.

Each cell has its own gain, because contrast steps and the camera's tone curve are unknown, and counts only as far as
the two cameras agree there. A cell on a straight edge pulls only across that edge.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from typing_extensions import Self

from a2of_stream.geometry.calibrate.parameters import Vector, slopes
from a2of_stream.geometry.calibrate.samples import Plane
from a2of_stream.geometry.calibrate.views import Views
from a2of_stream.geometry.calibration import Calibration, Points, pixel_centres

CELL_PX = 12
INDEPENDENT_PER_CELL = 8  # of its pixels, after the blur
LEAST_STIFFNESS = 1e-3  # per px²: a cell that leaves 30 px in doubt is not worth the work


class Springs(NamedTuple):
    """Each cell's log likelihood of a correction d, which is pull·d − d·stiffness·d / 2.

    d is a shift of the frames in pixels of the grid, then how much to add of each variation of the events, and then
    how much more of the first variation in each sample.
    """

    stiffness: Vector
    pull: Vector

    @property
    def strength(self) -> Vector:
        return self.stiffness[:, 0, 0] + self.stiffness[:, 1, 1]

    def after(self, corrections: Vector) -> Self:
        return type(self)(self.stiffness, self.pull - np.einsum("nij,nj->ni", self.stiffness, corrections))

    def loosened(self, variance: Vector) -> tuple[Self, float]:
        """If each cell also has a shift of its own, with that variance. Also gives the gain in log likelihood."""
        resistance = np.eye(2) + variance[:, None, None] * self.stiffness[:, :2, :2]
        give = variance[:, None, None] * np.linalg.inv(resistance)
        own_shift, across = np.einsum("nij,nj->ni", give, self.pull[:, :2]), self.stiffness[:, :, :2]
        gain = (np.vdot(own_shift, self.pull[:, :2]) - np.log(np.linalg.det(resistance)).sum()) / 2
        stiffness = self.stiffness - across @ give @ self.stiffness[:, :2]
        return type(self)(stiffness, self.pull - np.einsum("nij,nj->ni", across, own_shift)), float(gain)


class Cells(NamedTuple):
    """Those in which the cameras agree on something."""

    match: float  # the correlation of the two cameras' changes: negative if the events' polarity is inverted
    centres: Points  # on the grid
    slopes: Vector  # (cells, 2, parameters): how the frames shift on the grid with each of the map's parameters
    springs: Springs


def compare(views: Views, calibration: Calibration, events: Sequence[Sequence[Plane]]) -> Cells:
    """For each sample, `events` has the events' change, and then any variations: what an unknown adds to it."""
    products = _products(views, calibration, events)
    ff, fe, ee = products[..., 2, 2] + 1e-12, products[..., 2, 3], products[..., 3, 3] + 1e-12
    # Samples count by their frames' change, so those between two flashes of the board, which are noise, do not.
    match = float(np.sum(fe.sum(1) / np.sqrt(ee.sum(1))) / np.sqrt(ff.sum(1)).sum())

    strength = np.sqrt(ff * ee)
    agreement = (fe * np.sign(match) / strength).clip(0, 1)
    # Two nearly empty cells can agree by the faint halo of an edge beside them.
    usual = (strength**2).sum(1, keepdims=True) / strength.sum(1, keepdims=True)
    trust = agreement**2 * strength / (strength + 0.2 * usual)
    # Noise agrees by chance in one sample, but not in all.
    trust *= ((fe.sum(0) * np.sign(match) / strength.sum(0) - 0.3) / 0.4).clip(0, 1) ** 2
    weight = (INDEPENDENT_PER_CELL * trust / (ee * (1.05 - agreement**2)))[..., None, None]
    gain = (fe / ff)[..., None, None]
    by_slopes = products[..., :2, :] - products[..., :2, 2:3] * products[..., 2:3, :] / ff[..., None, None]
    stiffness, pulls = weight * gain**2 * by_slopes[..., :2], weight * gain * by_slopes[..., 3:]
    # What only scales the events' change, such as more of one flash of the board, shifts nothing.
    scalings = products[..., 2:3, 4:] / np.where(agreement > 0.1, fe, np.inf)[..., None, None]
    pulls[..., 1:] -= pulls[..., :1] * scalings

    used = np.trace(stiffness.sum(0), axis1=1, axis2=2) > LEAST_STIFFNESS
    centres = pixel_centres(_cell_counts(views)).reshape(-1, 2)[used] * CELL_PX + (CELL_PX - 1) / 2
    springs = _summed(stiffness[:, used], pulls[:, used])
    return Cells(match, centres, _slopes_on_grid(views, calibration, centres), springs)


def _summed(stiffness: Vector, pulls: Vector) -> Springs:
    """Over the samples. A variation counts only as far as it looks like a shift: the rest is mostly its own noise."""
    samples, count, _, planes = pulls.shape
    if planes == 1:
        return Springs(stiffness.sum(0), pulls.sum(0)[..., 0])
    ridge = np.eye(2) * (1e-3 * np.trace(stiffness, axis1=-2, axis2=-1) + 1e-12)[..., None, None]
    variations = -np.linalg.solve(stiffness + ridge, pulls[..., 1:])
    as_shifts = np.zeros((samples, count, 2, 1 + planes + samples))
    as_shifts[..., :2], as_shifts[..., 2 : 1 + planes] = np.eye(2), variations
    as_shifts[range(samples), ..., range(-samples, 0)] = variations[..., 0]
    forces = np.concatenate([stiffness @ as_shifts, pulls[..., :1]], -1)
    total = np.einsum("snip,sniq->npq", as_shifts, forces, optimize=True)
    return Springs(total[..., :-1], total[..., -1])


def _cell_counts(views: Views) -> tuple[int, int]:
    return views.size[0] // CELL_PX + 1, views.size[1] // CELL_PX + 1


def _products(views: Views, calibration: Calibration, events: Sequence[Sequence[Plane]]) -> Vector:
    """Per sample and cell, the sums of products of: the two slopes of the frames' change, itself, and `events`."""
    (frames, shared), (rows, columns), count = views.frames(calibration), _cell_counts(views), 3 + len(events[0])
    planes = np.zeros((count, rows * CELL_PX, columns * CELL_PX), np.float32)
    products = np.empty((len(frames), rows * columns, count, count))
    for index, (frame, event_planes) in enumerate(zip(frames, events)):
        frame_slopes = (cv2.Sobel(frame, cv2.CV_32F, x, 1 - x, ksize=1, scale=0.5) for x in (1, 0))
        for plane, values in zip(planes, (*frame_slopes, frame, *event_planes)):
            np.multiply(values, shared, out=plane[: shared.shape[0], : shared.shape[1]])
        cells = planes.reshape(count, rows, CELL_PX, columns, CELL_PX).transpose(1, 3, 0, 2, 4)
        cells = cells.reshape(rows * columns, count, -1)
        products[index] = cells @ cells.mT
    return products


def _slopes_on_grid(views: Views, calibration: Calibration, centres: Points) -> Vector:
    on_frame = calibration.to_frame(views.to_sensor(centres))
    steps = [views.from_sensor(calibration.to_sensor(on_frame + step)) - centres for step in np.eye(2)]
    return np.nan_to_num(np.stack(steps, -1)) @ slopes(calibration, views.to_sensor(centres))
