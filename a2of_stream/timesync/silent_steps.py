"""The hysteresis of an event sensor.

A pixel fires when its log brightness is one contrast step from that of its last event. So when the brightness turns
round, it crosses that last level again without firing: a silent step. A plain sum of events therefore lags behind the
frames, in slow motion by half a frame period and more, and the lag would pass for a clock offset or a shift of the map.
"""

import numpy as np
from numpy.typing import NDArray

from a2of_stream.common.jit import kernel

MAX_SHARE_OF_GAP = 0.6  # how far a silent step may go back towards its pixel's last event
MEDIAN_SAMPLES = 4096

Words = NDArray[np.int64]  # (events, 2), from `packets.event_words`: the time, and x | y << 16 | on << 32


def silent_steps(words: Words, height: int, width: int) -> Words:
    """The events that a sensor without hysteresis would have added to these. They are not in order of time.

    A silent step came about as long before the first event of the new direction as the second came after it. Where
    there is no second, twice the median gap stands in.
    """
    turns = np.zeros(len(words), bool)
    gaps_us = np.full((2, len(words)), np.inf, np.float32)
    _find_turns(words, np.full((height, width), -1, np.int32), turns, gaps_us)
    steps = words.compress(turns, 0)
    before_us, after_us = gaps_us.compress(turns, 1)

    sample_us = after_us[:: len(after_us) // MEDIAN_SAMPLES + 1]
    sample_us = sample_us[np.isfinite(sample_us)]
    median_us = np.median(sample_us) if len(sample_us) else 0
    earlier_us = np.where(np.isfinite(after_us), after_us, 2 * median_us)
    steps[:, 0] -= np.minimum(earlier_us, MAX_SHARE_OF_GAP * before_us).astype(np.int64)
    return steps


@kernel
def _find_turns(
    words: Words, latest: NDArray[np.int32], turns: NDArray[np.bool_], gaps_us: NDArray[np.float32]
) -> None:
    """Marks the events that start a new direction. `gaps_us` are to a pixel's last event, and its next of that sign."""
    height, width = latest.shape
    for index in range(len(words)):
        address = words[index, 1]
        x, y = address & 0xFFFF, (address >> 16) & 0xFFFF
        if x >= width or y >= height:
            continue
        previous = latest[y, x]
        latest[y, x] = index
        if previous < 0:  # a pixel's first event is as likely to be a turn as not
            turns[index] = (x + y) % 2 == 1
            continue
        turns[index] = ((words[previous, 1] ^ address) >> 32) & 1 == 1
        gaps_us[0, index] = words[index, 0] - words[previous, 0]
        if not turns[index]:
            gaps_us[1, previous] = gaps_us[0, index]
