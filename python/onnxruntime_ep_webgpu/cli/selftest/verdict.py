"""How far an output may be from its known answer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]


@dataclass(frozen=True)
class Tolerance:
    """The error allowed, as shares of the answer and of all the answers' root mean square."""

    of_value: float
    of_scale: float


# The answer, rounded to the output's type.
EXACT = Tolerance(0, 0)
# 128 places of f32: sums of thousands of terms, and WGSL's `exp`, which may be 3 + 2|x| places off.
# One operand rounded to f16 is 32 times this.
SINGLE = Tolerance(2**-16, 2**-16)
# The same work, stored to one place of f16. Sums kept in f16 fail.
HALF = Tolerance(2**-10, SINGLE.of_scale)
# Also an input rounded to 1/32,000 of its largest neighbour. Rounding it to 8 bits fails.
HALF_OF_INTEGERS = Tolerance(HALF.of_value, 2**-12)
# Four places of f16, where values on the way, such as attention's weights, are rounded to it too.
HALF_IN_STEPS = Tolerance(2**-8, 2**-8)


def _shares_of_tolerance(actual: Array, expected: Array, tolerance: Tolerance | None) -> Array:
    if actual.dtype.kind != "f":
        return np.where(actual == expected, 0.0, np.inf)
    tolerance = tolerance or (HALF if actual.dtype == np.float16 else SINGLE)
    rounded = expected.astype(actual.dtype)
    same = (actual == rounded) | (np.isnan(actual) & np.isnan(expected))
    finite = expected[np.isfinite(rounded)]
    scale = np.sqrt(np.mean(finite**2)) if finite.size else 0.0
    allowed = tolerance.of_value * np.abs(expected) + tolerance.of_scale * scale
    smallest_normal = float(np.finfo(actual.dtype).tiny)
    if tolerance != EXACT:  # A GPU may flush a subnormal number to zero.
        allowed = allowed + smallest_normal * (np.abs(expected) < smallest_normal)
    shares = np.abs(actual.astype(np.float64) - expected) / allowed
    return np.where(same, 0.0, np.where(np.isnan(shares), np.inf, shares))


def judge(actual: Array, expected: Array, tolerance: Tolerance | None) -> tuple[float, str | None]:
    """Give the share of the tolerance that the worst value uses, and what is wrong if over 1."""
    if actual.shape != expected.shape:
        return np.inf, f"the shape is {list(actual.shape)}, not {list(expected.shape)}"
    with np.errstate(all="ignore"):
        shares = _shares_of_tolerance(actual, expected, tolerance)
    worst = float(shares.max(initial=0))
    if worst <= 1:
        return worst, None
    place = np.unravel_index(shares.argmax(), shares.shape)
    digits = ".9g" if actual.dtype.kind == "f" else ""
    return worst, (
        f"{np.count_nonzero(shares > 1)} of {shares.size} values are wrong; "
        f"{[int(i) for i in place]} is {actual[place]:{digits}}, not {expected[place]:{digits}}"
    )
