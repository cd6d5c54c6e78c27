"""Weights, and what is computed from them once, share a few buffers."""

import numpy as np

from harness import Session, assert_matches_cpu, check, make_model, node, random


def test_many_weights_take_few_buffers():
    count = 60
    nodes = [node("MatMul", f"h{i},w{i}", f"h{i + 1}") for i in range(count)]
    weights = {f"w{i}": random(9, 9, seed=i) / 3 for i in range(count)}
    witness = check(node("Relu", "x"), {"x": random(1)})
    before = witness.counters()["buffers_created"]
    session = check(nodes, {"h0": random(5, 9)}, weights, f"h{count}")
    assert session.counters()["buffers_created"] - before < count / 4


def test_weights_of_odd_sizes_cross_the_chunks_of_an_upload():
    sizes = {"a": 3, "b": 5_000_001, "c": 1, "d": 13_000_003, "e": 255}
    rng = np.random.default_rng(0)
    weights = {name: rng.integers(0, 256, size, np.uint8) for name, size in sizes.items()}
    nodes = [node("BitwiseXor", f"{name},x", f"{name}.y") for name in sizes]
    check(nodes, {"x": np.array([90], np.uint8)}, weights, ",".join(f"{n}.y" for n in sizes))


def test_constants_are_computed_from_others_that_runs_also_read():
    nodes = [node("Softmax", "w", "first"), node("Softmax", "first", "second", axis=0)]
    nodes += [node("Softmax", "second", "third"), node("Sum", "x,w,first,second,third")]
    inputs = {"x": random(37, 50)}
    model = make_model(nodes, inputs, {"w": random(37, 50)})
    session = Session(model, optimize=False)
    assert_matches_cpu(session, model, inputs)
    assert session.cost_of(inputs)["dispatches"] == 1
