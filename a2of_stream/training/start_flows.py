"""DIS's flows for part of a batch. The real-time network starts from them on a CPU, and from PWC-Net's on a GPU."""

import torch

from a2of_stream.engine.dis import START_STRIDE, Match
from a2of_stream.model.layers import luma
from a2of_stream.training.augment import Batch


def with_start_flows(batch: Batch, dis_share: float) -> Batch:
    """The examples that get them are spread evenly over the batch, which is sorted by its sources."""
    count, _, height, width = batch.i0.shape
    greys = (torch.cat([luma(batch.i0), luma(batch.i1)], 1) * 255).round().byte().cpu().numpy()
    flows = torch.full((count, 4, height // START_STRIDE, width // START_STRIDE), torch.nan)
    for n in range(count):
        if int((n + 1) * dis_share) > int(n * dis_share):
            flows[n] = torch.from_numpy(Match(*greys[n]).flows)
    return batch._replace(start_flows=flows.to(batch.i0.device))
