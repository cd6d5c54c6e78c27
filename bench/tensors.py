"""Named host tensors: storage and comparison."""

import math
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
Tensors: TypeAlias = dict[str, Array]


def save_tensors(path: Path, tensors: Tensors) -> None:
    np.savez(path, allow_pickle=False, **tensors)


def load_tensors(path: Path) -> Tensors:
    with np.load(path) as archive:
        return {name: archive[name] for name in archive.files}


def cast_floats(tensors: Tensors, dtype: npt.DTypeLike) -> Tensors:
    return {
        name: tensor.astype(dtype) if tensor.dtype.kind == "f" else tensor
        for name, tensor in tensors.items()
    }


def relative_l2(actual: Array, expected: Array) -> float:
    """Return |actual - expected| / |expected|; infinite for a wrong shape or non-finite values."""
    if actual.shape != expected.shape:
        return math.inf
    exact = expected.astype(np.float64)
    # Not np.linalg.norm: its BLAS threads keep spinning and would disturb the next timing.
    error = math.sqrt(np.square(actual - exact).sum() / np.square(exact).sum())
    return error if math.isfinite(error) else math.inf
