"""Unary and binary operators at the edges of their domains and types."""

import numpy as np
import pytest
from onnx import TensorProto

from harness import SMALL_DEVICES, Session, assert_close, check, make_model, node, random

MAGNITUDES = np.concatenate([np.logspace(-12, 12, 193), np.linspace(0, 3, 301), [0.9999, 1.0001]])
SWEEP = np.concatenate([MAGNITUDES, -MAGNITUDES, [np.inf, -np.inf, np.nan]]).astype(np.float32)
FUNCTIONS = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Cosh": np.cosh,
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Log": np.log,
    "Sign": np.sign,
    "Sinh": np.sinh,
    "Softplus": lambda x: np.logaddexp(x, 0),
}
WIDE_DEVICES = pytest.mark.parametrize("device", ["full", "minimal"])


def run(nodes, inputs, outputs="y", opset=21, **options):
    return Session(make_model(nodes, inputs, None, outputs, opset), **options).run(inputs)


def wide_pairs(dtype):
    """Every pair of some edge values, then random values of every magnitude."""
    limits = np.iinfo(dtype)
    edges = [1, 5, 65536, 2**31, 2**32 - 1, 2**32, 4294967301, limits.max - 1, limits.max]
    if limits.min < 0:
        edges += [-2, -(2**32), -5000000000, limits.min + 1]
    rng = np.random.default_rng(0)
    noise = rng.integers(limits.min, limits.max, (2, 500), dtype) >> rng.integers(
        0, 60, (2, 500), dtype
    )
    grid = np.reshape(np.meshgrid(*[np.array(edges, dtype)] * 2), (2, -1))
    a, b = np.concatenate([grid, noise], axis=1)
    return a, np.where(b == 0, dtype(3), b)


@pytest.mark.parametrize("op", FUNCTIONS)
def test_relative_error_is_small_over_the_whole_domain(op):
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[op](SWEEP.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(run(node(op, "x"), {"x": SWEEP})[0], expected, 2e-5, 1e-36)


def test_infinities_and_nan_pass_as_on_the_cpu():
    nodes = [node("IsInf", "x", "a"), node("IsNaN", "x", "b"), node("Round", "x", "c")]
    check(nodes, {"x": SWEEP}, outputs="a,b,c")


@WIDE_DEVICES
@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_64_bit_arithmetic_is_exact(dtype, device):
    a, b = wide_pairs(dtype)
    expected = {
        "Add": a + b,
        "Sub": a - b,
        "Mul": a * b,
        "Div": (a - np.fmod(a, b)) // b,
        "Mod": a % b,
        "Min": np.minimum(a, b),
        "Max": np.maximum(a, b),
        "Less": a < b,
        "GreaterOrEqual": a >= b,
        "Equal": a == b,
        "BitwiseXor": a ^ b,
    }
    nodes = [node(op, "a,b", op) for op in expected]
    results = run(nodes, {"a": a, "b": b}, ",".join(expected), **SMALL_DEVICES[device])
    for result, reference in zip(results, expected.values(), strict=True):
        assert_close(result, reference)


@WIDE_DEVICES
@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_64_bit_casts_round_as_numpy_does(dtype, device):
    a, _ = wide_pairs(dtype)
    inputs = {"a": a, "f": (a // 2).astype(np.float32), "i": a.astype(np.int32)}
    nodes = [node("CastLike", "a,f", "x"), node("CastLike", "f,a"), node("CastLike", "i,a", "z")]
    x, y, z = run(nodes, inputs, "x,y,z", **SMALL_DEVICES[device])
    np.testing.assert_array_equal(x, a.astype(np.float32))
    assert_close(y, inputs["f"].astype(dtype))
    assert_close(z, inputs["i"].astype(dtype))


@WIDE_DEVICES
@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.uint64])
def test_shifts_by_every_count(dtype, device):
    counts = np.arange(70, dtype=dtype)
    x = np.full(70, 0xF123456789ABCDEF & np.iinfo(dtype).max, dtype)
    nodes = [node("BitShift", "x,n", side, direction=side) for side in ("LEFT", "RIGHT")]
    left, right = run(nodes, {"x": x, "n": counts}, "LEFT,RIGHT", **SMALL_DEVICES[device])
    assert_close(left, x << counts)
    assert_close(right, x >> counts)


@WIDE_DEVICES
@pytest.mark.parametrize(("dtype", "top"), [(np.int32, 19), (np.int64, 39)])
def test_integer_powers_are_exact(dtype, top, device):
    base = np.array([3, -3, 0, 1, -1, -1, 2, 7], dtype)
    exponent = np.array([top, top, 0, 1000, 1001, -3, -1, 1], dtype)
    (y,) = run(node("Pow", "a,b"), {"a": base, "b": exponent}, **SMALL_DEVICES[device])
    assert y.tolist() == [3**top, -(3**top), 1, 1, -1, -1, 0, 7]


def test_constants_keep_every_digit_in_shaders():
    constants = {"a": np.float32(2**-16), "b": np.float32(1.0000001), "c": np.float32(1024.0002)}
    inputs = {"x": np.ones(3, np.float32)}
    model = make_model([node("Mul", f"x,{c}", c * 2) for c in "abc"], inputs, constants, "aa,bb,cc")
    results = Session(model, **SMALL_DEVICES["minimal"]).run(inputs)
    assert [y[0] for y in results] == list(constants.values())


@WIDE_DEVICES
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_signed_shifts(dtype, device):
    inputs = {"x": dtype([[-128], [-3], [0], [77]]), "n": np.arange(-3, 70, dtype=dtype)}
    nodes = [node("BitShift", "x,n", side, direction=side) for side in ("LEFT", "RIGHT")]
    check(nodes, inputs, None, "LEFT,RIGHT", 28, **SMALL_DEVICES[device])


def test_floored_float_remainders():
    values = np.float32([0, -0.0, 4, -4, 2, -2, 7.3, -1e-3, 1e20, np.inf, -np.inf, np.nan])
    with np.errstate(all="ignore"):
        expected = np.mod(values[:, None], values)
    (y,) = run(node("Mod", "a,b"), {"a": values[:, None], "b": values}, opset=28)
    np.testing.assert_array_equal(y, expected)
    np.testing.assert_array_equal(np.signbit(y[y == 0]), np.signbit(expected[y == 0]))


def test_float_remainders_are_exact():
    a, b = SWEEP[:, None], np.array([1e-3, -0.1, 3, 7e5, np.inf, 0], np.float32)
    with np.errstate(all="ignore"):
        expected = np.fmod(a, b)
    np.testing.assert_array_equal(run(node("Mod", "a,b", fmod=1), {"a": a, "b": b})[0], expected)


@pytest.mark.parametrize("source", [np.float32, np.int32])
@pytest.mark.parametrize("to", [TensorProto.INT4, TensorProto.UINT4])
def test_casts_through_four_bits(source, to):
    x = np.arange(-9, 17.2, 0.25).astype(source)
    nodes = [node("Cast", "x", "q", to=to), node("Cast", "q", to=TensorProto.FLOAT)]
    check(nodes, {"x": x}, opset=23)


@pytest.mark.parametrize("op", ["BiasGelu", "FastGelu"])
def test_biased_gelu(op):
    check(node(op, "x,b", domain="com.microsoft"), {"x": random(2, 5, 67), "b": random(67)})


def test_quick_gelu():
    check(node("QuickGelu", "x", domain="com.microsoft", alpha=1.5), {"x": random(301)})


def test_diffusion_bias_operators():
    inputs = {"x": random(2, 3, 40), "b": random(40), "r": random(2, 3, 40, seed=1)}
    ours = [
        node("BiasAdd", "x,b,r", domain="com.microsoft"),
        node("BiasSplitGelu", "x,b", "z", domain="com.microsoft"),
    ]
    spelled_out = [
        node("Add", "x,b", "s"),
        node("Add", "s,r"),
        node("Split", "s", "left,right", axis=2, num_outputs=2),
        node("Gelu", "right", "gate"),
        node("Mul", "left,gate", "z"),
    ]
    expected = check(spelled_out, inputs, outputs="y,z").run(inputs)
    for actual, reference in zip(run(ours, inputs, "y,z"), expected, strict=True):
        assert_close(actual, reference)
