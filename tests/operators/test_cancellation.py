"""Drivers turn x - x and x * 0 into 0, which is wrong for an infinity or a NaN."""

import numpy as np
import pytest

from harness import SMALL_DEVICES, check, node

COLUMN = np.float32([[-np.inf], [np.inf], [np.nan], [3], [0]])
WEIGHTS = {
    "one": np.float32([1]),
    "zero": np.float32([0]),
    "last": np.int64([-1]),
    "cube": np.int64([5, 1, 1]),
    "wide": np.int64([5, 4]),
}
GRAPHS = {
    "softmax": [node("Softmax", "x")],
    "log_softmax": [node("LogSoftmax", "x")],
    "softmax_of_equals": [node("Expand", "x,wide", "w"), node("Softmax", "w")],
    "spelled_out_softmax": [
        node("ReduceMax", "x,last", "top"),
        node("Sub", "x,top", "shifted"),
        node("Exp", "shifted", "e"),
        node("ReduceSum", "e,last", "sum"),
        node("Div", "e,sum"),
    ],
    "layer_norm": [node("LayerNormalization", "x,one,one")],
    "rms_norm": [node("RMSNormalization", "x,one")],
    "l1_norm": [node("LpNormalization", "x", p=1)],
    "instance_norm": [node("Reshape", "x,cube", "c"), node("InstanceNormalization", "c,one,one")],
    "group_norm": [
        node("Reshape", "x,cube", "c"),
        node("GroupNormalization", "c,one,one", num_groups=1),
    ],
    "centred": [node("ReduceMean", "x,last", "mean"), node("Sub", "x,mean")],
    "difference": [node("Sub", "x,x")],
    "plus_its_negative": [node("Neg", "x", "n"), node("Add", "x,n")],
    "added_and_taken_away": [node("Add", "x,one", "s"), node("Sub", "s,x")],
    "quotient": [node("Div", "x,x")],
    "times_zero": [node("Mul", "x,zero")],
    "zero_over": [node("Div", "zero,x")],
    "product_with_zero": [node("MatMul", "x,zero")],
}


@pytest.mark.parametrize("device", ["full", "minimal"])
@pytest.mark.parametrize("name", GRAPHS)
def test_infinities_and_nan_do_not_cancel(name, device):
    used = {port for each in GRAPHS[name] for port in each.input}
    weights = {key: value for key, value in WEIGHTS.items() if key in used}
    check(GRAPHS[name], {"x": COLUMN}, weights, opset=23, **SMALL_DEVICES[device])
