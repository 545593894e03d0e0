"""Where files, frames or pulses are missing from an even sequence."""

import re

import numpy as np

from a2of_stream.recordings.contents import Array

MAX_JITTER = 0.2  # of a frame period


def file_number(name: str) -> int | None:
    digits = re.findall("[0-9]+", name.rpartition(".")[0])
    return int(digits[-1]) if digits else None


def sequence_positions(names: list[str]) -> Array:
    """Each file's place in its numbered sequence, from 0, which skips those of missing files."""
    numbers = [file_number(name) for name in names]
    prefixes = {re.sub(r"[0-9]+\D*$", "", name.rpartition(".")[0]) for name in names}
    if len(prefixes) > 1 or any(number is None or number >> 53 for number in numbers):
        return np.arange(len(names))
    return regular_positions(np.array(numbers, np.int64), tolerance=0)


def regular_positions(values: Array, tolerance: float) -> Array:
    """Positions on an even grid with some gaps, or else 0, 1, 2 and so on. `tolerance` is a share of one step."""
    steps = np.diff(values)
    if len(steps) and steps.min() > 0:
        periods = steps / np.quantile(steps, 0.5, method="lower")
        whole = np.rint(periods)
        if whole.min() == 1 and np.abs(periods - whole).max() <= tolerance:
            return np.append(0, np.cumsum(whole.astype(np.int64)))
    return np.arange(len(values))
