"""ConvTranspose, Col2Im and FusedConv."""

import numpy as np
import pytest

from harness import Session, assert_matches_cpu, check, make_model, node, random


@pytest.mark.parametrize(
    ("x", "w", "attributes"),
    [
        ((1, 34, 9), (34, 1, 512), {"strides": [128]}),
        ((2, 12, 37), (12, 9, 16), {"strides": [8], "pads": [4, 4]}),
        (
            (1, 6, 11),
            (6, 1, 3),
            {"strides": [2], "group": 6, "pads": [1, 1], "output_padding": [1]},
        ),
        ((1, 6, 7, 9), (6, 5, 3, 4), {"strides": [2, 3], "dilations": [4, 2], "group": 2}),
        (
            (1, 3, 5, 6),
            (3, 7, 2, 3),
            {"strides": [3, 1], "dilations": [1, 2], "pads": [0, 5, 1, 0]},
        ),
        ((1, 5, 4, 4), (5, 2, 3, 3), {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ((1, 2, 3, 4, 5), (2, 3, 3, 2, 3), {"strides": [2, 2, 1], "output_shape": [6, 8, 6]}),
    ],
)
def test_conv_transpose(x, w, attributes):
    weights = {"w": random(*w), "b": random(w[1] * attributes.get("group", 1))}
    check(node("ConvTranspose", "x,w,b", **attributes), {"x": random(*x)}, weights)


def test_channels_that_do_not_fill_a_vector():
    inputs = {"x": np.ones((1, 5, 3, 3), np.float32) * np.float32([1, 2, 3, 4, 5])[:, None, None]}
    weights = {"w": np.full((5, 1, 2, 2), 2, np.float32)}
    model = make_model(node("ConvTranspose", "x,w", strides=[2, 2]), inputs, weights)
    np.testing.assert_array_equal(Session(model).run(inputs)[0], np.full((1, 1, 6, 6), 30))


def test_a_changing_length():
    layer = node("ConvTranspose", "x,w", strides=[4], pads=[2, 2])
    weights = {"w": random(8, 6, 8)}
    model = make_model(layer, {"x": random(1, 8, 2)}, weights, shapes={"x": [1, 8, "n"]})
    session = Session(model)
    for length in (1, 19, 22):
        assert_matches_cpu(session, model, {"x": random(1, 8, length)})


def test_col2im():
    layer = node("Col2Im", "x,image,block", strides=[2, 3], dilations=[1, 2], pads=[1, 0, 1, 2])
    sizes = {"image": np.array([17, 20]), "block": np.array([3, 4])}
    check(layer, {"x": random(2, 36, 9 * 6)}, sizes)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", None), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.1, 0.4]), ("LeakyRelu", [0.3])],
)
def test_fused_conv(activation, parameters):
    attributes = {"activation": activation, "activation_params": parameters}
    layer = node("FusedConv", "x,w,b,z", domain="com.microsoft", **attributes)
    inputs = {"x": random(1, 4, 5, 5), "z": random(1, 6, 3, 3)}
    check(layer, inputs, {"w": random(6, 4, 3, 3), "b": random(6)})
