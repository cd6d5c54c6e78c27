"""A text-conditioned diffusion transformer, with DiT-L's width and a third of its depth."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.inputs import CONTEXT_WIDTH, LATENT_SIZE
from bench.networks.unet import LATENT_CHANNELS, Attention, TimeEmbedding
from bench.networks.weights import randomize

WIDTH = 1024
LAYERS = 8
PATCH = 2
GAIN = 0.7


def _modulated(tokens: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return functional.layer_norm(tokens, (WIDTH,), eps=1e-6) * (1 + scale) + shift


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.modulation = nn.Linear(WIDTH, 6 * WIDTH)
        self.self_attention = Attention(WIDTH, WIDTH)
        self.cross_attention = Attention(WIDTH, CONTEXT_WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU("tanh"), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, tokens: Tensor, time: Tensor, context: Tensor) -> Tensor:
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = self.modulation(time).chunk(6, -1)
        normed = _modulated(tokens, shift, scale)
        tokens = tokens + gate * self.self_attention(normed, normed)
        tokens = tokens + self.cross_attention(tokens, context)
        return tokens + mlp_gate * self.mlp(_modulated(tokens, mlp_shift, mlp_scale))


class DiffusionTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.time = TimeEmbedding(WIDTH)
        self.enter = nn.Conv2d(LATENT_CHANNELS, WIDTH, PATCH, stride=PATCH)
        self.positions = nn.Parameter(torch.empty((LATENT_SIZE // PATCH) ** 2, WIDTH))
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.modulation = nn.Linear(WIDTH, 2 * WIDTH)
        self.leave = nn.Linear(WIDTH, LATENT_CHANNELS * PATCH**2)
        randomize(self, GAIN)

    def forward(self, latent: Tensor, timestep: Tensor, context: Tensor) -> Tensor:
        time = self.time(timestep)[:, None]
        tokens = self.enter(latent).flatten(2).transpose(1, 2) + self.positions
        for block in self.blocks:
            tokens = block(tokens, time, context)
        patches = self.leave(_modulated(tokens, *self.modulation(time).chunk(2, -1)))
        grid = patches.transpose(1, 2).unflatten(2, (LATENT_SIZE // PATCH, -1))
        return functional.pixel_shuffle(grid, PATCH)
