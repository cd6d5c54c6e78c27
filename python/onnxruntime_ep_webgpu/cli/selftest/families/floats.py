"""What a shader compiler may do to floats: round otherwise, approximate, or assume them finite."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ..case import Case
from ..verdict import EXACT, Array
from .data import F16, F32, FLOATS, DType, any_bits, between, generator, normal, pairs, sprinkled
from .layers import attention, attention_inputs, softmax

_COUNT = 4099
_erf = np.vectorize(math.erf)


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _every_normal_half() -> Array:
    halves = np.arange(2**16, dtype=np.uint16).view(F16)
    return np.asarray(halves[np.isfinite(halves) & (np.abs(halves) >= np.finfo(F16).tiny)][1:])


def halves() -> Iterator[Case]:
    every = _every_normal_half()
    yield Case("widen", "y = Cast<to=1>(x)", {"x": every}, lambda x: x, EXACT)
    yield Case("negate", "y = Neg(x)", {"x": every}, np.negative, EXACT)
    # Halfway between neighbours, and one place of f32 to either side.
    ties = every[np.abs(every) < 65504].astype(F32).view(np.uint32) + np.uint32(0x1000)
    near_ties = {"x": np.concatenate([ties - 1, ties, ties + 1]).view(F32)}
    yield Case("round", "y = Cast<to=10>(x)", near_ties, lambda x: x, EXACT)
    nodes = "half = Cast<to=10>(x) y = Cast<to=1>(half)"
    yield Case("round-and-widen", nodes, near_ties, lambda x: x.astype(F16), EXACT)

    a, b = normal(F16, 37, 111), normal(F16, 111)
    for op, binary in (
        ("Add", np.add),
        ("Mul", np.multiply),
        ("Max", np.maximum),
        ("Less", np.less),
    ):
        yield Case(op.lower(), f"y = {op}(a, b)", {"a": a, "b": b}, binary)
    for op, unary in (
        ("Exp", np.exp),
        ("Tanh", np.tanh),
        ("Sigmoid", _sigmoid),
        ("Gelu", lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2),
    ):
        yield Case(op.lower(), f"y = {op}(x)", {"x": a}, unary)
    yield Case("transpose", "y = Transpose(x)", {"x": a}, np.transpose, EXACT)
    # In f16, these sums would stall and these squares would overflow.
    yield Case("sum", "y = ReduceSum<keepdims=0>(x)", {"x": between(F16, 0, 4, 8191)}, np.sum)
    large = {"x": normal(F16, 1001, scale=500)}
    yield Case("squares", "y = ReduceL2<keepdims=0>(x)", large, np.linalg.norm)


def _special_values(label: str, dtype: DType) -> Iterator[Case]:
    values = np.array([np.nan, np.inf, -np.inf, 0, 1, -2, 4], dtype)
    a, b = pairs(values).values()
    # Several outputs make one case, as a compiler treats them alike.
    for name, nodes, answer in (
        ("classify", "y = IsNaN(a) z = IsInf(b)", lambda a, b: (np.isnan(a), np.isinf(b))),
        ("compare", "y = Equal(a, b) z = GreaterOrEqual(a, b)", lambda a, b: (a == b, a >= b)),
        (
            "extremes",
            "y = Max(a, b) z = Min(a, b)",
            lambda a, b: (np.maximum(a, b), np.minimum(a, b)),
        ),
        ("arithmetic", "y = Add(a, b) z = Mul(a, b)", lambda a, b: (a + b, a * b)),
        ("divide", "y = Div(a, b) z = Reciprocal(b)", lambda a, b: (a / b, 1 / b)),
        ("cancel", "y = Sub(a, a) z = Div(b, b)", lambda a, b: (a - a, b / b)),
        ("exp-log", "y = Exp(a) z = Log(b)", lambda a, b: (np.exp(a), np.log(b))),
        (
            "classify-result",
            "d = Sub(a, b) y = IsNaN(d) z = IsInf(d)",
            lambda a, b: (np.isnan(a - b), np.isinf(a - b)),
        ),
    ):
        yield Case(f"{name}-{label}", nodes, {"a": a, "b": b}, answer, outputs="y,z")
    yield Case(
        f"saturate-{label}",
        "y = Tanh(x) z = Sigmoid(x)",
        {"x": np.array([-np.inf, -6e4, -200, -50, 0, 50, 200, 6e4, np.inf], dtype)},
        lambda x: (np.tanh(x), _sigmoid(x)),
        outputs="y,z",
    )


def _masks(label: str, dtype: DType) -> Iterator[Case]:
    scores = sprinkled(normal(dtype, 9, 301), 0.5, -np.inf)
    scores[1, :280] = scores[2] = -np.inf
    scores[4, 77], scores[6, 200] = np.inf, np.nan
    yield Case(f"softmax-{label}", "y = Softmax(x)", {"x": scores}, softmax)
    yield Case(
        f"reduce-max-{label}",
        "y = ReduceMax<keepdims=0>(x, axes) z = ArgMax<axis=1, keepdims=0>(x)",
        {"x": scores},
        lambda x, _: (x.max(1), x.argmax(1)),
        EXACT,
        {"axes": np.array([1], np.int64)},
        "y,z",
    )
    for name, queries, keys in (("attention", 71, 203), ("one-query", 1, 1801)):
        mask = sprinkled(np.zeros((queries, keys), dtype), 0.3, -np.inf)
        mask[::2, : keys * 2 // 3] = -np.inf  # Whole blocks of keys, before any that is visible.
        yield attention(f"{name}-{label}", attention_inputs(dtype, queries, keys, 32), mask)


def infinities() -> Iterator[Case]:
    for label, dtype in FLOATS.items():
        yield from _special_values(label, dtype)
        yield from _masks(label, dtype)
    x = np.array([65519, 65520, 1e5, -1e5, 3e38, np.inf, -np.inf, np.nan, 1], F32)
    yield Case("overflow", "y = Cast<to=10>(x)", {"x": x}, lambda x: x, EXACT)


def _positive(seed: int) -> Array:
    return np.asarray(2 ** generator(seed).uniform(-40, 40, _COUNT), F32)


def rounding() -> Iterator[Case]:
    exact = partial(Case, tolerance=EXACT)
    yield exact("divide", "y = Div(a, b)", {"a": -_positive(0), "b": _positive(1)}, np.divide)
    yield exact("reciprocal", "y = Reciprocal(x)", {"x": _positive(0)}, np.reciprocal)
    yield exact("root", "y = Sqrt(x)", {"x": _positive(0)}, np.sqrt)
    whole = np.arange(1, _COUNT - 2, dtype=F32)
    yield exact("whole-root", "r = Sqrt(x) y = Cast<to=6>(r)", {"x": whole**2}, np.sqrt)
    multiples = {"a": whole * whole[::-1], "b": whole}
    yield exact("whole-quotient", "q = Div(a, b) y = Floor(q)", multiples, np.divide)
    powers = {"a": between(F32, -9, 10, _COUNT), "b": between(F32, 0, 8, _COUNT, seed=1)}
    yield exact("whole-power", "y = Pow(a, b)", powers, np.power)
    yield exact("ties-to-even", "y = Round(x)", {"x": (whole - 2000) / 2}, np.rint)
    yield exact(
        "integer-to-float", "y = Cast<to=1>(x)", {"x": any_bits("int32", _COUNT)}, np.float64
    )
    scale = np.array(0.3, F32)
    yield exact(
        "quantize",
        "y = QuantizeLinear(x, scale)",
        {"x": (np.arange(-9, 530, dtype=F32) / 2) * scale},
        lambda x, scale: np.rint((x / scale).astype(F32)).clip(0, 255),
        weights={"scale": scale},
    )
