"""Integers that are wider than a word, and elements that share a word."""

from collections.abc import Iterator

import numpy as np

from ..case import Case
from ..verdict import EXACT, Array
from .data import F16, F32, any_bits, between, generator, normal, pairs

_COUNT = 1031


def _truncated_division(a: Array, b: Array) -> Array:
    return np.asarray((a - np.fmod(a, b)) // b)


def _arithmetic(dtype: str) -> Iterator[Case]:
    bits = np.iinfo(dtype).bits
    edges = np.array([1, 3, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**32 + 1, 2**53 + 1, 2**63 - 1])
    # Shifted, so that they have every length.
    lengths = any_bits(dtype, 24) >> between(dtype, 0, bits - 8, 24)
    values = np.concatenate([edges.astype(dtype), (-edges).astype(dtype), lengths])
    operands = pairs(values[(values != 0) & (values != np.iinfo(dtype).min)])
    for name, nodes, answer in (
        ("add", "y = Add(a, b) z = Sub(a, b)", lambda a, b: (a + b, a - b)),
        ("multiply", "y = Mul(a, b) z = BitwiseXor(a, b)", lambda a, b: (a * b, a ^ b)),
        ("divide", "y = Div(a, b) z = Mod(a, b)", lambda a, b: (_truncated_division(a, b), a % b)),
        ("compare", "y = Less(a, b) z = Max(a, b)", lambda a, b: (a < b, np.maximum(a, b))),
        (
            "cast",
            "y = Cast<to=6>(a) z = Cast<to=1>(b)",
            lambda a, b: (a.astype("int32"), b.astype(F32)),
        ),
    ):
        yield Case(f"{name}-{dtype}", nodes, operands, answer, EXACT, outputs="y,z")


def wide() -> Iterator[Case]:
    yield from _arithmetic("int64")
    yield from _arithmetic("uint64")
    yield Case(
        "shift",
        'y = BitShift<direction="LEFT">(a, b) z = BitShift<direction="RIGHT">(a, b)',
        {"a": any_bits("uint64", _COUNT), "b": between("uint64", 0, 64, _COUNT)},
        lambda a, b: (a << b, a >> b),
        outputs="y,z",
    )
    large = {"x": normal(F32, _COUNT, scale=1e15)}
    yield Case("from-float", "y = Cast<to=7>(x)", large, lambda x: x.astype(np.int64))
    x = {"x": any_bits("int64", _COUNT) >> 11}
    yield Case("sum", "y = ReduceSum<keepdims=0>(x)", x, np.sum)
    yield Case("argmin", "y = ArgMin<keepdims=0>(x)", x, np.argmin)
    factors = {"a": any_bits("int64", 7, 33) >> 24, "b": any_bits("int64", 33, 5) >> 46}
    yield Case("product", "y = MatMul(a, b)", factors, np.matmul)


def _replaced(data: Array, places: Array, updates: Array) -> Array:
    result = data.copy()
    result[places] = updates
    return result


def narrow() -> Iterator[Case]:
    for label, x in (
        ("uint8", any_bits("uint8", 61, 67)),
        ("int16", any_bits("int16", 61, 67)),
        ("bool", between("bool", 0, 2, 61, 67)),
        ("f16", normal(F16, 61, 67)),
    ):
        yield Case(
            f"concat-{label}",
            "t = Transpose(b) y = Concat<axis=1>(a, t, a)",
            {"a": x, "b": x[:3, :61].copy()},
            lambda a, b: np.concatenate([a, b.T, a], 1),
            EXACT,
        )
        # Threads far apart write the neighbours in a word.
        places = generator(0).permutation(x.size)[:3001].astype(np.int64)
        yield Case(
            f"scatter-{label}",
            "y = ScatterElements(data, places, updates)",
            {"data": x.ravel(), "places": places, "updates": x.ravel()[-places.size :]},
            _replaced,
            EXACT,
        )
    for dtype in ("uint8", "int8"):
        x = any_bits(dtype, 203, 37)
        yield Case(
            f"row-max-{dtype}",
            "y = ReduceMax<keepdims=0>(x, axes)",
            {"x": x},
            lambda x, _: x.max(1),
            weights={"axes": np.array([1], np.int64)},
        )
        yield Case(f"wrap-{dtype}", "s = Mul(x, x) y = Add(s, x)", {"x": x}, lambda x: x * x + x)
    factors = {"a": between(F16, -3, 4, 33, 35), "b": between(F16, -3, 4, 35, 37)}
    nodes = "p = MatMul(a, b) y = Cast<to=5>(p)"
    yield Case("product-int16", nodes, factors, np.matmul)
