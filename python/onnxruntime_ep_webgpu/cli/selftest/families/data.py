"""Seeded arrays. Each depends only on its arguments, so a case is the same alone or with others."""

import numpy as np

from ..verdict import Array

F16, F32 = np.dtype(np.float16), np.dtype(np.float32)
DType = np.dtype[np.generic] | str
FLOATS: dict[str, DType] = {"f32": F32, "f16": F16}


def generator(*key: int) -> np.random.Generator:
    return np.random.default_rng(key)


def normal(dtype: DType, *shape: int, seed: int = 0, scale: float = 1) -> Array:
    values = generator(seed, *shape).standard_normal(shape) * scale
    # A GPU may read a subnormal f16 as zero.
    return np.where(np.abs(values) < np.finfo(F16).tiny, scale, values).astype(dtype)


def between(dtype: DType, low: int, high: int, *shape: int, seed: int = 0) -> Array:
    """Whole numbers from `low` up to, but not including, `high`."""
    return generator(seed, *shape).integers(low, high, shape).astype(dtype)


def any_bits(dtype: DType, *shape: int, seed: int = 0) -> Array:
    data = generator(seed, *shape).bytes(int(np.prod(shape)) * np.dtype(dtype).itemsize)
    return np.frombuffer(data, dtype).reshape(shape).copy()


def sprinkled(array: Array, share: float, *values: float) -> Array:
    """Put `values` in about this share of the places."""
    draw = generator(*array.shape)
    replaced = draw.random(array.shape) < share
    return np.where(replaced, draw.choice(values, array.shape), array).astype(array.dtype)


def pairs(values: Array) -> dict[str, Array]:
    """Give `a` and `b`, which between them hold every pair of the values."""
    return {"a": np.repeat(values, values.size), "b": np.tile(values, values.size)}
