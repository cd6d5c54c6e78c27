"""Seeded values for large tensors. Each repeats one random period, as drawing them all is slow."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import numpy.typing as npt

from bench.tensors import Array

PERIOD = 262_147  # A prime, so that the repeats never line up with rows or tiles.


@cache
def period(seed: int) -> Array:
    return np.random.default_rng(seed).standard_normal(PERIOD, np.float32)


def repeated(values: Array, shape: tuple[int, ...]) -> Array:
    count = math.prod(shape)
    return np.tile(values, -(-count // values.size))[:count].reshape(shape)


@dataclass(frozen=True)
class Normal:
    shape: tuple[int, ...]
    deviation: float = 1

    def draw(self, seed: int, dtype: npt.DTypeLike) -> Array:
        return repeated((period(seed) * self.deviation).astype(dtype), self.shape)


@dataclass(frozen=True)
class Distinct:
    """No row has ties, so that there is one right order."""

    shape: tuple[int, ...]

    def draw(self, seed: int, dtype: npt.DTypeLike) -> Array:
        count = max(PERIOD, self.shape[-1])
        ranks = np.random.default_rng(seed).permutation(count)
        return repeated((2 * ranks / count - 1).astype(dtype), self.shape)


@dataclass(frozen=True)
class Sparse:
    shape: tuple[int, ...]
    density: float

    def draw(self, seed: int, dtype: npt.DTypeLike) -> Array:
        chosen = np.random.default_rng(seed).random(PERIOD) < self.density
        return repeated(chosen.astype(dtype), self.shape)


@dataclass(frozen=True)
class Indices:
    count: int
    limit: int

    def draw(self, seed: int, dtype: npt.DTypeLike) -> Array:
        return np.random.default_rng(seed).integers(0, self.limit, self.count)


@dataclass(frozen=True)
class Boxes:
    """Corners are whole numbers, so that no overlap depends on rounding."""

    count: int

    def draw(self, seed: int, dtype: npt.DTypeLike) -> Array:
        random = np.random.default_rng(seed)
        corners = random.integers(0, 800, (self.count, 2))
        sides = random.integers(20, 200, (self.count, 2))
        return np.hstack([corners, corners + sides]).astype(dtype)


Values = Normal | Distinct | Sparse | Indices | Boxes
