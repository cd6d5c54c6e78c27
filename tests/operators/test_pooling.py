"""Pooling and unpooling."""

import numpy as np
import pytest

from harness import Session, check, make_model, node, random

WINDOWS = [
    ((2, 3, 261), {"kernel_shape": [4], "strides": [3], "pads": [1, 2], "ceil_mode": 1}),
    ((1, 4, 19, 20), {"kernel_shape": [3, 2], "dilations": [2, 3], "pads": [1, 1, 2, 0]}),
    ((1, 2, 18, 17), {"kernel_shape": [7, 6], "strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    ((1, 2, 5, 6, 7), {"kernel_shape": [2, 3, 2], "strides": [2, 1, 2], "ceil_mode": 1}),
    # These overlap so much that they take a pass for each axis.
    ((2, 3, 21, 40), {"kernel_shape": [7, 29], "pads": [3, 14, 2, 9], "dilations": [2, 1]}),
    (
        (1, 2, 30, 33),
        {"kernel_shape": [13, 13], "strides": [2, 2], "pads": [6] * 4, "ceil_mode": 1},
    ),
    ((1, 2, 9, 8, 7), {"kernel_shape": [5, 4, 5], "pads": [2, 1, 2, 2, 2, 2]}),
]


@pytest.mark.parametrize(("shape", "window"), WINDOWS)
def test_windows(shape, window):
    nodes = [
        node("AveragePool", "x", "a", **window),
        node("AveragePool", "x", "b", count_include_pad=1, **window),
        node("LpPool", "x", "c", p=3, **window),
        node("MaxPool", "x", "d,e", storage_order=len(shape) % 2, **window),
    ]
    # Whole numbers give ties, of which the first must win.
    check(nodes, {"x": np.round(2 * random(*shape))}, outputs="a,b,c,d,e")


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_max_pool_of_bytes(dtype):
    x = (random(1, 3, 9, 11) * 60).astype(np.int32).astype(dtype)
    check(node("MaxPool", "x", "y,i", kernel_shape=[3, 3], pads=[1] * 4), {"x": x}, outputs="y,i")


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
def test_global(op):
    check(node(op, "x"), {"x": random(2, 3, 95, 97) + 1})


@pytest.mark.parametrize(
    ("op", "expected"), [("AveragePool", [[3, 4.5], [7.5, 9]]), ("MaxPool", [[5, 6], [8, 9]])]
)
def test_ceil_mode(op, expected):
    inputs = {"x": np.arange(1, 10, dtype=np.float32).reshape(1, 1, 3, 3)}
    layer = node(op, "x", kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
    np.testing.assert_array_equal(Session(make_model(layer, inputs)).run(inputs)[0][0, 0], expected)


def test_f16_average_does_not_overflow():
    inputs = {"x": np.full((1, 1, 64, 64), 100, np.float16)}
    assert Session(make_model(node("GlobalAveragePool", "x"), inputs)).run(inputs)[0].item() == 100


def test_unpooling_undoes_pooling():
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    nodes = [node("MaxPool", "x", "p,i", **window), node("MaxUnpool", "p,i", **window)]
    check(nodes, {"x": random(2, 3, 18, 22)})
