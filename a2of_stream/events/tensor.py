"""The event tensor: ON count, OFF count, latest ON time and latest OFF time of each pixel.

Times are scaled so that the pair (t0, t1] spans (0, 1], and are 0 where a pixel had no event. Counts are whole numbers,
which float32 adds exactly, so the result does not depend on the order of the events.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from a2of_stream.records import Events, event_words


def fill_tensors(out: Tensor, parts: Sequence[Tensor], t0_us: int, t1_us: int, cuts_us: Tensor) -> None:
    """Fill `out` (1 + K, 4, H, W) with the pair's tensor, then with those of the events up to each of K rising times.

    `parts` hold events as `records.event_words` lays them out. Those outside the pair or the tensor are ignored.
    """
    slots, _, height, width = out.shape
    cells = out.zero_().view(-1)
    for words in parts:
        t_us, address = words[:, 0].contiguous(), words[:, 1]
        x, y, off = address & 0xFFFF, (address >> 16) & 0xFFFF, ((address >> 32) & 0xFF) == 0
        # Weighing by 0 instead of selecting spares the host a wait for the device.
        inside = (t_us > t0_us) & (t_us <= t1_us) & (x < width) & (y < height)
        slot = (torch.bucketize(t_us, cuts_us) + 1) % slots
        cell = ((slot * 4 + off) * height + y % height) * width + x % width
        share = ((t_us - t0_us).double() * (1 / (t1_us - t0_us))).float()
        cells.index_add_(0, cell, inside.float())
        cells[2 * height * width :].scatter_reduce_(0, cell, share * inside, "amax")
    for earlier, later in pairwise([*out[1:], out[0]]):
        later[:2] += earlier[:2]
        torch.maximum(later[2:], earlier[2:], out=later[2:])


def event_tensors(events: Events, size: tuple[int, int], t0_us: int, t1_us: int, cuts_us: Sequence[int]) -> Tensor:
    """`fill_tensors` into a new CPU tensor of `size` (H, W)."""
    out = torch.empty(1 + len(cuts_us), 4, *size)
    fill_tensors(out, [torch.tensor(event_words(events))], t0_us, t1_us, torch.tensor(cuts_us, dtype=torch.int64))
    return out
