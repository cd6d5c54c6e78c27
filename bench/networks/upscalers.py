"""Networks that make large images: super-resolution, and a latent diffusion model's decoder."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.networks.unet import GROUPS, LATENT_CHANNELS, norm_and_convolve
from bench.networks.weights import randomize

RESIDUAL_SCALE = 0.2
LEAK = 0.2


def _convolution(width_in: int, width_out: int) -> nn.Module:
    return nn.Conv2d(width_in, width_out, 3, padding=1)


def _doubling(width: int) -> nn.Module:
    return nn.Sequential(nn.Upsample(scale_factor=2), _convolution(width, width))


class Residual(nn.Module):
    def __init__(self, *layers: nn.Module, scale: float = 1) -> None:
        super().__init__()
        self.layers, self.scale = nn.Sequential(*layers), scale

    def forward(self, image: Tensor) -> Tensor:
        update: Tensor = self.layers(image)
        return image + (update if self.scale == 1 else self.scale * update)


class DenseBlock(nn.Module):
    def __init__(self, width: int, growth: int) -> None:
        super().__init__()
        self.growing = nn.ModuleList(_convolution(width + i * growth, growth) for i in range(4))
        self.last = _convolution(width + 4 * growth, width)

    def forward(self, image: Tensor) -> Tensor:
        features = image
        for layer in self.growing:
            features = torch.cat([features, functional.leaky_relu(layer(features), LEAK)], 1)
        return image + RESIDUAL_SCALE * self.last(features)


def esrgan(blocks: int = 6, width: int = 64, growth: int = 32) -> nn.Module:
    """ESRGAN's generator, which enlarges four times."""
    trunk = [
        Residual(*(DenseBlock(width, growth) for _ in range(3)), scale=RESIDUAL_SCALE)
        for _ in range(blocks)
    ]
    network = nn.Sequential(_convolution(3, width), Residual(*trunk, _convolution(width, width)))
    for layer in _doubling(width), _doubling(width), _convolution(width, width):
        network.extend([layer, nn.LeakyReLU(LEAK)])
    network.append(_convolution(width, 3))
    randomize(network)
    return network


class DecoderBlock(nn.Module):
    def __init__(self, width_in: int, width: int) -> None:
        super().__init__()
        self.first = norm_and_convolve(width_in, width)
        self.second = norm_and_convolve(width, width)
        self.shortcut = nn.Identity() if width_in == width else nn.Conv2d(width_in, width, 1)

    def forward(self, image: Tensor) -> Tensor:
        return self.shortcut(image) + self.second(self.first(image))


class PixelAttention(nn.Module):
    """One head as wide as the image's channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(GROUPS, width)
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.out = nn.Linear(width, width)

    def forward(self, image: Tensor) -> Tensor:
        tokens = self.norm(image).flatten(2).transpose(1, 2)
        heads = [projection(tokens)[:, None] for projection in self.projections]
        mixed = functional.scaled_dot_product_attention(*heads)[:, 0]
        return image + self.out(mixed).transpose(1, 2).reshape(image.shape)


def vae_decoder(widths: tuple[int, ...] = (512, 512, 256, 128), blocks: int = 3) -> nn.Module:
    """In the sizes of Stable Diffusion's."""
    width = widths[0]
    network = nn.Sequential(
        _convolution(LATENT_CHANNELS, width),
        DecoderBlock(width, width),
        PixelAttention(width),
        DecoderBlock(width, width),
    )
    for level, level_width in enumerate(widths):
        if level:
            network.append(_doubling(width))
        for _ in range(blocks):
            network.append(DecoderBlock(width, level_width))
            width = level_width
    network.append(norm_and_convolve(width, 3))
    randomize(network)
    return network
