"""A few tokens, as in speculative decoding or a small batch, take as few dispatches as one."""

import numpy as np
import onnx
import pytest
from group_query_cases import assert_same_where_defined, make_inputs, model_for
from test_quantized_weights import quantized_product

from harness import Session, assert_close, cpu_session, make_model, node, our_devices, random

WIDTH, INNER = 104, 72


def gated_products(source, dtype=np.float16):
    """`gate` and `up` from `source`, in `dtype`, and `y` from `gated`, in f16."""
    nodes, weights, matrices = [], {}, {}
    forms = dict.fromkeys(("gate", "up"), (source, dtype, WIDTH, INNER))
    forms["y"] = ("gated", np.float16, INNER, 9)
    for seed, (name, (source, dtype, *shape)) in enumerate(forms.items()):
        product, own, matrix = quantized_product(*shape, dtype=dtype, source=source)
        product.input[1:] = [name + key for key in own]
        product.output[0] = name
        nodes.append(product)
        weights |= {name + key: np.roll(value, seed, 0) for key, value in own.items()}
        matrices[name] = np.roll(matrix, seed, 1)
    return nodes, weights, matrices


def gated_layer():
    """Gives the model, with any number of rows, and its result in float64."""
    nodes, weights, matrices = gated_products("normal")
    weights["gain"] = 3 * random(WIDTH, dtype=np.float16)
    nodes[2:2] = [node("Sigmoid", "gate", "open"), node("Mul", "open,up", "gated")]
    nodes.insert(0, node("SimplifiedLayerNormalization", "x,gain", "normal", epsilon=1e-12))

    def exact(x):
        normal = x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 1e-12) * weights["gain"]
        gated = normal @ matrices["up"] / (1 + np.exp(-normal @ matrices["gate"]))
        return gated @ matrices["y"]

    example = {"x": random(1, 1, WIDTH, dtype=np.float16)}
    return make_model(nodes, example, weights, shapes={"x": ["batch", "rows", WIDTH]}), exact


def on_open_fragments(model):
    if "matrices" not in our_devices()[0].ep_metadata["features"]:
        pytest.skip("needs matrix units")
    return Session(model, imitateBackend="NVIDIA", forceChoices="product.split=0")


def test_norm_and_gate_are_part_of_the_product():
    model, exact = gated_layer()
    session = on_open_fragments(model)
    for batch, rows, dispatches in [(1, 3, 2), (4, 2, 2), (1, 9, 4), (2, 17, 4), (1, 1, 2)]:
        x = random(batch, rows, WIDTH).clip(-4, 4) * np.resize([1, 15000, 1e-4], (rows, 1))
        inputs = {"x": x.astype(np.float16)}
        assert_close(session.run(inputs)[0], exact(inputs["x"].astype(np.float64)))
        assert session.cost_of(inputs)["dispatches"] == dispatches
    assert session.counters()["runs_stalled"] == 1


@pytest.mark.parametrize("other", ["gate", "up", "gated"])
def test_the_parts_of_a_gate_may_have_other_readers(other):
    nodes, weights, matrices = gated_products("x")
    nodes.insert(2, node("Sub", "gate,up", "gated"))
    x = random(40, WIDTH, dtype=np.float16)
    model = make_model(nodes, {"x": x}, weights, f"y,{other}", shapes={"x": ["rows", WIDTH]})
    session = on_open_fragments(model)
    exact = {name: x.astype(np.float64) @ matrices[name] for name in ("gate", "up")}
    exact["gated"] = exact["gate"] - exact["up"]
    for rows in (3, 9, 40):
        y, part = session.run({"x": x[:rows]})
        assert_close(y, exact["gated"][:rows] @ matrices["y"])
        assert_close(part, exact[other][:rows])


def test_f32_products_stay_f32_before_an_f16_one():
    nodes, weights, matrices = gated_products("x", np.float32)
    weights["shrink"] = np.float32(1e-6)
    nodes[2:2] = [
        node("Sub", "gate,up", "large"),
        node("Mul", "large,shrink", "small"),
        node("Cast", "small", "gated", to=onnx.TensorProto.FLOAT16),
    ]
    x = 1e6 * random(9, WIDTH)
    session = on_open_fragments(make_model(nodes, {"x": x}, weights, shapes={"x": ["rows", WIDTH]}))
    exact = 1e-6 * x.astype(np.float64) @ (matrices["gate"] - matrices["up"]) @ matrices["y"]
    for rows in (3, 9):
        assert_close(session.run({"x": x[:rows]})[0], exact[:rows])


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
