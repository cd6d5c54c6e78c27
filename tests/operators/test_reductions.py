"""Reductions and running totals, at lengths that cross lanes, workgroups and pieces."""

import numpy as np
import pytest

from harness import SMALL_DEVICES, Session, assert_close, check, make_model, node, random


@pytest.mark.parametrize("kind", ["L1", "L2", "LogSum", "LogSumExp", "Prod", "SumSquare"])
@pytest.mark.parametrize("axes", [[0], [1, 2]])
def test_reductions(kind, axes):
    check(node(f"Reduce{kind}", "x,axes"), {"x": 1 + random(33, 5, 61) / 16}, {"axes": axes})


def test_log_sum_exp_neither_overflows_nor_loses_infinities():
    x = np.array([[100, 100], [-np.inf, -np.inf], [np.inf, 0], [-np.inf, 2]], np.float32)
    model = make_model(node("ReduceLogSumExp", "x,axes", keepdims=0), {"x": x}, {"axes": [1]})
    assert_close(Session(model).run({"x": x})[0], np.array([100.693147, -np.inf, np.inf, 2]))


@pytest.mark.parametrize("device", ["full", "minimal"])
def test_int64_reductions_are_exact(device):
    x = np.random.default_rng(0).integers(-(2**53), 2**53, (3, 700))
    ops = {"ReduceSum": np.sum, "ReduceMax": np.max, "ReduceMin": np.min}
    nodes = [node(op, "x,axes", op, keepdims=0) for op in ops]
    model = make_model(nodes, {"x": x}, {"axes": [1]}, ",".join(ops))
    results = Session(model, **SMALL_DEVICES[device]).run({"x": x})
    for result, reference in zip(results, ops.values(), strict=True):
        assert_close(result, reference(x, axis=1))


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize(("shape", "axis"), [((2, 50001), 1), ((301, 12), 0)])
def test_arg_extremes_break_ties(op, last, shape, axis):
    x = np.clip(random(*shape), -1.5, 1.5)
    check(node(op, "x", axis=axis, select_last_index=last), {"x": x})


def test_old_hardmax_flattens():
    check(node("Hardmax", "x", axis=1), {"x": random(3, 5, 67)}, opset=11)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((3, 1), 1),
        ((300, 7), 1),
        ((37, 268), 1),
        ((3, 9004), 1),
        ((2, 257, 3), 1),
        ((4096,), 0),
        ((2, 10001, 3), 1),
        ((3, 0), 1),
    ],
)
@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (1, 1)])
def test_cumulative_sums(shape, axis, exclusive, reverse):
    x = np.round(random(*shape) * 8)
    check(node("CumSum", "x,a", exclusive=exclusive, reverse=reverse), {"x": x}, {"a": axis})


@pytest.mark.parametrize("device", ["full", "minimal"])
def test_int64_running_sums_at_changing_lengths(device):
    example = {"x": np.zeros((2, 5), np.int64)}
    model = make_model(node("CumSum", "x,a"), example, {"a": 1}, shapes={"x": [2, "n"]})
    session = Session(model, **SMALL_DEVICES[device])
    for length in [5, 6, 300, 301, 4097, 6145]:
        x = np.random.default_rng(length).integers(-(2**40), 2**40, (2, length))
        assert_close(session.run({"x": x})[0], np.cumsum(x, axis=1))
