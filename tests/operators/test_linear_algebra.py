"""Einsum, FusedMatMul and Det."""

import numpy as np
import pytest

from harness import Session, assert_close, check, make_model, node, random


def run(layer, inputs):
    return Session(make_model(layer, inputs)).run(inputs)[0]


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bqhd,bkhd->bhqk", [(2, 33, 3, 17), (2, 35, 3, 17)]),
        ("...ij,...jk", [(2, 1, 5, 6), (1, 3, 6, 7)]),
        ("ab,bc,cd->da", [(5, 6), (6, 7), (7, 9)]),
        ("iij,kl->lj", [(4, 4, 3), (5, 6)]),
        ("i,j", [(9,), (7,)]),
        ("bA", [(3, 4)]),
        (",i->", [(), (300,)]),
    ],
)
def test_einsum(equation, shapes):
    inputs = {f"x{i}": random(*shape, seed=i) for i, shape in enumerate(shapes)}
    y = run(node("Einsum", ",".join(inputs), equation=equation), inputs)
    assert_close(y, np.einsum(equation, *(x.astype(np.float64) for x in inputs.values())))


def test_einsum_of_int64():
    inputs = {"a": np.arange(42).reshape(6, 7) << 33, "b": np.arange(35).reshape(7, 5)}
    assert_close(run(node("Einsum", "a,b", equation="ij,jk"), inputs), inputs["a"] @ inputs["b"])


def test_fused_matmul():
    flags = {"transA": 1, "transBatchA": 1, "transB": 1, "alpha": 0.5}
    layer = node("FusedMatMul", "a,b", domain="com.microsoft", **flags)
    check(layer, {"a": random(9, 2, 3, 7), "b": random(2, 3, 5, 9)})


@pytest.mark.parametrize("n", [1, 3, 6])
def test_det(n):
    x = random(70, n, n)
    x[0] = np.eye(n)[::-1]
    x[1] = 0
    assert_close(run(node("Det", "x"), {"x": x}), np.linalg.det(x.astype(np.float64)))
