"""Event tensors from moving pictures, through sensors of every quality."""

import torch
import torch.nn.functional as F
from torch import Tensor

from a2of_stream.cameras.simulated.event_sensor import Pixels, Traits
from a2of_stream.training.chance import Chance

PAIR_S = 0.025  # how long a training pair lasts for the sensor; its traits vary widely around that


def random_traits(light: Tensor, chance: Chance) -> Traits:
    """A different sensor for each (1, H, W) picture of a batch."""
    size, each = light.shape[2:], (1, 1, 1)
    steps = chance.spread(0.07, 0.8, *each) * (chance.normal(2, 1, 1) * 0.18).exp()
    steps = steps * (chance.normal(2, *size) * chance.uniform(0.02, 0.25, *each)).exp()
    noise = chance.spread(0.0002, 0.4, *each) * chance.spread(0.3, 1.5, 2, 1, 1) * (chance.normal(1, *size) * 0.8).exp()
    noise = noise * (0.3 / (light + 0.05)) ** chance.uniform(0, 1, *each)
    hot = (chance.uniform(0, 1, 2, *size) < chance.spread(1e-6, 5e-4, *each)) * chance.uniform(0, 30, 2, *size)
    return Traits(
        on_step=steps[:, :1],
        off_step=steps[:, 1:],
        on_noise_hz=(noise + hot)[:, :1] / PAIR_S,
        off_noise_hz=(noise + hot)[:, 1:] / PAIR_S,
        dark=chance.spread(0.004, 0.25, *each),
        lag_s=chance.spread(0.002, 0.1, *each) * PAIR_S,
        jitter=chance.uniform(0, 0.2, *each),
        max_rate_hz=chance.spread(12, 400, *each) / PAIR_S,
        forgetting=chance.uniform(-0.5, 1, *each).clamp(min=0),
        delivered=1 - chance.flag(0.2, *each) * chance.uniform(0, 0.7, *each),
    )


def sense(light: Tensor, ticks: int, cuts: Tensor, chance: Chance) -> Tensor:
    """The event tensors (B, 1 + K, 4, H, W) of a pair, then of its first `cuts` (B, K) ticks.

    `light` is (B, T, H, W). The pair is its last `ticks` steps, and those before let the sensor settle.
    """
    blur = chance.flag(0.35, 1, 1, 1) * chance.uniform(0.3, 1, 1, 1, 1)
    if light.is_cuda or blur.any():
        soft = F.pad(light, [1] * 4, "replicate")
        soft = soft[:, :, 2:] + soft[:, :, 1:-1] + soft[:, :, :-2]
        light = torch.lerp(light, (soft[..., 2:] + soft[..., 1:-1] + soft[..., :-2]) / 9, blur)
    first, *rest = light.split(1, 1)
    # Windows at random places of one long draw are as good as fresh draws, and several times cheaper.
    draws = chance.uniform(0, 1, 3 * first[0].numel())
    starts = iter(chance.uniform(0, 2 * first[0].numel(), 4 * len(rest) + 1)[0].long().tolist())

    def uniform(like: Tensor) -> Tensor:
        return draws.narrow(1, next(starts), like[0].numel()).view_as(like)

    pixels = Pixels(first, random_traits(first, chance), torch, uniform)
    history = light.new_zeros(len(light), ticks + 1, 4, *light.shape[2:])
    for tick, now in enumerate(rest, ticks + 1 - len(rest)):
        counts = torch.cat(pixels.step(now, PAIR_S / ticks), 1)
        if tick > 0:
            latest = (tick - 0.99 * uniform(now) / counts.clamp(min=1)) * (counts.clamp(max=1) / ticks)
            history[:, tick, :2] = history[:, tick - 1, :2] + counts
            history[:, tick, 2:] = torch.maximum(history[:, tick - 1, 2:], latest)
    return history[torch.arange(len(light), device=light.device)[:, None], F.pad(cuts, [1, 0], value=ticks)]
