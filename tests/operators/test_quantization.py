"""Quantised models in both forms. Integer results must be exact."""

import gc

import numpy as np
import pytest
from onnx import TensorProto, helper

from harness import SMALL_DEVICES, Session, assert_close, check, make_model, node, random


def integers(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
def test_values_next_to_a_tie_round_as_ieee_division_does(dtype):
    scale = np.float32(0.0371)
    ties = (np.arange(-140, 141, dtype=np.float32) + 0.5) * scale
    x = np.concatenate([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf), [1e30]])
    inputs = {"x": x.astype(np.float32), "s": np.array(scale)}
    check(node("QuantizeLinear", "x,s,z"), inputs, {"z": np.array(3, dtype)})


@pytest.mark.parametrize("kind", [TensorProto.INT4, TensorProto.UINT4])
def test_four_bit_blocks(kind):
    blocks = {"axis": 1, "block_size": 16}
    nodes = [
        node("QuantizeLinear", "x,s,z", "q", **blocks),
        node("DequantizeLinear", "q,s,z", **blocks),
    ]
    zero_points = (integers(np.uint8, 5, 3) % 8).astype(helper.tensor_dtype_to_np_dtype(kind))
    check(nodes, {"x": 4 * random(5, 37)}, {"s": np.abs(random(5, 3)) + 0.1, "z": zero_points})


@pytest.mark.parametrize("x", [random(3, 3001), np.zeros(5, np.float32), np.abs(random(7))])
def test_dynamic(x):
    check(node("DynamicQuantizeLinear", "x", "y,s,z"), {"x": x}, outputs="y,s,z")


def test_a_nan_does_not_decide_the_dynamic_range():
    inputs = {"x": np.float32([-1, -2.1, np.nan, -4])}
    model = make_model(node("DynamicQuantizeLinear", "x", "y,s,z"), inputs, outputs="y,s,z")
    y, scale, zero_point = Session(model).run(inputs)
    assert (y[[0, 1, 3]].tolist(), scale, zero_point) == ([191, 121, 0], np.float32(4) / 255, 255)


@pytest.mark.parametrize("device", ["full", "minimal"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_integer_sums_stay_exact_beyond_24_bits(device, dtype):
    a, b = integers(np.uint8, 2, 17, 1101), integers(dtype, 1101, 35)
    a[0, 0], b[:, 0] = 255, np.iinfo(dtype).max
    zero = integers(dtype, 35, seed=1)
    zero[0] = np.iinfo(dtype).min
    model = make_model(node("MatMulInteger", "a,b,,z"), {"a": a}, {"b": b, "z": zero})
    [y] = Session(model, **SMALL_DEVICES[device]).run({"a": a})
    assert_close(y, a.astype(np.int32) @ (b.astype(np.int32) - zero))


@pytest.mark.parametrize("group", [1, 2, 36])
def test_convolutions(group):
    weights = {
        "w": integers(np.uint8, 36, 36 // group, 3, 3),
        "xz": np.uint8(120),
        "wz": np.uint8(131),
        "xs": np.float32(0.02),
        "ws": (np.abs(random(36)) + 0.1) / 100,
        "ys": np.float32(0.3),
        "bias": integers(np.int16, 36).astype(np.int32),
    }
    window = {"group": group, "pads": [1, 0, 1, 2]}
    nodes = [
        node("ConvInteger", "x,w,xz,wz", "sums", **window),
        node("QLinearConv", "x,xs,xz,w,ws,wz,ys,xz,bias", **window),
    ]
    check(nodes, {"x": integers(np.uint8, 1, 36, 7, 9)}, weights, "sums,y")


@pytest.mark.parametrize(
    ("op", "x_shape", "w_shape"),
    [("MatMul", (5, 2048), (2048, 1024)), ("Conv", (1, 512, 5, 5), (512, 512, 3, 3))],
)
def test_dequantised_weights_stay_quantised(op, x_shape, w_shape):
    nodes = [node("DequantizeLinear", "q,s", "w", axis=0), node(op, "x,w")]
    weights = {"q": integers(np.int8, *w_shape), "s": random(w_shape[0])}
    inputs = {"x": random(*x_shape)}
    first = check(nodes, inputs, weights)
    gc.collect()
    first.run(inputs)
    before = first.counters()["bytes_held"]
    second = check(nodes, inputs, weights)
    assert second.counters()["bytes_held"] - before < 1.5 * weights["q"].nbytes
