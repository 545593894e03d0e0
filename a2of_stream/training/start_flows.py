"""Start flows of both kinds for a batch: the real-time network gets PWC-Net's on a GPU, and mostly DIS's on a CPU."""

import torch

from a2of_stream.engine.dis import Match
from a2of_stream.model.layers import luma
from a2of_stream.model.realtime import RealtimeA2OF
from a2of_stream.training.augment import Batch


@torch.no_grad()
def with_start_flows(batch: Batch, network: RealtimeA2OF, dis_share: float) -> Batch:
    """The examples of each kind are spread evenly over the batch, which is sorted by its sources."""
    count = len(batch.tau)
    firsts, seconds = ((luma(x)[:, 0] * 255).round().byte().cpu().numpy() for x in (batch.i0, batch.i1))
    flows = torch.stack([torch.from_numpy(Match(*ends).flows) for ends in zip(firsts, seconds)]).to(batch.i0.device)
    if by_pwc := [n for n in range(count) if int((n + 1) * dis_share) == int(n * dis_share)]:
        flows[by_pwc] = network.start_flows(batch.i0[by_pwc], batch.i1[by_pwc], batch.whole[by_pwc])[0]
    return batch._replace(start_flows=flows)
