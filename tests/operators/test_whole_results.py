"""A result whose true value is a whole number comes out whole, since a Cast or Floor may follow."""

import numpy as np
import pytest
from onnx import TensorProto

from harness import SMALL_DEVICES, Session, make_model, node

ON_BOTH_DEVICES = pytest.mark.parametrize("device", ["full", "minimal"])
TO_INT64 = {"to": TensorProto.INT64}


def run(nodes, inputs, weights=None, device="full", outputs="y"):
    model = make_model(nodes, inputs, weights, outputs)
    results = Session(model, optimize=False, **SMALL_DEVICES[device]).run(inputs)
    return results if "," in outputs else results[0]


def positive_floats(count, seed=0):
    """Of every exponent, and beside each power of two."""
    bits = np.random.default_rng(seed).integers(1 << 23, 255 << 23, count, np.uint32)
    edges = (np.arange(2, 255)[:, None] << 23) + np.arange(-3, 4)
    return np.append(bits, edges.astype(np.uint32)).view(np.float32)


def places_apart(actual, exact):
    return np.abs(actual - exact) / np.spacing(np.abs(exact).astype(np.float32))


@ON_BOTH_DEVICES
@pytest.mark.parametrize("root", ["Sqrt", "constant", "input"])
def test_the_side_of_a_square(root, device):
    sides = np.arange(4097)
    inputs, half = {"x": np.float32(sides**2)}, {"e": np.array(0.5, np.float32)}
    first = node("Sqrt", "x", "r") if root == "Sqrt" else node("Pow", "x,e", "r")
    inputs |= half if root == "input" else {}
    weights = half if root == "constant" else None
    y = run([first, node("Cast", "r", **TO_INT64)], inputs, weights, device)
    np.testing.assert_array_equal(y, sides)


@pytest.mark.parametrize(("exponent", "degree"), [(0.5, 2), (1 / 3, 3), (0.25, 4)])
def test_a_side_from_a_count_of_patches(exponent, degree):
    """The root is a size here, so the host computes it."""
    nodes = [
        node("Shape", "x", "count"),
        node("Cast", "count", "real", to=TensorProto.FLOAT),
        node("Pow", "real,e", "root"),
        node("Cast", "root", "side", **TO_INT64),
        node("Concat", ",".join(["side"] * degree), "shape", axis=0),
        node("Reshape", "x,shape"),
    ]
    example = {"x": np.zeros(1, np.float32)}
    session = Session(make_model(nodes, example, {"e": np.float32(exponent)}, shapes={"x": ["n"]}))
    for side in range(1, 16):
        assert session.run({"x": np.zeros(side**degree, np.float32)})[0].shape == (side,) * degree


@ON_BOTH_DEVICES
def test_every_power_that_f32_can_hold_is_exact(device):
    cases = [
        (
            float(root) ** degree * 2.0 ** (shift * degree),
            power / degree,
            float(root) ** power * 2.0 ** (shift * power),
        )
        for degree in (1, 2, 4, 8)
        for power in range(1, 16)
        for root in range(1, min(int(2 ** (24 / max(degree, power))), 4096) + 1)
        for shift in (-3, 0, 2)
    ]
    cases += [(2.0, n, 2.0**n) for n in range(-126, 128)] + [(0.25, -1.5, 8), (1 / 64, -0.5, 8)]
    x, e, expected = np.ascontiguousarray(np.float32(cases).T)
    np.testing.assert_array_equal(
        run(node("Pow", "x,e"), {"x": x, "e": e}, device=device), expected
    )


def test_cube_roots_round_as_ieee_powers_do():
    x, third = np.float32(np.arange(256) ** 3), np.float32(1 / 3)
    y = run([node("Pow", "x,e", "r"), node("Cast", "r", **TO_INT64)], {"x": x}, {"e": third})
    np.testing.assert_array_equal(y, np.arange(256))


def test_other_powers_are_within_a_place():
    x = positive_floats(20000)
    x = np.append(x, np.linspace(0.5, 2, 5000, dtype=np.float32))
    e = np.random.default_rng(1).uniform(-8, 8, x.size).astype(np.float32)
    with np.errstate(over="ignore"):
        exact = x.astype(np.float64) ** e
    normal = (exact > 1e-37) & (exact < 1e38) & (np.abs(x - 1) > 0.01)
    y = run(node("Pow", "x,e"), {"x": x, "e": e})
    assert places_apart(y[normal], exact[normal]).max() < 0.8


@pytest.mark.parametrize("exponent", [None, 0.5, -0.5, 2.5])
def test_powers_of_special_values(exponent):
    special = np.float32([0, -0.0, 1, -1, 0.25, -4, 1.001, 3e38, np.inf, -np.inf, np.nan])
    inputs, weights = {"x": special[:, None]}, {"e": np.float32(exponent or 0)}
    if exponent is None:
        inputs["e"], weights = np.append(special, np.float32([1e4, -1e4, 1e-30, 65, -3])), {}
    with np.errstate(all="ignore"):
        expected = np.float32(np.float64(inputs["x"]) ** np.float64((inputs | weights)["e"][None]))
    if exponent in (0.5, -0.5):
        expected[1], expected[9] = expected[0], expected[8]  # NumPy takes a root here
    np.testing.assert_allclose(run(node("Pow", "x,e"), inputs, weights), expected, 3e-6, 1e-37)


@ON_BOTH_DEVICES
@pytest.mark.parametrize(("dtype", "top"), [(np.int32, 46340), (np.int64, 3037000499)])
def test_roots_of_integers(dtype, top, device):
    sides = np.append(np.geomspace(1, top, 500).astype(dtype), dtype(top))
    x = np.concatenate([sides * sides, sides * sides - 1])
    y = run(node("Pow", "x,e"), {"x": x}, {"e": np.float32(0.5)}, device)
    np.testing.assert_array_equal(y, np.concatenate([sides, sides - 1]))


@ON_BOTH_DEVICES
def test_fractional_powers_of_integers(device):
    cases = [(169, 0.5, 13), (125, 1 / 3, 5), (1001**2, 2.5, 1001**5), (3**4, 9.25, 3**37)]
    cases += [(3**32, 33 / 32, 3**33), (10, 1.5, 31), (4, -0.5, 0), (1, -2.5, 1), (0, 0.5, 0)]
    x, e, expected = zip(*cases, strict=True)
    y = run(node("Pow", "x,e"), {"x": np.int64(x), "e": np.float32(e)}, device=device)
    assert y.tolist() == list(expected)


@ON_BOTH_DEVICES
def test_roots_reciprocals_and_quotients_are_correctly_rounded(device):
    x = positive_floats(20000)
    x = x[(x > 1e-37) & (x < 1e37)]
    inputs = {"x": x, "next": np.nextafter(x, np.float32(np.inf))}
    nodes = [node("Sqrt", "x", "a"), node("Reciprocal", "x", "b"), node("Div", "x,next", "c")]
    results = run(nodes, inputs, device=device, outputs="a,b,c")
    np.testing.assert_array_equal(results, [np.sqrt(x), 1 / x, x / inputs["next"]])


@pytest.mark.parametrize("step", ["Floor", "Ceil", "Round", "Cast"])
@pytest.mark.parametrize("divisor", [0.1, 0.7, 10.25, 20.5])
def test_steps_after_a_division_by_a_constant(step, divisor):
    divisor = np.float32(divisor)
    x = np.arange(0, 2000, 0.5, dtype=np.float32) * divisor
    nodes = [node("Div", "x,d", "q"), node(step, "q", **(TO_INT64 if step == "Cast" else {}))]
    reference = {"Ceil": np.ceil, "Round": np.round}.get(step, np.floor)
    np.testing.assert_array_equal(run(nodes, {"x": x}, {"d": divisor}), reference(x / divisor))


@pytest.mark.parametrize("op", ["ReduceMean", "ReduceL2"])
def test_a_whole_statistic(op):
    values = np.arange(1, 300)
    x = np.repeat(np.float32(values)[:, None], 41**2 if op == "ReduceMean" else 49, 1)
    nodes = [node(op, "x,axes", "r", keepdims=0), node("Cast", "r", **TO_INT64)]
    y = run(nodes, {"x": x}, {"axes": np.int64([1])})
    np.testing.assert_array_equal(y, values * (1 if op == "ReduceMean" else 7))


@ON_BOTH_DEVICES
@pytest.mark.parametrize("base", [2, 3, 10, 16])
def test_logarithms_to_a_base(base, device):
    """As in the buckets of relative positions. The reference rounds each step correctly."""
    x = np.float32([float(base) ** n for n in range(-20, 30)])
    divisor = np.float32(np.log(base))
    nodes = [node("Log", "x", "l"), node("Div", "l,d", "q"), node("Floor", "q")]
    expected = np.floor(np.float32(np.log(np.float64(x))) / divisor)
    np.testing.assert_array_equal(run(nodes, {"x": x}, {"d": divisor}, device), expected)


@pytest.mark.parametrize("op", ["Log", "Exp"])
def test_a_function_before_a_step_is_within_a_place(op):
    x = positive_floats(5000) if op == "Log" else np.linspace(-10, 60, 5000, dtype=np.float32)
    x = x[np.abs(x - 1) > 0.25]
    # Floor leaves numbers this large alone, so it shows what it was given.
    nodes = [node(op, "x", "f"), node("Mul", "f,scale", "large"), node("Floor", "large")]
    y = run(nodes, {"x": x}, {"scale": np.float32(2**39)}) / 2**39
    assert places_apart(y, getattr(np, op.lower())(np.float64(x))).max() < 0.6
