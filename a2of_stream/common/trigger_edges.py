"""From the edges on a trigger wire to the middles of exposures, though edges ring, echo or get lost.

Edges are two arrays in order of time: `t_us`, and whether each is `rising`.
"""

import math

import numpy as np
from numpy.typing import NDArray

RINGING_US = 100  # edges this close together may be one

Times = NDArray[np.int64]
Flags = NDArray[np.bool_]


def without_ringing(t_us: Times, rising: Flags, ringing_us: float = RINGING_US) -> tuple[Times, Flags]:
    """Of each burst, the first edge. Ringing ends with the polarity that it began with; a very short pulse does not."""
    apart = t_us[1:] - t_us[:-1] > ringing_us
    if apart.all():
        return t_us, rising
    firsts, lasts = np.flatnonzero(np.append(True, apart)), np.flatnonzero(np.append(apart, True))
    keep = np.union1d(firsts, lasts[rising[firsts] != rising[lasts]])
    return t_us[keep], rising[keep]


def without_echoes(t_us: Times, rising: Flags, least_gap_us: float) -> tuple[Times, Flags]:
    """Drops each edge that comes sooner than that after the last of its polarity."""
    keep = np.ones(len(t_us), bool)
    for (indices,) in (rising.nonzero(), (~rising).nonzero()):
        keep[indices[1:]] = t_us[indices[1:]] - t_us[indices[:-1]] >= least_gap_us
    return t_us[keep], rising[keep]


def pulse_middles(t_us: Times, is_start: Flags, longest_us: float = math.inf) -> tuple[Times, int]:
    """The middles, and the median width. Both are empty or 0 unless some pulse is whole.

    An edge whose partner was lost still marks a pulse, except the first and the last, where the edges may be cut off.
    """
    widths_us = t_us[1:] - t_us[:-1]
    (whole,) = (is_start[:-1] & ~is_start[1:] & (widths_us < longest_us)).nonzero()
    if not len(whole):
        return t_us[:0], 0
    width_us = int(np.sort(widths_us[whole])[len(whole) // 2])
    middles_us = t_us[whole] + widths_us[whole] // 2
    lone = np.ones(len(t_us), bool)
    lone[whole] = lone[whole + 1] = lone[0] = lone[-1] = False
    if lone.any():
        lone_us = t_us[lone] + np.where(is_start[lone], 1, -1) * (width_us // 2)
        middles_us = np.sort(np.concatenate([middles_us, lone_us]))
    return middles_us, width_us


def with_lost_pulses(times_us: Times, positions: Times) -> Times:
    """Interpolates a time for each position that is missing. `positions` rise from 0."""
    filled_us = np.interp(np.arange(positions[-1] + 1), positions, times_us - times_us[0])
    return times_us[0] + np.rint(filled_us).astype(np.int64)
