"""Graphs whose shape, rather than their operators, is what makes them hard to compile."""

import numpy as np
import pytest

from harness import check, node, random


def crosswise(layers, parts=6):
    """In each layer every tensor is split, and the parts are joined crosswise."""
    nodes = []
    for n in range(layers):
        for i in range(parts):
            pieces = ",".join(f"s{n}_{i}_{j}" for j in range(parts))
            nodes.append(node("Split", f"t{n}_{i}", pieces, axis=1, num_outputs=parts))
        for j in range(parts):
            pieces = ",".join(f"s{n}_{(i + j) % parts}_{j}" for i in range(parts))
            nodes.append(node("Concat", pieces, f"t{n + 1}_{j}", axis=1))
    return nodes, {f"t0_{i}": random(4, 12, seed=i) for i in range(parts)}


# Time that multiplied with each layer would never end on these.
@pytest.mark.parametrize("ending", ["product", "attention", "norm"])
def test_maps_that_share_their_sources_compile(ending):
    nodes, inputs = crosswise(24)
    weights = {"w": random(12, 12), "axis": np.array([1])}
    if ending == "attention":
        inputs["q"] = inputs.pop("t0_0")
        nodes.insert(0, node("MatMul", "q,w", "t0_0"))
        nodes += [node("Softmax", "t24_0", "p"), node("MatMul", "p,w")]
    elif ending == "norm":
        nodes += [node("ReduceSum", "t24_1,axis", "sum"), node("Mul", "t24_0,sum")]
    else:
        nodes.append(node("MatMul", "t24_0,w"))
    check(nodes, inputs, weights, optimize=False)


@pytest.mark.parametrize(("biases", "queries"), [(5, 9), (5, 1), (9, 9)])
def test_attention_with_more_inputs_than_bindings_runs_unfused(biases, queries):
    inputs = {"q": random(2, queries, 8), "k": random(2, 8, 7), "v": random(2, 7, 8)}
    inputs |= {f"b{i}": random(queries, 7, seed=i) for i in range(biases)}
    nodes = [node("MatMul", "q,k", "s0")]
    nodes += [node("Add", f"s{i},b{i}", f"s{i + 1}") for i in range(biases)]
    nodes += [node("Softmax", f"s{biases}", "p"), node("MatMul", "p,v")]
    check(nodes, inputs, minimumLimits="1")


def test_projections_too_large_for_one_binding_stay_apart():
    nodes = [node("MatMul", f"x,w{i}", f"p{i}") for i in range(6)]
    weights = {f"w{i}": random(16, 16, seed=i) for i in range(6)}
    limits = {"maxStorageBufferBindingSize": "1024", "maxStorageBuffers": "4"}
    check(nodes, {"x": random(9, 16)}, weights, ",".join(f"p{i}" for i in range(6)), **limits)
