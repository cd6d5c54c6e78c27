"""The few float64 operators, which the GPU computes in integers, must round as IEEE 754 does."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto

from harness import SMALL_DEVICES, Session, check, make_model, node, random

ON_BOTH_DEVICES = pytest.mark.parametrize("device", ["full", "minimal"])
EDGES = [0, 5e-324, 1e-310, 2.0**-1022, 2.0**-53, 0.5, 1, 1 + 2.0**-52, 1.7e308, np.inf, np.nan]


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def pairs():
    """Edge values, any bits at all, near magnitudes, and few digits, which make ties."""
    rng = np.random.default_rng(0)
    edges = np.array(list(itertools.product([*EDGES, *np.negative(EDGES)], repeat=2)))
    anything = rng.integers(0, 2**64, (4000, 2), np.uint64).view(np.float64)
    near = rng.standard_normal((4000, 2)) * 2.0 ** rng.integers(-30, 30, (4000, 2))
    short = rng.integers(-(2**27), 2**27, (4000, 2)) * 2.0 ** rng.integers(0, 30, (4000, 2))
    return np.concatenate([edges, anything, near, near * 1e-160, near * 1e-308, short])


@ON_BOTH_DEVICES
@pytest.mark.parametrize(("op", "reference"), [("CumSum", np.cumsum), ("CumProd", np.cumprod)])
def test_one_step_is_correctly_rounded(op, reference, device):
    inputs = {"x": pairs()}
    model = make_model(node(op, "x,axis"), inputs, {"axis": np.int64(1)}, opset=26)
    with np.errstate(all="ignore"):
        expected = reference(inputs["x"], 1)
    assert_same(Session(model, **SMALL_DEVICES[device]).run(inputs)[0], expected)


@pytest.mark.parametrize("op", ["CumSum", "CumProd"])
def test_lines_keep_their_precision(op):
    inputs = {"x": 1 + random(37, 3, dtype=np.float64) / 9}
    scan = node(op, "x,axis", exclusive=1, reverse=1)
    check(scan, inputs, {"axis": np.int64(0)}, opset=26, tolerance=1e-14)


@ON_BOTH_DEVICES
def test_casts_to_narrower_floats(device):
    singles = np.random.default_rng(0).integers(0, 255 << 23, 3000, np.uint32).view(np.float32)
    ties = singles.astype(np.float64) + np.spacing(singles).astype(np.float64) / 2
    with np.errstate(all="ignore"):
        x = np.concatenate(
            [pairs().ravel(), ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf)]
        )
        expected = x.astype(np.float32)
        halves = expected.astype(np.float16)
    nodes = [
        node("Cast", "x", "a", to=TensorProto.FLOAT),
        node("Cast", "x", "b", to=TensorProto.FLOAT16),
    ]
    a, b = Session(make_model(nodes, {"x": x}, None, "a,b"), **SMALL_DEVICES[device]).run({"x": x})
    assert_same(a, expected)
    assert_same(b, halves)
