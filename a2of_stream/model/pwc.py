"""A small PWC-Net: feature pyramid, warping, partial cost volume and estimator, at 1/32, 1/16 and 1/8."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from a2of_stream.model.layers import FLOW_UNIT_PX, LEAK, Residual, conv, enlarge, head, pack, pad_to_multiple, warp

RADIUS_CELLS = 3


def cost_volume(here: Tensor, there: Tensor, radius: int) -> Tensor:
    """Channel dy·(2r + 1) + dx holds the product of `here` with `there` moved by (dx − r, dy − r).

    Each row meets each nearby row in one matrix product. Reading the result with one more column a row shears its
    diagonals into columns. That is quicker to run and to export than a product for each shift.
    """
    height, width = here.shape[2:]
    span = 2 * radius + 1
    rows, others = here.permute(0, 2, 3, 1), F.pad(there, [radius] * 4).permute(0, 2, 1, 3)
    bands = []
    for dy in range(span):
        products = F.pad((rows @ others[:, dy : dy + height]).flatten(2), [0, width])
        bands.append(products.unflatten(2, (width, width + span))[..., :span])
    return torch.cat(bands, 3).permute(0, 3, 1, 2)


class PairFlow(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pyramid = nn.ModuleList(
            [
                nn.Sequential(conv(3, 16, 2), conv(16, 32, 2), conv(32, 48, 2), Residual(48)),
                nn.Sequential(conv(48, 48, 2), Residual(48)),
                nn.Sequential(conv(48, 48, 2), Residual(48)),
            ]
        )
        self.match = nn.ModuleList(nn.Conv2d(48, 32, 1) for _ in range(3))
        inputs = (2 * RADIUS_CELLS + 1) ** 2 + 48 + 2 + 5
        self.estimate = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(inputs, 64, 1), nn.LeakyReLU(LEAK), *(Residual(64, d) for d in dilations), head(64, 2)
            )
            for dilations in ((1, 2, 4, 1), (1, 2, 1), (1, 1, 1))
        )

    def forward(self, i0: Tensor, i1: Tensor, events: Tensor) -> list[Tensor]:
        """Flows from coarse to fine, each (2B, 2, h, w): 0→1 stacked on 1→0, over the size padded to 32."""
        frames = pad_to_multiple(torch.cat([i0, i1]) * 2 - 1, 32, "replicate")
        x, features = pack(self, frames.expand(-1, 3, -1, -1)), []
        for stage in self.pyramid:
            x = stage(x)
            features.append(x)
        activity = torch.cat([F.avg_pool2d(events[:, :2].log1p(), 8), F.avg_pool2d(events[:, 2:], 8)], 1)
        activity = pad_to_multiple(activity, 4, "constant")
        sign = torch.ones_like(activity[:, :1])
        activity = torch.cat([torch.cat([activity, sign], 1), torch.cat([activity, -sign], 1)])
        flows: list[Tensor] = []
        for level in (2, 1, 0):
            stride, x = 8 << level, features[level]
            here = F.normalize(self.match[level](x).float(), dim=1, eps=1e-3)
            there = torch.cat(here.chunk(2)[::-1])
            flow = enlarge(flows[-1]) if flows else torch.zeros_like(here[:, :2])
            if flows:
                there = warp(there, flow.detach(), stride)
            cost = cost_volume(here.to(x.dtype), there.to(x.dtype), RADIUS_CELLS) * 2
            x = pack(self, cost, x, flow / FLOW_UNIT_PX, F.avg_pool2d(activity, 1 << level))
            flows.append(flow + self.estimate[level](x).float() * (stride / 2))
        return flows
