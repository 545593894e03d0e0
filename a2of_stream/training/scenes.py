"""Endless scenes with true flow: textured layers on curved, accelerating paths, seen by both kinds of camera.

A pose is x, y, angle, log zoom, bend, log light and opacity.
Time is 0 at a pair's first frame and 1 at its second.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from cv2.typing import MatLike
from torch import Tensor

from a2of_stream.model.layers import luma
from a2of_stream.training.chance import Chance
from a2of_stream.training.examples import TARGETS, Examples
from a2of_stream.training.sensing import sense
from a2of_stream.training.textures import TEXTURE_PX, drawn_texture, droplets, outline, photo_texture, read_picture

BANK_SIZE = 1500
LAYERS = 5
TICKS = 32  # steps of the event sensor in a pair
SETTLING_TICKS = 4
SHUTTER_SAMPLES = 5
MESH_PX = 8  # motion is smooth, so it is computed this far apart and interpolated
POSE_PER_PX = (1, 1, 0.006, 0.002, 0.25, 0)  # how fast each part of a pose changes, for each pixel of speed
# The shares of scenes in which:
SPRAY_SHARE = 0.16  # most layers are droplets that fly apart
FADE_SHARE = 0.05  # the light goes out, or comes on
# The shares of objects that:
FAST_SHARE, SPIN_SHARE, VANISH_SHARE, SATURATED_SHARE = 0.15, 0.12, 0.07, 0.25


Maker = Callable[[np.random.Generator], MatLike]


def _ramp(t: Tensor, count: int, chance: Chance) -> Tensor:
    """From 0 to 1, or back, suddenly or over the whole pair. `t` is 0 in the pair's middle."""
    steepness = chance.spread(3, 30, count, 1, 1) * (2 * chance.flag(0.5, count, 1, 1) - 1)
    return torch.sigmoid((t - chance.uniform(-0.45, 0.45, count, 1, 1)) * steepness)


def _ripple(x: Tensor, y: Tensor, waves: Tensor) -> tuple[Tensor, Tensor]:
    """A smooth bend of the plane. `waves` is (B, 2, 5): two frequencies, a phase and two amplitudes."""
    w = waves[..., None, None, None]
    a, b = (torch.sin(x * w[:, k, 0] + y * w[:, k, 1] + w[:, k, 2]) for k in range(2))
    return a * w[:, 0, 3] + b * w[:, 1, 3], a * w[:, 0, 4] + b * w[:, 1, 4]


def _to_texture(x: Tensor, y: Tensor, poses: Tensor, waves: Tensor) -> tuple[Tensor, Tensor]:
    centre_x, centre_y, angle, zoom, bend, *_ = poses[..., None, None].unbind(2)
    dx, dy = _ripple(x, y, waves)
    x, y = x + bend * dx - centre_x, y + bend * dy - centre_y
    cos, sin = angle.cos() / zoom.exp(), angle.sin() / zoom.exp()
    return cos * x + sin * y, cos * y - sin * x


def _to_frame(u: Tensor, v: Tensor, poses: Tensor, waves: Tensor) -> tuple[Tensor, Tensor]:
    centre_x, centre_y, angle, zoom, bend, *_ = poses[..., None, None].unbind(2)
    cos, sin = angle.cos() * zoom.exp(), angle.sin() * zoom.exp()
    x, y = flat_x, flat_y = cos * u - sin * v + centre_x, sin * u + cos * v + centre_y
    for _ in range(5):
        dx, dy = _ripple(x, y, waves)
        x, y = flat_x - bend * dx, flat_y - bend * dy
    return x, y


class Scenes:
    """Squares of `size_px`. A scene's typical speed, in pixels a pair, is drawn from the range `speed_px`.

    `endless` keeps a bank of textures and outlines on the device: a GPU would spend its time waiting for new ones.
    """

    def __init__(
        self,
        photos: Sequence[Path],
        size_px: int,
        speed_px: tuple[float, float],
        device: torch.device | str = "cpu",
        endless: bool = False,
    ) -> None:
        self.photos, self.size_px, self.speed_px, self.device = photos, size_px, speed_px, device
        self.endless, self._bank = endless, dict[object, Tensor]()
        mesh = torch.linspace(-size_px / 2, size_px / 2, size_px // MESH_PX + 1, device=device)
        self.x, self.y = mesh.view(1, 1, 1, -1), mesh.view(1, 1, -1, 1)
        # Linear interpolation from the mesh to the centres of the pixels, and of every 2×2 block, as matrices.
        centres = torch.arange(size_px, device=device) + 0.5 - size_px / 2
        self.to_full = (1 - (centres[:, None] - mesh).abs() / MESH_PX).clamp(min=0)
        self.to_half = (self.to_full[::2] + self.to_full[1::2]) / 2

    def __call__(self, count: int, seed: int) -> Examples:
        chance, rng, size = Chance(count, seed, self.device), np.random.default_rng(seed), self.size_px
        cuts = chance.uniform(0, 1, TICKS - 1).argsort(1)[:, :TARGETS].sort(1).values + 1
        moments = torch.cat([torch.zeros_like(cuts[:, :1]), torch.full_like(cuts[:, :1], TICKS), cuts], 1) / TICKS
        exposure = chance.spread(0.02, 0.4, 1, 1) * chance.flag(0.6, 1, 1)
        samples = SHUTTER_SAMPLES if exposure.any() else 1
        shutter = (moments[..., None] + exposure * torch.linspace(-0.4, 0.4, samples, device=self.device)).flatten(1)
        clock_offset = chance.normal(1) * chance.spread(0.004, 0.08, 1) * chance.flag(0.5, 1)
        ticks = torch.arange(-SETTLING_TICKS, TICKS + 1, device=self.device) / TICKS + clock_offset
        is_spray = (rng.random(count) < SPRAY_SHARE).tolist()
        spray = torch.tensor(is_spray, device=self.device).float().view(-1, 1, 1, 1)
        poses = self._paths(torch.cat([moments, shutter, ticks], 1), spray, chance)
        at_moments, at_shutter, at_ticks = poses.split([moments.shape[1], shutter.shape[1], ticks.shape[1]], 2)
        # A separate event sensor is never perfectly aligned, and has a parallax of its own at each depth.
        slip = chance.normal(1, 1, 2) + 0.5 * chance.normal(LAYERS, 1, 2)
        at_ticks = at_ticks + F.pad(slip * chance.flag(0.45, 1, 1, 1) * chance.spread(0.15, 2.0, 1, 1, 1), [0, 5])
        starts = [0, 1, *(2 + k for k in range(TARGETS) for _ in range(2))]
        ends = [1, 0, *[0, 1] * TARGETS]

        contrast = 1 - chance.flag(0.25, 1, 1, 1) * chance.uniform(0, 0.75, 1, 1, 1)
        colour = light = flows = torch.zeros((), device=self.device)
        # A sensor has no colour filter, so it weighs the colours otherwise than luma does.
        sensitivity = luma(torch.eye(3, device=self.device).view(3, 3, 1, 1)).view(3, 1, 1)
        sensitivity = torch.lerp(sensitivity, chance.uniform(0.1, 0.57, 3, 1, 1), chance.uniform(0, 1, 1, 1, 1))
        spray_colour = chance.uniform(0.3, 1.6, 1, 1, 1) * chance.spread(0.8, 1.25, 3, 1, 1)
        for layer in range(LAYERS):
            texture, opacity = 0.4 + (self._texture(chance, rng) - 0.4) * contrast, None
            if layer:
                makers = [droplets if flying and layer > 1 else outline for flying in is_spray]
                opacity = self._opacity(makers, chance, rng)
            if layer > 1:
                texture = torch.lerp(texture, spray_colour * (0.6 + luma(texture)), spray * 0.85)
            frequencies = chance.normal(2, 2) * chance.spread(0.003, 0.02 if layer else 0.01, 1, 1)
            waves = torch.cat([frequencies, chance.uniform(0, 6.3, 2, 1), chance.normal(2, 2)], -1)
            colour = self._paint(colour, texture, opacity, at_shutter[:, layer], waves)
            light = self._paint(light, (texture * sensitivity).sum(1, True), opacity, at_ticks[:, layer], waves)
            flows = self._follow(flows, opacity, at_moments[:, layer, starts], at_moments[:, layer, ends], waves)

        frames = colour.unflatten(2, (-1, samples)).mean(3).transpose(1, 2)
        flows = flows.transpose(1, 2).reshape(count, -1, 4, size // 2, size // 2)
        return Examples.pack(frames, sense(light[:, 0], TICKS, cuts, chance), cuts / TICKS, flows)

    def _paths(self, times: Tensor, spray: Tensor, chance: Chance) -> Tensor:
        """Poses (B, LAYERS, T, 7): drift, acceleration and shake of each layer, on top of those of the camera."""
        n, t = LAYERS + 1, times[:, None, :, None] - 0.5
        speed = chance.spread(*self.speed_px, 1, 1, 1) * chance.spread(0.3, 1.5, n, 1, 1) * chance.flag(0.98, 1, 1, 1)
        speed[:, :1] *= chance.flag(0.6, 1, 1, 1)
        speed[:, 1:2] *= chance.flag(0.3, 1, 1, 1) * 0.4  # the background
        speed[:, 2:] *= 1 + chance.flag(FAST_SHARE, n - 2, 1, 1) * chance.uniform(0.5, 2, n - 2, 1, 1)
        speed[:, 3:] = torch.lerp(speed[:, 3:], chance.spread(1.5, 14, 1, 1, 1).expand(-1, n - 3, -1, -1), spray)
        curve = chance.normal(n, 1, 6) * chance.spread(0.04, 1.2, n, 1, 1) * (t * t - 0.25)
        shake = chance.flag(0.3, n, 1, 1) * chance.spread(0.02, 0.3, n, 1, 1) * chance.normal(n, 1, 6)
        shake = shake * torch.sin(t * chance.uniform(3, 11, n, 1, 1) + chance.uniform(0, 6.3, n, 1, 6))
        scale = F.pad(chance.spread(0.07, 1.4, n, 1, 4), [2, 0], value=1) * times.new_tensor(POSE_PER_PX) * speed
        scale[..., 5:] = chance.flag(0.15, n, 1, 1) * chance.spread(0.01, 0.25, n, 1, 1)
        scale[:, 2:, :, 2:3] += chance.flag(SPIN_SHARE, n - 2, 1, 1) * chance.spread(0.08, 0.7, n - 2, 1, 1)
        scale[:, 3:, :, 4:5] += spray * speed[:, 3:] * 0.5  # droplets scatter
        move = (chance.normal(n, 1, 6) * t + curve + shake) * scale
        move[:, 3:, :, 3:4] += spray * chance.spread(0.03, 0.6, n - 3, 1, 1) * t  # and burst outward
        parallax = chance.uniform(0.6, 1.4, LAYERS, 1, 1).expand(-1, -1, -1, 2)
        camera = move[:, :1] * torch.cat([parallax, chance.uniform(0.4, 0.6, LAYERS, 1, 4)], -1)
        place = chance.uniform(-0.5, 0.5, LAYERS, 1, 2) * self.size_px
        angle = chance.uniform(0, 6.3, LAYERS, 1, 1) * chance.flag(0.6, LAYERS, 1, 1)
        rest = F.pad(torch.cat([place, angle, chance.uniform(-0.5, 0.45, LAYERS, 1, 1)], -1), [0, 2])
        poses = rest + camera + move[:, 1:]
        poses[..., 5:] -= chance.flag(FADE_SHARE, 1, 1, 1) * chance.uniform(0.5, 4, 1, 1, 1) * _ramp(t, 1, chance)
        vanishes = chance.flag(VANISH_SHARE, LAYERS, 1, 1).maximum(spray * chance.flag(0.3, LAYERS, 1, 1))
        return torch.cat([poses, 1 - vanishes * _ramp(t, LAYERS, chance)], -1)

    def _pictures(self, makers: Sequence[Maker], rng: np.random.Generator) -> Tensor:
        def upload(make: Maker, source: np.random.Generator) -> Tensor:
            return torch.from_numpy(np.atleast_3d(make(source))).to(self.device).permute(2, 0, 1)

        def banked(make: Maker, number: int) -> Tensor:
            if (make, number) not in self._bank:
                self._bank[make, number] = upload(make, np.random.default_rng(number))
            return self._bank[make, number]

        pictures = [
            banked(make, int(rng.integers(BANK_SIZE))) if self.endless else upload(make, rng) for make in makers
        ]
        return torch.stack(pictures).contiguous() / 255

    def _surface(self, rng: np.random.Generator) -> MatLike:
        if rng.random() < 0.8:
            return photo_texture(read_picture(self.photos[int(rng.integers(len(self.photos)))]), rng)
        return drawn_texture(rng)

    def _texture(self, chance: Chance, rng: np.random.Generator) -> Tensor:
        rgb = self._pictures([self._surface] * chance.batch, rng)
        paint = chance.uniform(0, 1, 3, 1, 1) ** 2 + 0.03
        paint = paint / paint.amax(1, True) * (chance.uniform(0.4, 0.8, 1, 1, 1) + luma(rgb) * 0.4)
        rgb = torch.lerp(rgb, paint, chance.flag(SATURATED_SHARE, 1, 1, 1) * chance.uniform(0.6, 1, 1, 1, 1))
        tint = chance.spread(0.6, 1.2, 1, 1, 1) * chance.spread(0.85, 1.18, 3, 1, 1)
        return ((rgb + 1e-4).log() * chance.spread(0.7, 1.5, 1, 1, 1)).exp() * tint

    def _opacity(self, makers: Sequence[Maker], chance: Chance, rng: np.random.Generator) -> Tensor:
        masks = self._pictures(makers, rng)
        return masks * chance.flag(0.9, 1, 1, 1) * (1 - chance.flag(0.08, 1, 1, 1) * chance.uniform(0.1, 0.7, 1, 1, 1))

    def _sample(self, texture: Tensor, u: Tensor, v: Tensor, to_pixels: Tensor, padding: str) -> Tensor:
        """(B, C, T, H, W) of the texture, from its positions (B, T, h, w) on the mesh."""
        mesh = torch.stack([u, v], 1) * (2 / TEXTURE_PX)
        grid = (to_pixels @ mesh @ to_pixels.T).flatten(2, 3).permute(0, 2, 3, 1)
        return F.grid_sample(texture, grid, padding_mode=padding, align_corners=False).unflatten(2, (u.shape[1], -1))

    def _paint(self, canvas: Tensor, texture: Tensor, opacity: Tensor | None, poses: Tensor, waves: Tensor) -> Tensor:
        u, v = _to_texture(self.x, self.y, poses, waves)
        gain = poses[:, None, :, 5, None, None].exp()
        if opacity is None:
            return self._sample(texture, u, v, self.to_full, "reflection").mul_(gain)
        seen = self._sample(torch.cat([texture, opacity], 1), u, v, self.to_full, "border")
        return canvas.lerp_(seen[:, :-1].mul_(gain), seen[:, -1:].mul_(poses[:, None, :, 6, None, None]))

    def _follow(self, flows: Tensor, opacity: Tensor | None, starts: Tensor, ends: Tensor, waves: Tensor) -> Tensor:
        """`flows` (B, 2, T, H/2, W/2) with this layer's motion where it is on top."""
        u, v = _to_texture(self.x, self.y, starts, waves)
        x, y = _to_frame(u, v, ends, waves)
        motion = self.to_half @ torch.stack([x - self.x, y - self.y], 1) @ self.to_half.T
        if opacity is None:
            return motion
        covers = self._sample(opacity, u, v, self.to_half, "border") * starts[:, None, :, 6, None, None]
        return torch.where(covers > 0.5, motion, flows)
