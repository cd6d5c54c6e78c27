"""Floats of 8 and 4 bits, and integers of 2: every bit of every result is checked."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from harness import SMALL_DEVICES, Session, cpu_session, make_model, node, random
from ort_values import run_typed

FLOAT8 = ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"]
SMALL_INTEGERS = ["INT2", "UINT2", "INT4", "UINT4"]
ON_THE_CPU = [*FLOAT8, "FLOAT8E8M0", *SMALL_INTEGERS]
ALL_TYPES = [*ON_THE_CPU, "FLOAT4E2M1"]
EXTREMES = np.float32([0, 1e-45, 1e-38, 1e9, 3e38, np.inf, np.nan])
ON_BOTH_DEVICES = pytest.mark.parametrize("device", ["full", "minimal"])


def number(name):
    return getattr(TensorProto, name)


def dtype_of(name):
    return helper.tensor_dtype_to_np_dtype(number(name))


def all_codes(name):
    bits = 8 if "FLOAT8" in name else 4 if "4" in name else 2
    return np.arange(2**bits, dtype=np.uint8).view(dtype_of(name))


def some_codes(name, *shape):
    return (
        np.random.default_rng(0)
        .permutation(np.resize(all_codes(name), shape).ravel())
        .reshape(shape)
    )


def around_every_tie(name):
    """The type's values and two more past them, the ties between, and the neighbours of both."""
    values = all_codes(name).astype(np.float32).astype(np.float64)
    values = np.unique(np.abs(values[np.isfinite(values)]))
    values = np.append(values, values[-1] + (values[-1] - values[-2]) * np.arange(1, 3))
    with np.errstate(over="ignore"):
        points = np.concatenate([values, (values[1:] + values[:-1]) / 2]).astype(np.float32)
    near = [points, np.nextafter(points, np.float32(0)), np.nextafter(points, np.float32(np.inf))]
    magnitudes = np.concatenate([*near, EXTREMES])
    return np.concatenate([magnitudes, -magnitudes])


def model_of(nodes, inputs, weights=None, opset=25):
    outputs = ",".join(each.output[0] for each in nodes if each.output[0].startswith("y"))
    model = make_model(nodes, inputs, weights, outputs, opset)
    model.ir_version = 13
    return model


def run(model, inputs, device="full"):
    session = Session(model, optimize=False, **SMALL_DEVICES[device])
    return run_typed(session.ort, inputs)


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype.name in ("float16", "bfloat16", "float32"):
        # Which NaN arithmetic gives is up to the hardware.
        nan = np.isnan(expected.astype(np.float32))
        np.testing.assert_array_equal(np.isnan(actual.astype(np.float32)), nan)
        actual, expected = actual[~nan], expected[~nan]
    word = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual.view(word), expected.view(word))


def check_bits(nodes, inputs, weights=None, device="full", opset=25):
    model = model_of(nodes, inputs, weights, opset)
    expected = run_typed(cpu_session(model), inputs)
    for actual, reference in zip(run(model, inputs, device), expected, strict=True):
        assert_same_bits(actual, reference)


@ON_BOTH_DEVICES
@pytest.mark.parametrize("name", ON_THE_CPU)
def test_every_code_is_cast_as_on_the_cpu(name, device):
    targets = ["FLOAT", "FLOAT16", "BFLOAT16", "BOOL", name, "FLOAT8E5M2", "FLOAT8E4M3FNUZ"]
    nodes = [node("Cast", "x", f"y{i}", to=number(to)) for i, to in enumerate(targets)]
    check_bits(nodes, {"x": all_codes(name)}, device=device, opset=28)


@pytest.mark.parametrize("name", ON_THE_CPU)
def test_casts_to_and_from_integers(name):
    codes = all_codes(name)
    inputs = {"x": codes[np.abs(codes.astype(np.float32)) < 100], "n": np.arange(-300, 601)}
    nodes = [node("Cast", "x", f"y{to}", to=number(to)) for to in ("INT8", "INT64", "INT2")]
    check_bits([*nodes, node("CastLike", "n,x")], inputs)


@ON_BOTH_DEVICES
@pytest.mark.parametrize("name", FLOAT8)
def test_rounding_and_saturation(name, device):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    nodes = [
        node("Cast", x, f"y{x}{saturate}", to=number(name), saturate=saturate)
        for x in "xh"
        for saturate in (0, 1)
    ]
    check_bits(nodes, {"x": around_every_tie(name), "h": halves[~np.isnan(halves)]}, device=device)


@ON_BOTH_DEVICES
def test_rounding_to_powers_of_two(device):
    to = TensorProto.FLOAT8E8M0
    nodes = [
        node("Cast", "x", f"y{mode}{saturate}", to=to, saturate=saturate, round_mode=mode)
        for mode in ("up", "down", "nearest")
        for saturate in (0, 1)
    ]
    check_bits(nodes, {"x": around_every_tie("FLOAT8E8M0")}, device=device)


@ON_BOTH_DEVICES
@pytest.mark.parametrize("name", SMALL_INTEGERS)
def test_small_integers_take_the_nearest_value(name, device):
    x = around_every_tie(name)
    x = np.append(x[np.abs(x) < 100], np.float32([8388609, -8388611]))
    check_bits([node("Cast", "x", to=number(name))], {"x": x}, device=device)


@ON_BOTH_DEVICES
def test_four_bit_floats(device):
    """The CPU provider has no kernel for them, so `ml_dtypes` is the reference."""
    name = "FLOAT4E2M1"
    x = around_every_tie(name)
    inputs = {"x": x[~np.isnan(x)], "q": all_codes(name)}
    nodes = [
        node("CastLike", "x,q", "y0"),
        node("CastLike", "q,x", "y1"),
        node("QuantizeLinear", "x,s", "y2", output_dtype=number(name)),
        node("DequantizeLinear", "q,s", "y3"),
    ]
    values = inputs["q"].astype(np.float32)
    expected = [inputs["x"].astype(dtype_of(name)), values]
    expected += [(inputs["x"] / np.float32(3)).astype(dtype_of(name)), values * 3]
    results = run(model_of(nodes, inputs, {"s": np.float32(3)}), inputs, device)
    for actual, reference in zip(results, expected, strict=True):
        assert_same_bits(actual, reference)


@pytest.mark.parametrize("name", FLOAT8)
def test_tests_for_nan_and_infinity(name):
    check_bits([node("IsNaN", "x", "y0"), node("IsInf", "x", "y1")], {"x": all_codes(name)})


@ON_BOTH_DEVICES
@pytest.mark.parametrize("name", [*FLOAT8, "INT2", "UINT2"])
def test_quantising_next_to_a_tie(name, device):
    scale = np.float32(0.0371)
    x = around_every_tie(name)
    x = x[(np.abs(x) > 1e-30) & (np.abs(x) < 1e30)] * scale
    nodes = [
        node("QuantizeLinear", "x,s", f"y{saturate}", output_dtype=number(name), saturate=saturate)
        for saturate in (0, 1)
    ]
    check_bits(nodes, {"x": x, "s": np.array(scale)}, device=device)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("name", [*FLOAT8, "INT2", "UINT2"])
def test_quantisation_at_each_granularity(name, dtype):
    forms = [((), {}), ((5,), {"axis": 0}), ((5, 3), {"axis": 1, "block_size": 16})]
    inputs = {"x": 3 * random(5, 37, dtype=dtype), "q": some_codes(name, 5, 37)}
    nodes, weights = [], {}
    for i, (shape, attributes) in enumerate(forms):
        weights[f"s{i}"] = np.abs(random(*shape, dtype=dtype)) + dtype(0.1)
        weights[f"z{i}"] = (
            some_codes(name, *shape) if "INT" in name else np.zeros(shape, dtype_of(name))
        )
        nodes.append(node("QuantizeLinear", f"x,s{i},z{i}", f"yq{i}", **attributes))
        nodes.append(node("DequantizeLinear", f"q,s{i},z{i}", f"yd{i}", **attributes))
    check_bits(nodes, inputs, weights)


@ON_BOTH_DEVICES
@pytest.mark.parametrize("name", ["FLOAT4E2M1", "FLOAT8E4M3FN", "INT2"])
def test_a_product_with_microscaled_weights(name, device):
    x, q = random(3, 96), some_codes(name, 96, 40)
    q[np.isnan(q.astype(np.float32))] = 0
    scales = (np.arange(120, dtype=np.uint8) % 9 + 120).view(dtype_of("FLOAT8E8M0")).reshape(3, 40)
    nodes = [
        node("DequantizeLinear", "q,s", "w", axis=0, block_size=32, output_dtype=TensorProto.FLOAT),
        node("MatMul", "x,w"),
    ]
    (y,) = run(model_of(nodes, {"x": x}, {"q": q, "s": scales}), {"x": x}, device)
    expected = x @ (q.astype(np.float64) * np.repeat(scales.astype(np.float64), 32, 0))
    np.testing.assert_allclose(y, expected, 2e-5, 2e-5 * expected.std())


@ON_BOTH_DEVICES
@pytest.mark.parametrize("name", ALL_TYPES)
def test_rearrangements_keep_every_bit(name, device):
    x = some_codes(name, 3, 1, 7, 13)
    filler = all_codes(name)[-1:]
    weights = {"shape": np.int64([13, 21]), "axes": np.int64([1]), "filler": filler.reshape(())}
    weights["pads"] = np.int64([0, 1, 2, 1, 1, 0, 0, 2])
    widths = weights["pads"].reshape(2, 4).T
    cases = [
        (node("Identity", "x"), x),
        (node("Reshape", "x,shape"), x.reshape(13, 21)),
        (node("Flatten", "x"), x.reshape(3, -1)),
        (node("Squeeze", "x,axes"), x[:, 0]),
        (node("Unsqueeze", "x,axes"), x[:, None]),
        (node("Transpose", "x"), x.T),
        (node("Pad", "x,pads", mode="wrap"), np.pad(x, widths, "wrap")),
        (node("Pad", "x,pads,filler"), np.pad(x, widths, constant_values=filler[0])),
        (
            node("ConstantOfShape", "shape", value=numpy_helper.from_array(filler)),
            np.resize(filler, (13, 21)),
        ),
        (node("Shape", "x"), np.int64(x.shape)),
    ]
    for i, (each, _) in enumerate(cases):
        each.output[0] = f"y{i}"
    results = run(model_of([each for each, _ in cases], {"x": x}, weights), {"x": x}, device)
    for actual, (_, expected) in zip(results, cases, strict=True):
        assert_same_bits(actual, expected)


@pytest.mark.parametrize("name", ["FLOAT8E5M2", "FLOAT4E2M1"])
def test_a_cache_of_small_floats_is_updated(name):
    cache = some_codes(name, 2, 7, 5)
    inputs = {"cache": cache, "new": some_codes(name, 2, 3, 5), "at": np.int64([4, 1])}
    (y,) = run(model_of([node("TensorScatter", "cache,new,at")], inputs), inputs)
    cache[0, 4:], cache[1, 1:4] = inputs["new"]
    assert_same_bits(y, cache)


@pytest.mark.parametrize(
    ("source", "to"), [("FLOAT8E5M2", "INT8"), ("FLOAT4E2M1", "INT4"), ("INT2", "UINT2")]
)
def test_reinterpreting(source, to):
    inputs = {"x": all_codes(source)}
    nodes = [
        node("BitCast", "x", "y0", to=number(to)),
        node("BitCast", "y0", "y1", to=number(source)),
    ]
    there, back = run(model_of(nodes, inputs, opset=26), inputs)
    assert_same_bits(there, inputs["x"].view(dtype_of(to)))
    assert_same_bits(back, inputs["x"])


@pytest.mark.parametrize("name", ["FLOAT8E4M3FN", "UINT2"])
def test_packed_constants_give_sizes(name):
    nodes = [node("Cast", "q", "shape", to=TensorProto.INT64), node("Expand", "x,shape")]
    weights = {"q": np.float32([1, 2, 3, 1, 2, 3]).astype(dtype_of(name))}
    check_bits(nodes, {"x": random(3)}, weights)


@pytest.mark.parametrize("opset", [21, 23, 24, 25])
@pytest.mark.parametrize("name", ["FLOAT8E4M3FN", "INT8", "INT4"])
def test_from_opset_23_the_scale_gives_the_precision_of_the_division(name, opset):
    weights = {"s": np.float16(0.371), "z": np.zeros((), dtype_of(name))}
    x = np.linspace(-40, 40, 9001).astype(np.float16)
    check_bits([node("QuantizeLinear", "x,s,z")], {"x": x}, weights, opset=opset)


@pytest.mark.parametrize("name", ALL_TYPES)
def test_codes_pass_through_control_flow(name):
    x = some_codes(name, 3, 7)
    branches = {
        f"{branch}_branch": helper.make_graph(
            [node(op, "x", branch)],
            branch,
            [],
            [helper.make_tensor_value_info(branch, number(name), None)],
        )
        for branch, op in (("then", "Transpose"), ("else", "Identity"))
    }
    inputs = {"x": x, "c": np.array(True)}
    assert_same_bits(run(model_of([node("If", "c", **branches)], inputs), inputs)[0], x.T)


def test_an_operator_that_would_take_codes_for_numbers_is_declined():
    q = some_codes("FLOAT8E4M3FN", 4, 4)
    weights = {"s": np.float32(1), "z": np.zeros((), q.dtype)}
    model = model_of([node("QLinearMatMul", "q,s,z,q,s,z,s,z")], {"q": q}, weights)
    # The CPU provider has no kernel for it either.
    with pytest.raises(Exception, match=r"QLinearMatMul node .* is not set|implementation for"):
        Session(model, fallback=True)
