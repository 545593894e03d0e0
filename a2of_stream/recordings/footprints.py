"""Events with fractional coordinates, from a sensor that was warped onto a finer grid.

Rounding them would leave a grid of pixels that never get an event. So each event goes to every pixel whose centre lies
in its footprint: a square around it, whose side is the pitch of the sensor's pixels on that grid.
"""

import numpy as np

from a2of_stream.packets import EVENT_DTYPE, Events, event_words
from a2of_stream.recordings.contents import Array
from a2of_stream.recordings.options import MAX_PITCH_PX

MIN_POINTS, MAX_QUERIES = 100, 8192
ADJACENT_QUANTILE = 0.1  # even among sparse events, this share of the pixels has a direct neighbour that fired too
ADJACENT_RATIO = 1.3  # below √2, so that diagonal neighbours are left out
CLOSEST_QUANTILE, MIN_CLOSEST_RATIO = 0.01, 0.75  # on a lattice, hardly any two points are much closer than the pitch

# Events are checked and sorted once each, so a footprint's size waits in the padding of the event at its first pixel.
_SIZE_DTYPE = np.dtype({"names": ["columns", "rows"], "formats": ["u1", "u1"], "offsets": [14, 15], "itemsize": 16})
_Y_SHIFT = 16  # in an event's second word
# By a footprint's columns, and the index of a pixel in it: what to add to that word.
_STEPS = np.array(
    [
        [(index // columns << _Y_SHIFT) + index % columns for index in range((MAX_PITCH_PX + 1) ** 2)]
        for columns in range(1, MAX_PITCH_PX + 2)
    ]
)


def estimate_pitch_px(x: Array, y: Array) -> float:
    """The median distance between adjacent sensor pixels. 1 if the coordinates are whole, or show no lattice."""
    if not (np.any(x % 1) or np.any(y % 1)):
        return 1.0
    points = np.unique(x + 1j * y).view(np.float64).reshape(-1, 2)
    if len(points) < MIN_POINTS:
        return 1.0
    from scipy.spatial import KDTree  # late: it is slow to import, and few recordings need it

    queries = points[:: len(points) // MAX_QUERIES + 1]
    nearest_px = KDTree(points, balanced_tree=False).query(queries, 2)[0][:, 1]  # the first is the point itself
    adjacent_px = nearest_px[nearest_px <= ADJACENT_RATIO * np.quantile(nearest_px, ADJACENT_QUANTILE)]
    pitch_px = float(np.median(adjacent_px))
    if np.quantile(nearest_px, CLOSEST_QUANTILE) < MIN_CLOSEST_RATIO * pitch_px:
        return 1.0
    return min(pitch_px, MAX_PITCH_PX)


def span(centres: Array, pitch_px: float, side_px: int) -> tuple[Array, Array]:
    """Each footprint's first pixel along one axis, and how many it covers. One that misses the grid starts off it."""
    first = np.floor(centres - pitch_px / 2) + 1
    last = np.floor(centres + pitch_px / 2)
    first[(first < 0) & (last >= 0)] = 0
    with np.errstate(invalid="ignore"):  # an infinite coordinate is off the grid
        return first, np.minimum(last, side_px - 1) - first + 1


def set_sizes(events: Events, columns: Array | int, rows: Array | int) -> None:
    sizes = events.view(_SIZE_DTYPE)
    sizes["columns"], sizes["rows"] = columns, rows


def expanded(events: Events) -> Events:
    """One event for each pixel of each footprint, in the same order. An event that was given no size stays one."""
    words = event_words(events)
    sizes = words.reshape(-1).view(_SIZE_DTYPE)
    columns = np.maximum(sizes["columns"], 1)
    counts = (columns * np.maximum(sizes["rows"], 1)).astype(np.intp)
    owners = np.repeat(np.arange(len(words)), counts)
    firsts = counts.cumsum() - counts
    table_starts = (columns.astype(np.intp) - 1) * _STEPS.shape[1]
    words = words.take(owners, 0)
    words[:, 1] += _STEPS.take(np.arange(len(owners)) + (table_starts - firsts).take(owners))
    result = words.reshape(-1).view(EVENT_DTYPE)
    set_sizes(result, 0, 0)
    return result
