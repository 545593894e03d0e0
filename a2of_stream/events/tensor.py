"""The event tensor: ON count, OFF count, latest ON time and latest OFF time of each pixel.

Times are scaled so that the pair (t0, t1] spans (0, 1], and are 0 where a pixel had no event. Counts are whole numbers,
which float32 adds exactly, so the result does not depend on the order of the events.

A stack of (1 + K, 4, H, W) holds the pair's tensor, then those of the events up to each of K rising cut times.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from a2of_stream.events.correction import BLOCK_PX
from a2of_stream.packets import Events, event_words


def add_events(slices: Tensor, words: Tensor, window_us: Tensor, cuts_us: Tensor) -> None:
    """Add each event to the one slice of time that it lies in, for `accumulate`. No shape depends on the data.

    `words` are as `packets.event_words` lays them out. Events outside `window_us`, (t0, t1), or the tensor are ignored.
    Cuts after t1 are padding.
    """
    _, _, height, width = slices.shape
    cells, area, (t0_us, t1_us) = slices.view(-1), height * width, window_us
    t_us, address = words[:, 0].contiguous(), words[:, 1]
    x, y, off = address & 0xFFFF, (address >> 16) & 0xFFFF, ((address >> 32) & 0xFF) == 0
    inside = (t_us > t0_us) & (t_us <= t1_us) & (x < width) & (y < height)
    slot = (torch.bucketize(t_us, cuts_us) + 1) % ((cuts_us <= t1_us).sum() + 1)
    # The others add 0, each to another cell, since a GPU would make them queue for one.
    elsewhere = torch.arange(len(words), device=words.device) % area
    cell = torch.where(inside, (slot * 4 + off) * area + y * width + x, elsewhere)
    share = ((t_us - t0_us).double() * (t1_us - t0_us).double().reciprocal()).float()
    cells.index_add_(0, cell, inside.float())
    cells[2 * area :].scatter_reduce_(0, cell, torch.where(inside, share, 0), "amax")


def is_false(words: Tensor, bursts_us: Tensor, hot_pixels: Tensor) -> Tensor:
    """Which events `correction.FalseEvents` names. Both of its lists are padded with a larger value."""
    in_burst = torch.bucketize(words[:, 0].contiguous(), bursts_us) % 2 == 1
    address = words[:, 1] & 0xFFFFFFFF
    return in_burst | (hot_pixels[torch.bucketize(address, hot_pixels[:-1])] == address)


def gathered(stack: Tensor, sources: Tensor, size: tuple[int, int]) -> Tensor:
    """A stack of the blocks at `sources`, with no events beyond a frame of `size`."""
    steps = torch.arange(BLOCK_PX, device=stack.device)
    x = (sources[:, None, :, None, 0] + steps).expand(-1, BLOCK_PX, -1, -1).flatten(2).flatten(0, 1)
    y = (sources[:, None, :, None, 1] + steps[:, None, None]).expand(-1, -1, -1, BLOCK_PX).flatten(2).flatten(0, 1)
    inside = (x >= 0) & (x < size[1]) & (y >= 0) & (y < size[0])
    return stack[:, :, y * inside, x * inside] * inside


def accumulate(slices: Tensor) -> None:
    """From slices of time to the stack, in place. The first slot holds the last slice."""
    for earlier, later in pairwise([*slices[1:], slices[0]]):
        later[:2] += earlier[:2]
        torch.maximum(later[2:], earlier[2:], out=later[2:])


def event_tensors(events: Events, size: tuple[int, int], t0_us: int, t1_us: int, cuts_us: Sequence[int]) -> Tensor:
    """A new stack on the CPU, of `size` (H, W)."""
    stack, cuts = torch.zeros(1 + len(cuts_us), 4, *size), torch.tensor(cuts_us, dtype=torch.int64)
    add_events(stack, torch.tensor(event_words(events)), torch.tensor([t0_us, t1_us]), cuts)
    accumulate(stack)
    return stack
