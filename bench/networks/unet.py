"""A small text-conditioned latent diffusion U-Net, with the block types of Stable Diffusion."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.inputs import CONTEXT_WIDTH
from bench.networks.weights import randomize

LATENT_CHANNELS = 4
LEVEL_WIDTHS = (128, 256, 512)
TIME_FREQUENCIES = 64
TIME_WIDTH = 512
HEAD_WIDTH = 64
GROUPS = 32


def norm_and_convolve(width_in: int, width_out: int) -> nn.Module:
    return nn.Sequential(
        nn.GroupNorm(GROUPS, width_in), nn.SiLU(), nn.Conv2d(width_in, width_out, 3, padding=1)
    )


class Attention(nn.Module):
    def __init__(self, width: int, source_width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(source_width, width, bias=False)
        self.value = nn.Linear(source_width, width, bias=False)
        self.out = nn.Linear(width, width)

    def forward(self, tokens: Tensor, source: Tensor) -> Tensor:
        query, key, value = (
            projected.unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
            for projected in (self.query(tokens), self.key(source), self.value(source))
        )
        mixed = functional.scaled_dot_product_attention(query, key, value)
        result: Tensor = self.out(mixed.transpose(1, 2).flatten(2))
        return result


class SpatialTransformer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter = nn.Sequential(nn.GroupNorm(GROUPS, width), nn.Conv2d(width, width, 1))
        self.self_norm = nn.LayerNorm(width)
        self.self_attention = Attention(width, width)
        self.cross_norm = nn.LayerNorm(width)
        self.cross_attention = Attention(width, CONTEXT_WIDTH)
        self.expand = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 8 * width))
        self.contract = nn.Linear(4 * width, width)
        self.leave = nn.Conv2d(width, width, 1)

    def forward(self, image: Tensor, context: Tensor) -> Tensor:
        tokens = self.enter(image).flatten(2).transpose(1, 2)
        normed = self.self_norm(tokens)
        tokens = tokens + self.self_attention(normed, normed)
        tokens = tokens + self.cross_attention(self.cross_norm(tokens), context)
        value, gate = self.expand(tokens).chunk(2, dim=-1)
        tokens = tokens + self.contract(value * functional.gelu(gate))
        update: Tensor = self.leave(tokens.transpose(1, 2).reshape(image.shape))
        return image + update


class Block(nn.Module):
    """A residual block that takes the time embedding; a transformer follows below the top level."""

    def __init__(self, width_in: int, width: int) -> None:
        super().__init__()
        self.first = norm_and_convolve(width_in, width)
        self.time = nn.Linear(TIME_WIDTH, width)
        self.second = norm_and_convolve(width, width)
        self.shortcut = nn.Identity() if width_in == width else nn.Conv2d(width_in, width, 1)
        self.transformer = SpatialTransformer(width) if width > LEVEL_WIDTHS[0] else None

    def forward(self, image: Tensor, time: Tensor, context: Tensor) -> Tensor:
        hidden = self.first(image) + self.time(time)[:, :, None, None]
        image = self.shortcut(image) + self.second(hidden)
        if self.transformer is not None:
            image = self.transformer(image, context)
        return image


class Level(nn.Module):
    """One resolution: a block, the coarser levels, and a block over both results."""

    def __init__(self, width_in: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        width, coarser = widths[0], widths[1:]
        self.down = Block(width_in, width)
        self.inner = Level(width, coarser) if coarser else Block(width, width)
        self.shrink = nn.Conv2d(width, width, 3, stride=2, padding=1) if coarser else nn.Identity()
        self.grow = (
            nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(coarser[0], width, 3, padding=1))
            if coarser
            else nn.Identity()
        )
        self.up = Block(2 * width, width)

    def forward(self, image: Tensor, time: Tensor, context: Tensor) -> Tensor:
        skip = self.down(image, time, context)
        inner = self.grow(self.inner(self.shrink(skip), time, context))
        result: Tensor = self.up(torch.cat([inner, skip], dim=1), time, context)
        return result


class TimeEmbedding(nn.Module):
    frequencies: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        exponents = torch.arange(TIME_FREQUENCIES) / TIME_FREQUENCIES
        self.register_buffer("frequencies", 10000**-exponents)
        self.layers = nn.Sequential(
            nn.Linear(2 * TIME_FREQUENCIES, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )

    def forward(self, timestep: Tensor) -> Tensor:
        angles = timestep.float()[:, None] * self.frequencies.float()
        time: Tensor = self.layers(
            torch.cat([angles.cos(), angles.sin()], dim=1).to(timestep.dtype)
        )
        return time


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.time = TimeEmbedding(TIME_WIDTH)
        self.enter = nn.Conv2d(LATENT_CHANNELS, LEVEL_WIDTHS[0], 3, padding=1)
        self.levels = Level(LEVEL_WIDTHS[0], LEVEL_WIDTHS)
        self.leave = norm_and_convolve(LEVEL_WIDTHS[0], LATENT_CHANNELS)
        randomize(self)

    def forward(self, latent: Tensor, timestep: Tensor, context: Tensor) -> Tensor:
        noise: Tensor = self.leave(self.levels(self.enter(latent), self.time(timestep), context))
        return noise
