"""What timing an operator yields, and how its outputs are compared."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from bench.measure import MINIMUM_RUNS, WARM_UP_SHARE
from bench.tensors import Tensors, relative_l2

Reading = TypeVar("Reading")

SAMPLED_VALUES = 2**18
FIRST_WARM_UP_SECONDS = 0.15  # To time for after compiling, when the GPU has been idle.


@dataclass(frozen=True)
class Dispatch:
    kernel: str
    microseconds: float


@dataclass(frozen=True)
class Timing:
    microseconds: float
    sample: Tensors  # Of the outputs, under the keys of `sample_key`.
    wall_microseconds: float | None = None
    dispatches: tuple[Dispatch, ...] = ()
    note: str = ""


def readings(read: Callable[[], Reading], seconds: float) -> list[Reading]:
    """Warm up, then call `read` for that long."""

    def repeat(seconds: float, least: int) -> list[Reading]:
        results: list[Reading] = []
        deadline = time.perf_counter() + seconds
        while len(results) < least or time.perf_counter() < deadline:
            results.append(read())
        return results

    repeat(seconds * WARM_UP_SHARE, 1)
    return repeat(seconds, MINIMUM_RUNS)


def sample_key(index: int, shape: tuple[int, ...]) -> str:
    return f"{index}-{'x'.join(map(str, shape))}"


def sample_stride(count: int) -> int:
    """It shares no factor with any axis, so the sample visits every position in a tile."""
    stride = max(count // SAMPLED_VALUES, 1)
    while math.gcd(stride, count) > 1:
        stride += 1
    return stride


def sample_error(actual: Tensors, expected: Tensors) -> float:
    if actual.keys() != expected.keys():
        return math.inf
    return max(relative_l2(actual[key], expected[key]) for key in expected)
