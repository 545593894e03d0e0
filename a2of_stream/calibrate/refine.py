"""Moves a map until the frames' changes lie on the events', by Gauss-Newton steps over small cells of the picture.

Each cell has its own gain, because contrast steps and the camera's tone curve are unknown, and counts only as far as
the two cameras agree there. A cell on a straight edge pulls only across that edge.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.calibrate.samples import Plane
from a2of_stream.calibrate.views import Views
from a2of_stream.sync.calibration import Calibration, Lens, Points, pixel_centres, within

CELL_PX = 12
INDEPENDENT_PER_CELL = 8  # of its pixels, after the blur
CELL_ERROR = 0.0016  # of the view's width: what no number of samples averages away, as neighbours share it
# How far the parameters usually are from 0: the homography's step, then k1, k2 and the centre of each lens.
SPREAD = np.array([0.3] * 6 + [0.05] * 2 + [0.06, 0.02, 0.02, 0.02] * 2)
_NUDGE = 1e-5

Vector = NDArray[np.float64]


@dataclass(frozen=True)
class Fit:
    calibration: Calibration
    match: float  # the correlation of the two cameras' changes: negative if the events' polarity is inverted
    covariance: NDArray[np.float64]  # of the parameters

    def uncertainty_px(self) -> float:
        """Root mean square over the view that the cameras share, in frame pixels."""
        points = shared_points(self.calibration)
        still = self.calibration.to_frame(points)
        nudges = np.eye(len(SPREAD)) * _NUDGE
        jacobian = np.stack([_stepped(self.calibration, d).to_frame(points) - still for d in nudges], -1) / _NUDGE
        return float(np.sqrt(np.nanmean(np.einsum("nip,pq,niq->n", jacobian, self.covariance, jacobian))))


def refine(
    views: Views, events: list[Plane], calibration: Calibration, most_steps: int = 8, lenses: bool = True
) -> Fit:
    """With `most_steps` 0 it only measures. Without `lenses` it moves only the homography."""
    cells = pixel_centres((views.size[0] // CELL_PX + 1, views.size[1] // CELL_PX + 1)).reshape(-1, 2)
    cells = cells * CELL_PX + (CELL_PX - 1) / 2
    fit = None
    for _ in range(most_steps + 1):
        match, stiffness, pull = _compare(*views.frames(calibration), events)
        on_frame = calibration.to_frame(views.to_sensor(cells))
        moved = [_stepped(calibration, nudge).to_sensor(on_frame) for nudge in np.eye(len(SPREAD)) * _NUDGE]
        still = views.from_sensor(calibration.to_sensor(on_frame))
        jacobian = np.nan_to_num(np.stack([still - views.from_sensor(points) for points in moved], -1) / _NUDGE)
        softening = np.linalg.inv(np.eye(2) + (CELL_ERROR * max(views.size)) ** 2 * stiffness)
        stiffness, pull = softening @ stiffness, np.einsum("nij,nj->ni", softening, pull)
        normal = np.einsum("nip,niq->pq", jacobian, stiffness @ jacobian) + np.diag(SPREAD**-2)
        fit = Fit(calibration, match, np.linalg.inv(normal))
        slope = np.einsum("nip,ni->p", jacobian, pull) - _parameters(calibration) / SPREAD**2
        step = fit.covariance @ slope
        if not (lenses and _unfolded(_stepped(calibration, step))):
            step = np.append(np.linalg.solve(normal[:8, :8], slope[:8]), np.zeros(8))
        if np.abs(jacobian @ step).max() < 0.02:
            break
        calibration = _stepped(calibration, step)
    assert fit
    return fit


def without_lenses(calibration: Calibration) -> Calibration:
    """The homography that comes nearest."""
    points = shared_points(calibration)
    homography = cv2.findHomography(points, calibration.to_frame(points))[0] if len(points) > 8 else None
    if homography is None:
        return calibration
    plain = Calibration.aligned(calibration.sensor.size, calibration.frame.size)
    return plain.model_copy(update={"homography": tuple(map(tuple, homography.tolist()))})


def shared_points(calibration: Calibration) -> Points:
    """An even grid of sensor points that the frame camera sees too."""
    points = (pixel_centres((40, 40)).reshape(-1, 2) + 0.5) / 40 * calibration.sensor.size[::-1] - 0.5
    return points[within(calibration.to_frame(points), calibration.frame.size)]


def distance_px(one: Calibration, other: Calibration) -> float:
    """Root mean square between two maps over the shared view of the first, in frame pixels."""
    points = shared_points(one)
    squares = np.square(one.to_frame(points) - other.to_frame(points)).sum(-1)
    return float(np.sqrt(np.nanmean(squares))) if np.isfinite(squares).any() else np.inf


def _compare(frames: list[Plane], shared: NDArray[np.bool_], events: list[Plane]) -> tuple[float, Vector, Vector]:
    """The match; and for each cell the 2×2 matrix and the vector whose quotient is how far the frames should move."""
    rows, columns = (side // CELL_PX + 1 for side in shared.shape)
    planes = np.zeros((4, rows * CELL_PX, columns * CELL_PX), np.float32)
    products = np.empty((len(frames), rows * columns, 4, 4))
    for index, (frame, event) in enumerate(zip(frames, events)):
        slopes = (cv2.Sobel(frame, cv2.CV_32F, x, 1 - x, ksize=1, scale=0.5) for x in (1, 0))
        for plane, values in zip(planes, (*slopes, frame, event)):
            np.multiply(values, shared, out=plane[: shared.shape[0], : shared.shape[1]])
        cells = planes.reshape(4, rows, CELL_PX, columns, CELL_PX).transpose(1, 3, 0, 2, 4).reshape(-1, 4, CELL_PX**2)
        products[index] = cells @ cells.transpose(0, 2, 1)
    ff, fe, ee = products[..., 2, 2] + 1e-12, products[..., 2, 3], products[..., 3, 3] + 1e-12
    match = float(np.mean(fe.sum(1) / np.sqrt(ff.sum(1) * ee.sum(1))))

    agreement = (fe * np.sign(match) / np.sqrt(ff * ee)).clip(0, 1)
    # Two nearly empty cells can agree by the faint halo of an edge beside them.
    strength = np.sqrt(ff * ee)
    trust = agreement**2 * strength / (strength + 0.1 * strength.mean(1, keepdims=True))
    # Noise agrees by chance in one sample, but not in all.
    trust *= ((fe.sum(0) * np.sign(match) / strength.sum(0) - 0.3) / 0.4).clip(0, 1) ** 2
    weight = INDEPENDENT_PER_CELL * trust / (ee * (1.05 - agreement**2))
    gain, slope_f = fe / ff, products[..., :2, 2]
    stiffness = products[..., :2, :2] - slope_f[..., :, None] * slope_f[..., None, :] / ff[..., None, None]
    pull = products[..., :2, 3] - gain[..., None] * slope_f
    return match, ((weight * gain**2)[..., None, None] * stiffness).sum(0), ((weight * gain)[..., None] * pull).sum(0)


def _unfolded(calibration: Calibration) -> bool:
    """Whether both lens models hold out to the corners of their pictures."""
    corners = pixel_centres((2, 2))
    return all(
        np.isfinite(lens.undistort(corners * lens.size[::-1] - 0.5)).all()
        for lens in (calibration.sensor, calibration.frame)
    )


def _parameters(calibration: Calibration) -> Vector:
    return np.concatenate([np.zeros(8), _lens_parameters(calibration.sensor), _lens_parameters(calibration.frame)])


def _lens_parameters(lens: Lens) -> Vector:
    return np.array([lens.k1, lens.k2, *np.divide(lens.centre_offset_px, lens.half_diagonal_px)])


def _stepped(calibration: Calibration, step: Vector) -> Calibration:
    sensor = calibration.sensor
    from_unit = np.diag([sensor.half_diagonal_px, sensor.half_diagonal_px, 1])
    from_unit[:2, 2] = sensor.middle
    change = from_unit @ (np.eye(3) + np.append(step[:8], 0).reshape(3, 3)) @ np.linalg.inv(from_unit)
    update: dict[str, object] = {"homography": tuple(map(tuple, (calibration.homography @ change).tolist()))}
    for name, lens_step in zip(("sensor", "frame"), step[8:].reshape(-1, 4)):
        lens = getattr(calibration, name)
        k1, k2, *centre = (_lens_parameters(lens) + lens_step).tolist()
        centre_px = tuple(value * lens.half_diagonal_px for value in centre)
        update[name] = lens.model_copy(update={"k1": k1, "k2": k2, "centre_offset_px": centre_px})
    return calibration.model_copy(update=update)
