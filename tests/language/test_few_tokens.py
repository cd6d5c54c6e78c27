"""A few tokens, as in speculative decoding or a small batch, take as few dispatches as one."""

import numpy as np
import pytest
from group_query_cases import assert_same_where_defined, make_inputs, model_for
from test_quantized_weights import quantized_product

from harness import Session, assert_close, cpu_session, make_model, node, our_devices, random

WIDTH, INNER = 104, 72


def gated_layer():
    """Gives the model, with any number of rows, and its result in float64."""
    nodes = [node("SimplifiedLayerNormalization", "x,gain", "normal", epsilon=1e-12)]
    weights, matrices = {"gain": 3 * random(WIDTH, dtype=np.float16)}, {}
    sizes = {"gate": ("normal", WIDTH, INNER), "up": ("normal", WIDTH, INNER)}
    for seed, (name, (source, *shape)) in enumerate((sizes | {"y": ("gated", INNER, 9)}).items()):
        product, own, matrix = quantized_product(*shape, dtype=np.float16, source=source)
        product.input[1:] = [name + key for key in own]
        product.output[0] = name
        nodes.append(product)
        weights |= {name + key: np.roll(value, seed, 0) for key, value in own.items()}
        matrices[name] = np.roll(matrix, seed, 1)
    nodes[3:3] = [node("Sigmoid", "gate", "open"), node("Mul", "open,up", "gated")]

    def exact(x):
        normal = x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 1e-12) * weights["gain"]
        gated = normal @ matrices["up"] / (1 + np.exp(-normal @ matrices["gate"]))
        return gated @ matrices["y"]

    example = {"x": random(1, 1, WIDTH, dtype=np.float16)}
    return make_model(nodes, example, weights, shapes={"x": ["batch", "rows", WIDTH]}), exact


def test_norm_and_gate_are_part_of_the_product():
    if "matrices" not in our_devices()[0].ep_metadata["features"]:
        pytest.skip("needs matrix units")
    model, exact = gated_layer()
    session = Session(model, imitateBackend="NVIDIA", forceChoices="product.split=0")
    for batch, rows, dispatches in [(1, 3, 2), (4, 2, 2), (1, 9, 4), (2, 17, 4), (1, 1, 2)]:
        x = random(batch, rows, WIDTH).clip(-4, 4) * np.resize([1, 15000, 1e-4], (rows, 1))
        inputs = {"x": x.astype(np.float16)}
        assert_close(session.run(inputs)[0], exact(inputs["x"].astype(np.float64)))
        assert session.cost_of(inputs)["dispatches"] == dispatches
    assert session.counters()["runs_stalled"] == 1


def test_attention_writes_a_few_tokens_to_the_cache_itself():
    def inputs_for(added, lengths):
        return make_inputs(added, lengths, capacity=64, depth=128, extras="rotary")

    shapes = {"q": ["batch", "added", 512], "last": ["batch"]}
    shapes |= {name: ["batch", "added", 256] for name in "kv"}
    shapes |= {name: ["batch", 2, 64, 128] for name in ("past_k", "past_v")}
    model = model_for(inputs_for(1, [1]), shapes=shapes)
    session = Session(model, profile="1", assumeComputeUnits="64")
    for added, lengths, scatters in [
        (3, [40], 0),
        (1, [9, 64], 0),
        (20, [50], 2),
        (1, [7] * 17, 2),
    ]:
        inputs = inputs_for(added, lengths)
        assert_same_where_defined(session.run(inputs), cpu_session(model).run(None, inputs), inputs)
        kernels = [dispatch["kernel"] for dispatch in session.report()["profile"]]
        assert sum(kernel.startswith("scatter") for kernel in kernels) == scatters
