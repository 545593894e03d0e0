"""The posterior of the map and the clock offset, by Bayesian model averaging.

Where nothing moved, the map is only as good as the prior on its deformation. So it is fitted under priors from strong
to weak, and under several sizes of a smooth residual that no map removes, such as parallax. The fits are averaged by
their marginal likelihoods.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from a2of_stream.geometry.calibrate.cells import CELL_PX, Cells
from a2of_stream.geometry.calibrate.parameters import COUNT, SIMILARITY, Array, prior_std

# Standard deviations, each with its probability. Pixels are seldom oblong, and a rig's cameras look nearly one way.
STRETCHES = {0.001: 0.8, 0.02: 0.15, 0.2: 0.05}
TILTS = {0.001: 0.3, 0.01: 0.5, 0.05: 0.2}
K1S = {0.002: 0.2, 0.03: 0.5, 0.12: 0.3}
WEAK_PRIOR = 0.02, 0.05, 0.12  # much tilt and distortion
RESIDUALS_PX = 0.1 * 2.0 ** np.arange(7)  # standard deviations, on the grid
RESIDUAL_LENGTH = 0.25  # its correlation length, as a share of the view's width
BLOCKS_A_SIDE = 10  # the residual is taken as constant within a block of cells
CELL_NOISE_PX = 0.1

_PRIORS = list(product(STRETCHES, TILTS, K1S))
_LOG_PROBABILITIES = np.log([STRETCHES[stretch] * TILTS[tilt] * K1S[k1] for stretch, tilt, k1 in _PRIORS])
# In x and in y. Parallax runs along the line between the cameras, and leaves the other direction to tell the lenses.
_RESIDUAL_VARIANCES = np.square(
    [(px, px) for px in RESIDUALS_PX]
    + [(px, RESIDUALS_PX[0]) for px in RESIDUALS_PX[1:]]
    + [(RESIDUALS_PX[0], px) for px in RESIDUALS_PX[1:]]
)


class OffsetPrior(NamedTuple):
    """Standard deviations of the clock offset, in frame periods."""

    fitted: float  # how far the fit may move it
    unfitted: float = 0.0  # how wrong it may be all the same, which only adds to the covariance


class Posterior(NamedTuple):
    """Of the map's parameters, followed by the offset."""

    step: Array
    covariance: Array
    weak_prior_covariance: Array  # if the true map is of the kind `WEAK_PRIOR`, whatever the likelihoods


def posterior(cells: Cells, side_px: int, current: Array, offset: OffsetPrior) -> Posterior:
    """`current` is how far the unknowns are from their prior's mean. Arrays have the shape (residuals, priors, …)."""
    matrices, vectors, log_likelihoods = _marginalise_residuals(cells.marginalised(CELL_NOISE_PX), side_px)
    stds = np.array([[*prior_std(*prior), offset.fitted] for prior in _PRIORS])
    information = matrices[:, None] + np.eye(len(current)) / stds[:, None] ** 2
    information_vectors = vectors[:, None] - current / stds**2
    covariances = np.linalg.inv(information)
    steps = np.einsum("rkpq,rkq->rkp", covariances, information_vectors)

    fit = (steps * information_vectors - (current / stds) ** 2).sum(-1) / 2
    complexity = np.linalg.slogdet(information)[1] / 2 + np.log(stds).sum(-1)
    log_weights = _LOG_PROBABILITIES + log_likelihoods[:, None] + fit - complexity
    weights = np.exp(log_weights - np.logaddexp.reduce(log_weights, None))
    step = np.tensordot(weights, steps, 2)

    # A large residual could take up a shift, turn or zoom as well. Those go to where the first model fits them best.
    free, plain = np.r_[SIMILARITY, COUNT], information[0, 0]
    step[free] += np.linalg.solve(plain[np.ix_(free, free)], plain[free] @ (steps[0, 0] - step))

    offset_bias = np.einsum("rkpq,rq->rkp", covariances, matrices[..., -1]) * offset.unfitted
    for error in (steps - step, offset_bias):
        covariances = covariances + error[..., None] * error[..., None, :]
    weak = np.tensordot(weights.sum(1), covariances[:, _PRIORS.index(WEAK_PRIOR)], 1)
    return Posterior(step, np.tensordot(weights, covariances, 2), weak)


def _marginalise_residuals(cells: Cells, side_px: int) -> tuple[Array, Array, Array]:
    """The information matrix, information vector and log likelihood that each size of residual leaves.

    The residual is a Gaussian process over blocks of cells, with a Matérn 3/2 kernel. A Schur complement removes it.
    """
    block_px = max(1, round(side_px / BLOCKS_A_SIDE / CELL_PX)) * CELL_PX
    blocks, owners = np.unique(cells.centres // block_px, axis=0, return_inverse=True)
    members = (owners.reshape(-1) == np.arange(len(blocks))[:, None]).astype(float)
    distances = np.linalg.norm(blocks[:, None] - blocks, axis=-1) * block_px / side_px / RESIDUAL_LENGTH
    kernel = (1 + distances) * np.exp(-distances)

    matrix, vector = cells.normal_equations()
    block_matrix = block_diag(np.empty((0, 0)), *np.tensordot(members, cells.information[:, :2, :2], 1))
    block_vector = (members @ cells.information_vector[:, :2]).reshape(-1)
    coupling = np.tensordot(members, cells.information[:, :2] @ cells.jacobian, 1).reshape(-1, len(vector))

    matrices, vectors, log_likelihoods = [], [], []
    for variances in _RESIDUAL_VARIANCES:
        prior = np.kron(kernel, np.diag(variances))
        scale = np.eye(len(prior)) + block_matrix @ prior
        covariance = prior @ np.linalg.inv(scale)
        matrices.append(matrix - coupling.T @ covariance @ coupling)
        vectors.append(vector - coupling.T @ covariance @ block_vector)
        log_likelihoods.append((block_vector @ covariance @ block_vector - np.linalg.slogdet(scale)[1]) / 2)
    return np.array(matrices), np.array(vectors), np.array(log_likelihoods)
