"""Quantised products of one activation, such as Q, K and V, become one product."""

import gc

import numpy as np
import pytest
from test_quantized_weights import MS, quantized_product

from harness import SMALL_DEVICES, Session, assert_matches_cpu, check, make_model, node, random

DEPTH = 96
NORM = node("SimplifiedLayerNormalization", "x,gain", "normal")
CONCAT = node("Concat", "q,k,v", axis=-1)


def layers(columns, source="x", depth=DEPTH, zeros="", biases="", **settings):
    """A product for each name in `columns`. `zeros` and `biases` name those that have them."""
    dtype = settings.get("dtype", np.float32)
    nodes, weights = [], {"gain": random(depth, dtype=dtype)} if source == "normal" else {}
    for name, count in columns.items():
        seed = sum(name.encode())  # equal weights would be one tensor
        kind = "packed" if name in zeros else None
        product, own, _ = quantized_product(depth, count, zeros=kind, source=source, **settings)
        product.input[1:] = [f"{name}.{key}" for key in own]
        product.output[0] = name
        weights |= {f"{name}.{key}": np.roll(value, seed) for key, value in own.items()}
        if name in biases:
            product.input.extend([""] * (5 - len(product.input)) + [f"{name}.bias"])
            weights[f"{name}.bias"] = random(count, dtype=dtype, seed=seed)
        nodes.append(product)
    return nodes, weights


def with_open_rows(nodes, weights, depth=DEPTH):
    inputs = {"x": random(1, 1, depth)}
    return make_model(nodes, inputs, weights, shapes={"x": ["batch", "rows", depth]})


@pytest.mark.parametrize(
    ("rows", "zeros", "biases", "settings", "device"),
    [
        (1, "", "", {}, "full"),
        (1, "qkv", "qkv", {"dtype": np.float16}, "full"),
        (3, "k", "v", {"bits": 8, "block": 16}, "plain"),
        (19, "qv", "qk", {"bits": 2, "block": 64}, "minimal"),
    ],
)
def test_three_products_are_one(rows, zeros, biases, settings, device):
    nodes, weights = layers({"q": 40, "k": 7, "v": 13}, zeros=zeros, biases=biases, **settings)
    inputs = {"x": random(1, rows, DEPTH, dtype=settings.get("dtype", np.float32))}
    session = check([*nodes, CONCAT], inputs, weights, **SMALL_DEVICES[device])
    assert session.cost_of(inputs)["dispatches"] == 2


def test_open_rows_after_a_norm():
    nodes, weights = layers({"q": 40, "k": 7, "v": 13}, "normal", zeros="qkv", biases="qv")
    model = with_open_rows([NORM, *nodes, CONCAT], weights)
    session = Session(model)
    for batch, rows, dispatches in [(1, 20, 3), (1, 1, 2), (2, 3, 3), (1, 0, 0)]:
        inputs = {"x": random(batch, rows, DEPTH)}
        assert_matches_cpu(session, model, inputs)
        assert session.cost_of(inputs)["dispatches"] == dispatches


@pytest.mark.parametrize(("form", "dispatches"), [("merged", 4), ("apart", 6)])
def test_a_token_of_an_attention_layer(form, dispatches, tmp_path):
    nodes, weights = layers({"q": 64, "k": 32, "v": 32}, "normal", biases="qkv")
    heads = {"num_heads": 4, "kv_num_heads": 2}
    attention = node("GroupQueryAttention", "q,k,v,pk,pv,last,total", "y,ck,cv", **heads, **MS)
    inputs = {"x": random(1, 1, DEPTH), "pk": random(1, 2, 5, 16), "pv": -random(1, 2, 5, 16)}
    inputs |= {"last": np.array([5], np.int32), "total": np.array(6, np.int32)}
    options = {"forceChoices": f"projections={form}", "dumpDirectory": str(tmp_path)}
    session = check([NORM, *nodes, attention], inputs, weights, "y,ck,cv", **options)
    assert session.cost_of(inputs)["dispatches"] == dispatches  # two of them copy the cache
    if form == "merged":
        steps = (tmp_path / "plan0" / "plan.txt").read_text().splitlines()
        constants = {step.count("constant") for step in steps if "attention" in step}
        assert constants == {1}  # the biases are joined too


def test_products_that_are_all_outputs_need_no_copies():
    nodes, weights = layers({"q": 40, "k": 7, "v": 13}, "normal", zeros="v", biases="k")
    inputs = {"x": random(1, 2, DEPTH)}
    assert check([NORM, *nodes], inputs, weights, "q,k,v").cost_of(inputs)["dispatches"] == 3


def test_products_of_another_format_stay_apart():
    nodes, weights = layers({"q": 40, "k": 7})
    other, more = layers({"v": 13}, block=16)
    inputs = {"x": random(1, DEPTH)}
    session = check([*nodes, *other, CONCAT], inputs, weights | more)
    assert session.cost_of(inputs)["dispatches"] == 4


def test_weights_that_are_inputs_stay_apart():
    nodes, weights = layers({"q": 40, "k": 7, "v": 13})
    inputs = {"x": random(1, DEPTH), "k.s": weights.pop("k.s")}
    assert check([*nodes, CONCAT], inputs, weights).cost_of(inputs)["dispatches"] == 4


def parallel_layer(width):
    """Q, K, V and a gated layer, all of one norm."""
    columns = {"q": width, "gate": width, "k": width, "up": width, "v": width}
    nodes, weights = layers(columns, "normal", width)
    down, more = layers({"down": width}, "gated", width, block=64)
    gate = [node("Sigmoid", "gate", "open"), node("Mul", "open,up", "gated")]
    return [NORM, *nodes, *gate, *down, node("Sum", "q,k,v,down")], weights | more


def test_a_gate_keeps_its_pair():
    nodes, weights = parallel_layer(DEPTH)
    inputs = {"x": random(1, 1, DEPTH)}
    assert check(nodes, inputs, weights).cost_of(inputs)["dispatches"] == 3


def uploaded_by(model, row_counts, depth, **options):
    """The bytes that a session uploads, beside its inputs."""
    # The device checks its driver once for each kind of kernel, which uploads something too.
    Session(model, **options).run({"x": random(1, row_counts[0], depth)})
    gc.collect()
    before = check(node("Neg", "x"), {"x": random(1)}).counters()["bytes_uploaded"]
    session = Session(model, poisonBuffers="0", **options)
    for rows in row_counts:
        inputs = {"x": random(1, rows, depth)}
        assert_matches_cpu(session, model, inputs)
        before += inputs["x"].nbytes
    return session.counters()["bytes_uploaded"] - before


def size_of(weights):
    return sum(weight.nbytes for weight in weights.values())


# A plan that held a weight in another form than the plan before it would upload it again.
def test_all_plans_share_the_weights():
    nodes, weights = parallel_layer(256)
    model = with_open_rows(nodes, weights, 256)
    assert 1 <= uploaded_by(model, (20, 1, 3), 256) / size_of(weights) < 1.1


def test_rows_too_many_for_one_binding_share_the_weights_too():
    nodes, weights = layers(dict.fromkeys("qkv", 256), depth=64, biases="k")
    model = with_open_rows([*nodes, node("Sum", "q,k,v")], weights, 64)
    limits = {"maxStorageBufferBindingSize": "32768", "maxStorageBuffers": "6"}
    assert 1 <= uploaded_by(model, (1, 32), 64, **limits) / size_of(weights) < 1.1


def test_only_the_joined_weights_stay_on_the_gpu():
    nodes, weights = layers(dict.fromkeys("qkv", 1024), depth=1024, zeros="qkv")
    inputs = {"x": random(1, 1024)}
    large = {"x": random(1 << 20)}  # so that the device has its buffers for uploads
    earlier = check(node("Neg", "x"), large)
    gc.collect()
    earlier.run(large)
    before = earlier.counters()["bytes_held"]
    session = check([*nodes, CONCAT], inputs, weights)
    assert session.cost_of(inputs)["dispatches"] == 2
    assert session.counters()["bytes_held"] - before < 1.5 * size_of(weights)


def test_a_weight_that_is_also_an_embedding_is_not_copied():
    nodes, weights = layers({"q": 40, "k": 7, "v": 13})
    nodes.append(node("Reshape", "q.b,shape", "table"))
    nodes.append(node("GatherBlockQuantized", "table,i,q.s", "row", block_size=32, **MS))
    inputs = {"x": random(1, DEPTH), "i": np.array([4])}
    session = check([*nodes, CONCAT], inputs, weights | {"shape": np.array([40, -1])}, "y,row")
    assert session.cost_of(inputs)["dispatches"] == 5


@pytest.mark.parametrize(
    ("names", "limits"),
    [
        ("abc", {"maxStorageBufferBindingSize": "1024", "maxStorageBuffers": "5"}),
        ("abcdef", {"maxStorageBuffers": "5"}),
        ("abcdefgh", SMALL_DEVICES["minimal"]),
    ],
)
def test_small_limits(names, limits):
    nodes, weights = layers(dict.fromkeys(names, 20), "normal", biases="b")
    total = node("Sum", ",".join(names))
    check([NORM, *nodes, total], {"x": random(2, DEPTH)}, weights, **limits)


def test_results_that_fit_a_buffer_only_apart(tmp_path):
    nodes, weights = layers(dict.fromkeys("qkv", 1024), depth=32)
    inputs = {"x": random(1, 32)}
    model = make_model([*nodes, node("Sum", "q,k,v")], inputs, weights, shapes={"x": [30000, 32]})
    Session(model, minimumLimits="1", dumpDirectory=str(tmp_path))
    assert "projections=apart of apart\n" in (tmp_path / "plan0" / "choices.txt").read_text()
