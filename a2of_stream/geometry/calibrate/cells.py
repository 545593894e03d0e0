"""Lucas-Kanade in small cells of the picture: how far the frames' changes lie from the events'.

In each cell and sample, events ≈ gain · frames(x + shift). The gain is the cell's own, because the contrast steps and
the camera's tone curve are unknown. A cell on a straight edge constrains only the shift across that edge.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from a2of_stream.geometry.calibrate.parameters import COUNT, Array, jacobian
from a2of_stream.geometry.calibrate.samples import Plane
from a2of_stream.geometry.calibrate.views import Views
from a2of_stream.geometry.calibration import Calibration, Points, pixel_centres

CELL_PX = 12
INDEPENDENT_PIXELS = 8  # in a cell, after the blur
RESIDUAL_FLOOR = 0.05  # as a share of the events' energy
FAINT = 0.2  # of a sample's usual energy: such a cell counts half
CHANCE_CORRELATION, FULL_CORRELATION = 0.3, 0.7  # over all samples: a cell counts not at all, and in full
MIN_INFORMATION = 1e-3  # per px²: a cell that is uncertain by 30 px is not worth the work
MIN_SCALING_CORRELATION = 0.1
RIDGE = 1e-3  # of a cell's information, so that one on a straight edge can be solved
TINY = 1e-12

# The planes whose products are summed over each cell.
GRADIENT, FRAMES, EVENTS, RATE = slice(0, 2), 2, 3, 4


class Cells(NamedTuple):
    """Gaussian likelihoods in information form: log p(d) = η·d − d·Λ·d / 2.

    A cell's correction d is a shift (x, y) of the frames in pixels of the grid, and a change of the clock offset in
    frame periods. The unknowns of the whole fit are the map's parameters, followed by that offset.
    """

    match: float  # the correlation of the two cameras' changes: negative if the events' polarity is inverted
    centres: Points  # (cells, 2), on the grid
    information: Array  # Λ: (cells, 3, 3)
    information_vector: Array  # η: (cells, 3)
    jacobian: Array  # ∂d / ∂(unknowns): (cells, 3, COUNT + 1)

    def marginalised(self, noise_px: float) -> "Cells":
        """If each cell also has an independent shift of this standard deviation."""
        coupling = self.information[:, :, :2]
        gain = coupling @ np.linalg.inv(coupling[:, :2] + np.eye(2) / noise_px**2)
        return self._replace(
            information=self.information - gain @ self.information[:, :2],
            information_vector=self.information_vector - np.einsum("nij,nj->ni", gain, self.information_vector[:, :2]),
        )

    def normal_equations(self) -> tuple[Array, Array]:
        """The information matrix Σ JᵀΛJ and the information vector Σ Jᵀη of the unknowns."""
        matrix = np.tensordot(self.jacobian, self.information @ self.jacobian, ((0, 1), (0, 1)))
        return matrix, np.tensordot(self.information_vector, self.jacobian, 2)


def compare(views: Views, calibration: Calibration, events: Sequence[Plane], rates: Sequence[Plane] = ()) -> Cells:
    """`events` has each sample's change on the grid, and `rates` its derivative by the offset, if that is fitted."""
    products = _products(views, calibration, events, rates)
    frame_energy = products[..., FRAMES, FRAMES] + TINY
    event_energy = products[..., EVENTS, EVENTS] + TINY
    cross = products[..., FRAMES, EVENTS]
    # Samples count by their frames' change, so those between two flashes of the board, which are noise, do not.
    match = float(np.sum(cross.sum(1) / np.sqrt(event_energy.sum(1))) / np.sqrt(frame_energy.sum(1)).sum())

    energy = np.sqrt(frame_energy * event_energy)
    correlation = (cross * np.sign(match) / energy).clip(0, 1)
    residual_variance = event_energy * (1 + RESIDUAL_FLOOR - correlation**2) / INDEPENDENT_PIXELS
    weight = _confidence(correlation, energy, cross * np.sign(match)) / residual_variance

    # The products of the gradient with each plane, once the gain is marginalised.
    along_frames = products[..., GRADIENT, FRAMES, None] * products[..., None, FRAMES, :]
    projected = products[..., GRADIENT, :] - along_frames / frame_energy[..., None, None]
    gain = cross / frame_energy
    shift_information = (weight * gain**2)[..., None, None] * projected[..., GRADIENT]
    shift_vector = (weight * gain)[..., None] * projected[..., EVENTS]

    # ∂(shift) / ∂d. An offset counts only as far as it looks like a shift: the rest of the rate is mostly noise.
    as_shift = np.zeros((*cross.shape, 2, 3))
    as_shift[..., :2] = np.eye(2)
    if len(rates):
        # What only scales the events' change, such as more of one flash of the board, shifts nothing.
        scaling = products[..., FRAMES, RATE] / np.where(correlation > MIN_SCALING_CORRELATION, cross, np.inf)
        rate_vector = (weight * gain)[..., None] * projected[..., RATE] - scaling[..., None] * shift_vector
        ridge = (RIDGE * _trace(shift_information) + TINY)[..., None, None] * np.eye(2)
        as_shift[..., 2:] = -np.linalg.solve(shift_information + ridge, rate_vector[..., None])

    used = _trace(shift_information).sum(0) > MIN_INFORMATION
    information = (as_shift.swapaxes(-1, -2) @ shift_information @ as_shift).sum(0)
    information_vector = np.einsum("snip,sni->np", as_shift, shift_vector)
    centres = pixel_centres(_cell_counts(views)).reshape(-1, 2)[used] * CELL_PX + (CELL_PX - 1) / 2
    return Cells(match, centres, information[used], information_vector[used], _jacobian(views, calibration, centres))


def _confidence(correlation: Array, energy: Array, cross: Array) -> Array:
    """From 0 to 1: how far the cameras truly agree. All are of shape (samples, cells)."""
    # Two nearly empty cells can agree by the faint halo of an edge beside them.
    usual_energy = (energy**2).sum(1, keepdims=True) / energy.sum(1, keepdims=True)
    visible = energy / (energy + FAINT * usual_energy)
    # Noise agrees by chance in one sample, but not in all.
    consistent = np.interp(cross.sum(0) / energy.sum(0), [CHANCE_CORRELATION, FULL_CORRELATION], [0, 1])
    return correlation**2 * visible * consistent**2


def _trace(matrices: Array) -> Array:
    return matrices[..., 0, 0] + matrices[..., 1, 1]


def _cell_counts(views: Views) -> tuple[int, int]:
    return views.size[0] // CELL_PX + 1, views.size[1] // CELL_PX + 1


def _products(views: Views, calibration: Calibration, events: Sequence[Plane], rates: Sequence[Plane]) -> Array:
    """Of shape (samples, cells, planes, planes)."""
    frames, shared = views.frames(calibration)
    rows, columns = _cell_counts(views)
    inputs = [frames, events, rates] if len(rates) else [frames, events]
    count = FRAMES + len(inputs)
    padded = np.zeros((count, rows * CELL_PX, columns * CELL_PX), np.float32)
    products = np.empty((len(frames), rows * columns, count, count))
    for index, planes in enumerate(zip(*inputs)):
        gradient = [cv2.Sobel(frames[index], cv2.CV_32F, dx, dy, ksize=1, scale=0.5) for dx, dy in ((1, 0), (0, 1))]
        for target, plane in zip(padded, (*gradient, *planes)):
            np.multiply(plane, shared, out=target[: views.size[0], : views.size[1]])
        cells = padded.reshape(count, rows, CELL_PX, columns, CELL_PX).transpose(1, 3, 0, 2, 4)
        cells = cells.reshape(rows * columns, count, -1)
        products[index] = cells @ cells.swapaxes(1, 2)
    return products


def _jacobian(views: Views, calibration: Calibration, centres: Points) -> Array:
    on_sensor = views.to_sensor(centres)
    on_frame = calibration.to_frame(on_sensor)
    grid_per_frame_px = [views.from_sensor(calibration.to_sensor(on_frame + step)) - centres for step in np.eye(2)]
    result = np.zeros((len(centres), 3, COUNT + 1))
    result[:, :2, :COUNT] = np.nan_to_num(np.stack(grid_per_frame_px, -1)) @ jacobian(calibration, on_sensor)
    result[:, 2, COUNT] = 1
    return result
