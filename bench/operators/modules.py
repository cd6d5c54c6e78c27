"""The operators as PyTorch modules. `construct` gives them their weights."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.operators.row import Operator
from bench.operators.values import PERIOD, period

DTYPES = {"f32": torch.float32, "f16": torch.float16}
FIRST_WEIGHT_SEED = 100  # Inputs take the seeds from 0.

attend = functional.scaled_dot_product_attention


def construct(operator: Operator, device: str) -> nn.Module:
    """Return the same module in every process and on every device."""
    dtype = DTYPES[operator.precision]
    module = globals()[operator.module](*operator.sizes).eval().requires_grad_(False)
    for seed, parameter in enumerate(module.parameters(), FIRST_WEIGHT_SEED):
        count, fan_in = parameter.numel(), math.prod(parameter.shape[1:])
        values = torch.from_numpy(period(seed) * (fan_in**-0.5 if fan_in > 1 else 0.1))
        tiled = values.to(dtype).to(device).repeat(-(-count // PERIOD))
        parameter.data = tiled[:count].view(parameter.shape)
    return module.to(device, dtype)


def _weight(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape))


class Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> object:
        return self.function(*inputs)


class Dense(nn.Module):
    """A layer from each width to the next."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.weights = nn.ParameterList(map(_weight, widths[1:], widths))

    def forward(self, x: Tensor) -> Tensor:
        for weight in self.weights:
            x = functional.linear(x, weight)
        return x


def product() -> nn.Module:
    return Function(torch.matmul)


def convolution(channels_in: int, channels_out: int) -> nn.Module:
    return nn.Conv2d(channels_in, channels_out, 3, padding=1)


def transposed_convolution(channels_in: int, channels_out: int) -> nn.Module:
    return nn.ConvTranspose2d(channels_in, channels_out, 4, stride=2, padding=1)


def attention() -> nn.Module:
    return Function(attend)


def causal_attention() -> nn.Module:
    return Function(lambda query, key, value: attend(query, key, value, is_causal=True))


class MaskedAttention(nn.Module):
    def __init__(self, mask: Tensor) -> None:
        super().__init__()
        self.register_buffer("mask", mask)

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return attend(query, key, value, self.mask)


def _distances(tokens: int) -> Tensor:
    return torch.arange(tokens)[:, None] - torch.arange(tokens)


def window_attention(tokens: int, reach: int) -> nn.Module:
    return MaskedAttention(_distances(tokens).abs() <= reach)


def biased_attention(heads: int, tokens: int, reach: int) -> nn.Module:
    table = torch.from_numpy(period(FIRST_WEIGHT_SEED)[: heads * (2 * reach + 1)]).view(heads, -1)
    return MaskedAttention(table[None, :, _distances(tokens).clamp(-reach, reach) + reach])


class RotaryAttention(nn.Module):
    def __init__(self, tokens: int, depth: int) -> None:
        super().__init__()
        frequencies = 10000 ** -(torch.arange(0, depth, 2) / depth)
        angles = torch.outer(torch.arange(tokens), frequencies).repeat(1, 2)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return attend(self._rotate(query), self._rotate(key), value)

    def _rotate(self, x: Tensor) -> Tensor:
        half = x.shape[-1] // 2
        return x * self.cos + torch.cat([-x[..., half:], x[..., :half]], -1) * self.sin


def grouped_attention(group: int) -> nn.Module:
    def repeat(x: Tensor) -> Tensor:
        return x[:, :, None].expand(-1, -1, group, -1, -1).flatten(1, 2)

    return Function(lambda query, key, value: attend(query, repeat(key), repeat(value)))


class RmsNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = _weight(width)

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        return self.weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, True) + 1e-6)).to(x.dtype)


class Recurrent(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x)[0]


def lstm(width: int, directions: int) -> nn.Module:
    return Recurrent(nn.LSTM(width, width, bidirectional=directions == 2))


def gru(width: int) -> nn.Module:
    return Recurrent(nn.GRU(width, width))


def transpose() -> nn.Module:
    return Function(lambda x: x.t().contiguous())


def arg_max() -> nn.Module:
    return Function(lambda x: x.argmax(-1))


def top_k(k: int) -> nn.Module:
    return Function(lambda x: tuple(x.topk(k)))


def sort() -> nn.Module:
    return Function(lambda x: tuple(x.sort()))


def non_max_suppression() -> nn.Module:
    from torchvision.ops import nms  # Slow to load.

    return Function(lambda boxes, scores: nms(boxes, scores, 0.5))


def non_zero() -> nn.Module:
    return Function(torch.nonzero)


def scatter_add() -> nn.Module:
    return Function(lambda x, rows, added: x.scatter_add(0, rows[:, None].expand_as(added), added))
