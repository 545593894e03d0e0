"""From event counts to intensity: log(I + dark) rises by one step for an ON event, and falls for an OFF event."""

import torch
from torch import Tensor, clamp, exp, log1p, relu

from a2of_stream.model.layers import halve

SENSOR_DARK = 0.12  # real sensors respond less in the dark than a logarithm does
PRIOR_STEP = 0.2  # the contrast step, in log intensity, of a pair with too few events to fit it
PRIOR_STEP_WEIGHT = 2e-3
LEAST_EXPLAINED = 4e-4  # squared change for each squared count, at which the fit and the prior weigh the same
MOST_FITTED_COUNT = 24  # so that a hot pixel does not decide the fit
MOST_LOG_CHANGE = 4


def frame_change(ends: Tensor) -> Tensor:
    """From the first of two lumas to the second, as the sensor sees it."""
    return ((ends[:, 1:] + SENSOR_DARK) / (ends[:, :1] + SENSOR_DARK)).log()


def contrast_steps(change: Tensor, counts: Tensor) -> Tensor:
    """The sensor's ON and OFF steps, by ridge regression on one pair: change ≈ step_on · ON − step_off · OFF."""
    change = halve(change).float()
    on, off = halve(counts.clamp(max=MOST_FITTED_COUNT)).float().split(1, 1)
    products = (on * on, off * off, on * off, on * change, off * change)
    on_on, off_off, on_off, on_change, off_change = (x.mean((2, 3), True) for x in products)
    on_on, off_off = on_on + PRIOR_STEP_WEIGHT, off_off + PRIOR_STEP_WEIGHT
    rise = on_change + PRIOR_STEP * PRIOR_STEP_WEIGHT
    fall = PRIOR_STEP * PRIOR_STEP_WEIGHT - off_change
    determinant = (on_on * off_off - on_off * on_off).clamp(min=PRIOR_STEP_WEIGHT**2)
    steps = torch.cat([off_off * rise + on_off * fall, on_off * rise + on_on * fall], 1) / determinant
    # A thing that comes and goes within the pair leaves events and no change, which would fit steps of 0.
    explained = (steps[:, :1] * on_change - steps[:, 1:] * off_change).relu()
    trust = explained / (explained + LEAST_EXPLAINED * (on_on + off_off))
    return (PRIOR_STEP + (steps - PRIOR_STEP) * trust).clamp(0.02, 1.0)


def log_change(on: Tensor, off: Tensor, on_step: Tensor, off_step: Tensor) -> Tensor:
    return on_step * on - off_step * off


def changed_by(intensity: Tensor, change: Tensor) -> Tensor:
    gain = exp(clamp(change, -MOST_LOG_CHANGE, MOST_LOG_CHANGE))
    return clamp((intensity + SENSOR_DARK) * gain - SENSOR_DARK, 0.0, 1.0)


def log_activity(counts: Tensor) -> Tensor:
    return log1p(relu(counts))
