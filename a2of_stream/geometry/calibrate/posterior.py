"""What the cells say about the map, and how sure that is.

Where nothing moved, the map is only as good as the guess of how much it can bend. So maps from stiff to supple are all
fitted, and weighed by their evidence. So are several sizes of a smooth misfit that no map removes, such as parallax.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from a2of_stream.geometry.calibrate.cells import CELL_PX, Cells, Springs
from a2of_stream.geometry.calibrate.parameters import COUNT, SIMILARITY_COUNT, Vector, spreads

# Usual sizes, each with its chance. Pixels are seldom oblong, and two cameras of a rig look nearly the same way.
STRETCHES = {0.001: 0.8, 0.02: 0.15, 0.2: 0.05}
TILTS = {0.001: 0.3, 0.01: 0.5, 0.05: 0.2}
K1S = {0.002: 0.2, 0.03: 0.5, 0.12: 0.3}
SUPPLE = 0.02, 0.05, 0.12
MISFITS_PX = 0.1 * 2.0 ** np.arange(7)  # on the grid
MISFIT_REACH = 0.25  # of the view's width
BLOCKS_A_SIDE = 10  # the misfit is taken as even within a block of cells
OWN_PX = np.array([0.1, 0.2, 0.4, 0.8])  # what each cell is off besides, on its own
OUTLIER = 4  # squared deviations, beyond which a cell is given less weight

_KINDS = list(product(STRETCHES, TILTS, K1S))
_SPREADS = np.array([spreads(*kind) for kind in _KINDS])
_LOG_CHANCES = np.log([STRETCHES[stretch] * TILTS[tilt] * K1S[k1] for stretch, tilt, k1 in _KINDS])


class Posterior(NamedTuple):
    """Of the map's parameters, followed by the amounts of the events' variations."""

    step: Vector
    covariance: Vector
    supple_covariance: Vector  # if the true map is of the kind `SUPPLE`, whatever the evidence


def posterior(cells: Cells, side_px: int, now: Vector, fitted_spreads: Vector, doubts: Vector) -> Posterior:
    """`now` holds the present bends and amounts. An amount may move by `fitted_spreads`, and be wrong by `doubts`."""
    count, extra = len(cells.centres), len(doubts)
    jacobian = np.zeros((count, 2 + extra, len(now)))
    jacobian[:, :2, :-extra], jacobian[:, 2:, -extra:] = cells.slopes, np.eye(extra)
    all_spreads = np.hstack([_SPREADS, np.tile(fitted_spreads, (len(_SPREADS), 1))])
    blocks, even = _Blocks(cells, side_px, jacobian), MISFITS_PX[:, None, None] ** 2 * np.eye(2)

    # First find how far the cells are off on their own, and which of them are outliers.
    misfits, own_variances = map(np.array, zip(*product(even[:5:2], OWN_PX[:, None] ** 2 * np.ones(count))))
    fits = _Fits(list(map(blocks.evidence, misfits, own_variances)), now, all_spreads)
    leftover, shares = cells.springs.after(jacobian @ fits.mean_step), fits.weights.sum(1)
    own_variance = shares @ own_variances
    own_variance += _outlier_variance(leftover, own_variance + np.einsum("m,mii", shares, misfits) / 2)

    # Parallax runs along the line between the cameras, and leaves the other direction to tell the lenses.
    misfits = np.concatenate([even, even[0] + even[1:] @ blocks.main_direction(leftover)])
    fits = _Fits([blocks.evidence(misfit, own_variance) for misfit in misfits], now, all_spreads)

    # A large misfit could take up a shift, turn or zoom as well. Those are left to where they fit best.
    step, precision, free = fits.mean_step, fits.precisions[0, 0], np.r_[:SIMILARITY_COUNT, COUNT : len(now)]
    step[free] += np.linalg.solve(precision[np.ix_(free, free)], (precision @ (fits.steps[0, 0] - step))[free])
    misled = fits.covariances @ fits.normals[:, None, :, -extra:] * doubts
    errors = np.concatenate([misled, (fits.steps - step)[..., None]], -1)
    covariances = fits.covariances + errors @ errors.mT
    supple = np.tensordot(fits.weights.sum(1), covariances[:, _KINDS.index(SUPPLE)], 1)
    return Posterior(step, np.tensordot(fits.weights, covariances, 2), supple)


class _Fits:
    """One for each misfit, along the first axis, and each kind of map, along the second."""

    def __init__(self, evidence: list[tuple[Vector, Vector, float]], now: Vector, all_spreads: Vector) -> None:
        self.normals, pulls, log_gains = map(np.array, zip(*evidence))
        self.precisions = self.normals[:, None] + all_spreads[:, None] ** -2 * np.eye(len(now))
        self.covariances, pulls = np.linalg.inv(self.precisions), pulls[:, None] - now / all_spreads**2
        self.steps = np.einsum("mkpq,mkq->mkp", self.covariances, pulls)
        fit = (self.steps * pulls - (now / all_spreads) ** 2).sum(-1) / 2
        freedom = np.linalg.slogdet(self.precisions)[1] / 2 + np.log(all_spreads).sum(-1)
        log_weights = _LOG_CHANCES + log_gains[:, None] + fit - freedom
        self.weights = np.exp(log_weights - np.logaddexp.reduce(log_weights, None))
        self.mean_step = np.einsum("mk,mkp->p", self.weights, self.steps)


class _Blocks:
    """The misfit as a Gaussian process over blocks of cells."""

    def __init__(self, cells: Cells, side_px: int, jacobian: Vector) -> None:
        block_px = max(1, round(side_px / BLOCKS_A_SIDE / CELL_PX)) * CELL_PX
        places, owners = np.unique(cells.centres // block_px, axis=0, return_inverse=True)
        self._members = (owners.reshape(-1) == np.arange(len(places))[:, None]).astype(float)
        apart = np.linalg.norm(places[:, None] - places, axis=-1) * block_px / side_px / MISFIT_REACH
        self._correlation = (1 + apart) * np.exp(-apart)
        self._springs, self._jacobian = cells.springs, jacobian

    def main_direction(self, leftover: Springs) -> Vector:
        """The projection onto the direction in which the blocks pull most."""
        pulls = self._members @ leftover.loosened(np.full(len(leftover.pull), MISFITS_PX[2] ** 2))[0].pull[:, :2]
        direction = np.linalg.eigh(pulls.T @ pulls)[1][:, 1]
        return np.outer(direction, direction)

    def evidence(self, misfit: Vector, own_variance: Vector) -> tuple[Vector, Vector, float]:
        """The stiffness and the pull on the unknowns under a misfit of this covariance, and its log likelihood."""
        (stiffness, pull), log_gain = self._springs.loosened(own_variance)
        # The pull rides along as a last column.
        forces = np.concatenate([stiffness @ self._jacobian, pull[..., None]], -1)
        total = np.tensordot(self._jacobian, forces, ((0, 1), (0, 1)))
        on_blocks = np.tensordot(self._members, forces[:, :2], 1).reshape(-1, forces.shape[-1])
        own = np.tensordot(self._members, stiffness[:, :2, :2], 1)
        spread = np.kron(self._correlation, misfit)
        resistance = np.eye(len(spread)) + (own @ spread.reshape(len(own), 2, len(spread))).reshape(spread.shape)
        absorbed = on_blocks.T @ spread @ np.linalg.solve(resistance, on_blocks)
        left = total - absorbed[:-1]
        return left[:, :-1], left[:, -1], log_gain + (absorbed[-1, -1] - np.linalg.slogdet(resistance)[1]) / 2


def _outlier_variance(leftover: Springs, variance: Vector) -> Vector:
    """What makes each cell's leftover shift a usual one."""
    noise = np.linalg.inv(leftover.stiffness[:, :2, :2] + 1e-6 * np.eye(2))
    shifts = noise @ leftover.pull[:, :2, None]
    squares = (shifts.mT @ np.linalg.solve(noise + variance[:, None, None] * np.eye(2), shifts))[:, 0, 0]
    return (squares / OUTLIER - 1).clip(min=0) * (variance + 2 / leftover.strength)
