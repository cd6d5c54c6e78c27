"""Forms of opset 28 that only changed their types."""

import numpy as np
import pytest

from harness import check, node, random


@pytest.mark.parametrize(
    "operator",
    [
        node("Compress", "x,keep", axis=0),
        node("Einsum", "x,x", equation="ab,Cb->Ca"),
        node("ReduceLogSum", "x,axes"),
        node("ReduceLogSumExp", "x,axes"),
        node("Unique", "x"),
    ],
    ids=lambda operator: operator.op_type,
)
def test_opset_28(operator):
    inputs = {"x": abs(random(3, 4)), "keep": np.array([True, False, True])}
    check(operator, inputs, {"axes": np.array([1])}, opset=28)
