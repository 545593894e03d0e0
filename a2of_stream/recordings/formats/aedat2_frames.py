"""A DAVIS's frames in aedat2, where each pixel comes as two samples: its reset read and its signal read."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from a2of_stream.common.jit import kernel
from a2of_stream.recordings.contents import Array, Reading, StoredFrame
from a2of_stream.recordings.formats.aedat2_chips import DAVIS, DAVIS_ADC_MASK, DAVIS_IMU_BIT, DAVIS_SAMPLE_BIT, Chip
from a2of_stream.recordings.formats.images import demosaic

ADC_BITS = 10
SIGNAL_READ_SHIFT = 10
X_SHIFT, X_MASK = DAVIS.x_shift, (1 << DAVIS.x_bits) - 1
Y_SHIFT, Y_MASK = DAVIS.y_shift, (1 << DAVIS.y_bits) - 1
READS_PER_PIXEL = 2
END_OF_BLOCK = -1
NOT_YET = -(1 << 62)  # as a time


def read_frames(
    blocks: Iterator[tuple[Array, Array]], chip: Chip, path: Path, reading: Reading
) -> Iterator[StoredFrame]:
    """`blocks` are times and addresses."""
    levels = np.zeros((READS_PER_PIXEL, *chip.size), np.int16)
    read_ids = np.zeros(chip.size, np.int64)
    state = np.zeros(5, np.int64)
    last_reset_id = None
    for t_us, address in blocks:
        end = 0
        while (end := _read_out(t_us, address, end, levels, read_ids, state)) != END_OF_BLOCK:
            reset_id, _, first_us, start_us, end_us = state.tolist()
            if last_reset_id and reset_id > last_reset_id + READS_PER_PIXEL:
                reading.note(f"{path}: frames whose readout is not whole are left out")
            last_reset_id = reset_id
            reset_level, signal_level = levels
            image = ((reset_level - signal_level).clip(0) >> (ADC_BITS - 8)).astype(np.uint8)
            load = partial(demosaic, image, chip.bayer_pattern) if chip.bayer_pattern else image.view
            # With either shutter, the exposure lies midway between the first read and the last.
            yield StoredFrame(
                (first_us + int(t_us[end - 1])) // 2, load, end_us - start_us if end_us > start_us else None
            )


@kernel
def _read_out(t_us: Array, address: Array, start: int, levels: Array, read_ids: Array, state: Array) -> int:
    """Store reads until a frame is whole, and return the index after its last, or `END_OF_BLOCK`.

    `read_ids` holds each pixel's latest read: `reset_id` for this frame's reset read, and one more for its signal read.
    A frame that lost reads is skipped. The exposure ends at the first signal read. It starts at the first reset read
    with a rolling shutter, and at the last with a global one, which resets all pixels before it reads any signal.
    """
    height, width = read_ids.shape
    reset_id, read_count, first_us, start_us, end_us = state
    for index in range(start, len(address)):
        word = int(address[index])
        x = (word >> X_SHIFT) & X_MASK  # from the left, unlike an event's
        y = height - 1 - ((word >> Y_SHIFT) & Y_MASK)
        is_signal = (word >> SIGNAL_READ_SHIFT) & 1
        if word & (DAVIS_SAMPLE_BIT | DAVIS_IMU_BIT) != DAVIS_SAMPLE_BIT or x >= width or y < 0:
            continue
        if not is_signal and (read_count == 0 or read_ids[y, x] >= reset_id):  # a new frame begins
            reset_id += READS_PER_PIXEL
            read_count = 0
            first_us = start_us = t_us[index]
            end_us = NOT_YET
        if not is_signal or (read_count and read_ids[y, x] == reset_id):
            levels[is_signal, y, x] = word & DAVIS_ADC_MASK
            read_ids[y, x] = reset_id + is_signal
            read_count += 1
            if end_us == NOT_YET and is_signal:
                end_us = t_us[index]
            elif end_us == NOT_YET and read_count == height * width:
                start_us = t_us[index]
        elif read_count:  # the reset read is missing, so this frame began before the recording or lost some
            reset_id += READS_PER_PIXEL
            read_count = 0
        if read_count == READS_PER_PIXEL * height * width:
            state[:] = reset_id, 0, first_us, start_us, end_us
            return index + 1
    state[:] = reset_id, read_count, first_us, start_us, end_us
    return END_OF_BLOCK
