"""The norms, rotary embeddings and attention operators other than GroupQueryAttention."""

import numpy as np
import pytest
from onnx import TensorProto

from harness import (
    Session,
    assert_close,
    assert_matches_cpu,
    check,
    cpu_session,
    make_model,
    node,
    random,
)

MS = {"domain": "com.microsoft"}


def ports(names, given):
    return ",".join(name if name in given else "" for name in names.split(",")).rstrip(",")


def flags(*shape):
    mask = (random(*shape) > -0.5).astype(np.int32)
    mask[..., 0] = 1
    return mask


def test_simplified_norm_and_its_statistic():
    norm = node("SimplifiedLayerNormalization", "x,gain", "y,inverse", axis=1, epsilon=0.01)
    check(norm, {"x": random(3, 5, 7)}, {"gain": random(5, 7)}, "y,inverse")


def test_a_sum_beyond_f16_is_normalised():
    nodes = [node("Add", "x,x", "sum"), node("SimplifiedLayerNormalization", "sum,gain")]
    inputs = {"x": np.full((2, 64), 40000, np.float16)}
    model = make_model(nodes, inputs, {"gain": np.ones(64, np.float16)})
    assert (Session(model).run(inputs)[0] == 1).all()


@pytest.mark.parametrize(("dtype", "skip_batch"), [(np.float32, 1), (np.float16, 2)])
def test_skip_norm(dtype, skip_batch):
    norm = node("SkipSimplifiedLayerNormalization", "x,skip,gain,bias", "y,,,sum", **MS)
    inputs = {
        "x": random(2, 3, 130, dtype=dtype),
        "skip": random(skip_batch, 3, 130, dtype=dtype, seed=1),
    }
    weights = {"gain": random(130, dtype=dtype), "bias": random(130, dtype=dtype, seed=1)}
    check(norm, inputs, weights, "y,sum")


@pytest.mark.parametrize(
    ("shape", "positions", "pairs", "attributes"),
    [
        ((2, 3, 32), [4], 8, {}),
        ((2, 2, 3, 16), [[0, 5, 2], [8, 8, 1]], 8, {"interleaved": 1}),
        ((1, 3, 40), [[3, 1, 2]], 3, {"num_heads": 4, "rotary_embedding_dim": 6}),
    ],
)
def test_rotary_embedding(shape, positions, pairs, attributes):
    inputs = {"x": random(*shape), "positions": np.array(positions)}
    tables = {"cos": np.cos(random(9, pairs)), "sin": np.sin(random(9, pairs))}
    rotary = node("RotaryEmbedding", "x,positions,cos,sin", **attributes, **MS)
    session = check(rotary, inputs, tables)
    with pytest.raises(Exception, match=r"RotaryEmbedding.*out of range"):
        session.run(inputs | {"positions": inputs["positions"] + 6})


@pytest.mark.parametrize(
    ("extra", "attributes"),
    [
        ({}, {"qkv_hidden_sizes": [12, 12, 24], "scale": 0.05}),
        ({"mask": np.array([35, 3], np.int32)}, {}),
        ({"mask": np.array([30, 9, 2, 5], np.int32)}, {"mask_filter_value": -3.0}),
        ({"mask": flags(2, 35, 35), "extra": random(1, 2, 35, 35)}, {}),
        ({"mask": flags(2, 39), "past": random(2, 2, 2, 4, 8)}, {"unidirectional": 1}),
    ],
)
def test_attention_with_projections(extra, attributes):
    inputs = {"x": random(2, 35, 16), **extra}
    weights = {"w": random(16, 48) / 4, "b": random(48)}
    outputs = "y,present" if "past" in extra else "y"
    names = ports("x,w,b,mask,past,extra", inputs | weights)
    check(
        node("Attention", names, outputs, num_heads=2, **attributes, **MS), inputs, weights, outputs
    )


PAST = {"past_k": random(2, 2, 6, 8), "past_v": random(2, 2, 6, 8, seed=1)}


@pytest.mark.parametrize(
    ("queries", "extra", "attributes"),
    [
        (5, {"v": random(2, 5, 24), "bias": random(56), "mask": flags(2, 5)}, {}),
        (3, {"k": random(2, 2, 40, 8), "v": random(2, 2, 40, 8, seed=1), "bias": random(48)}, {}),
        (1, {**PAST, "extra": random(2, 1, 1, 7)}, {"scale": 0.2}),
        (33, PAST, {"unidirectional": 1}),
        (4, {"mask": np.array([2, 4], np.int32)}, {}),
    ],
)
def test_multi_head_attention(queries, extra, attributes):
    inputs = {name: random(2, queries, 16, seed=i) for i, name in enumerate("qkv")} | extra
    outputs = "y,present_k,present_v" if "past_k" in extra else "y"
    names = ports("q,k,v,bias,mask,extra,past_k,past_v", inputs)
    attention = node("MultiHeadAttention", names, outputs, num_heads=2, **attributes, **MS)
    check(attention, inputs, outputs=outputs)


@pytest.mark.parametrize("parts", [2, 3])
def test_packed_heads(parts):
    packed = random(2, 5, 2, 3, 8)
    q, k, v = packed.astype(np.float64).transpose(3, 0, 2, 1, 4)
    weights = np.exp(q @ k.swapaxes(2, 3) / np.sqrt(8))
    expected = (weights / weights.sum(-1, keepdims=True) @ v).swapaxes(1, 2).reshape(2, 5, 16)
    inputs = {"q": packed}
    if parts == 2:
        inputs = {"q": packed[:, :, :, 0].reshape(2, 5, 16), "kv": packed[:, :, :, 1:].copy()}
    model = make_model(node("MultiHeadAttention", ",".join(inputs), num_heads=2, **MS), inputs)
    assert_close(Session(model).run(inputs)[0], expected)


@pytest.mark.parametrize("mode", range(4))
def test_scores_as_an_output(mode):
    inputs = {name: random(1, 2, 5, 8, seed=i) for i, name in enumerate("qkv")}
    inputs["mask"] = random(5, 5)
    attention = node("Attention", "q,k,v,mask", "y,,,qk", softcap=2.0, qk_matmul_output_mode=mode)
    check(attention, inputs, outputs="y,qk", opset=23)


@pytest.mark.parametrize("queries", [1, 5])
def test_causal_queries_are_the_last_of_the_unpadded_keys(queries):
    inputs = {"q": random(3, 2, queries, 8), "k": random(3, 2, 9, 8, seed=1)}
    inputs |= {"v": random(3, 2, 9, 8, seed=2), "lengths": np.array([9, 6, 3])}
    check(node("Attention", "q,k,v,,,,lengths", is_causal=1), inputs, opset=24)


@pytest.mark.parametrize(("queries", "outputs"), [(1, "y"), (5, "y"), (5, "y,,,weights")])
def test_a_hidden_row_is_zero_but_a_nan_shows(queries, outputs):
    inputs = {"q": random(3, 1, queries, 8), "k": random(3, 1, 9, 8), "v": random(3, 1, 9, 8)}
    inputs["mask"] = np.ones((3, 1, queries, 9), bool)
    inputs["mask"][1] = False
    inputs["q"][2] = np.nan
    attention = node("Attention", "q,k,v,mask", outputs, qk_matmul_output_mode=3)
    model = make_model(attention, inputs, outputs=outputs.replace(",,,", ","), opset=23)
    for result in Session(model).run(inputs):
        assert np.isfinite(result[0]).all()
        assert (result[1] == 0).all()
        assert np.isnan(result[2]).all()


def test_spelled_out_decoding_uses_one_kernel_as_the_cache_grows():
    nodes = [
        node("Concat", "past_k,k", "keys", axis=2),
        node("Concat", "past_v,v", "values", axis=2),
        node("Transpose", "keys", "turned", perm=[0, 1, 3, 2]),
        node("MatMul", "q,turned", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights,values"),
    ]
    inputs = {name: random(1, 3, 1, 20, seed=i) for i, name in enumerate("qkv")}
    shapes = dict.fromkeys(["past_k", "past_v"], (1, 3, "past", 20))

    def with_past(length):
        return inputs | {name: random(1, 3, length, 20, seed=i) for i, name in enumerate(shapes)}

    model = make_model(nodes, with_past(2), outputs="y,keys,values", shapes=shapes)
    session = Session(model)
    for length in (2, 300, 1000):
        assert_matches_cpu(session, model, with_past(length))
    cost = session.cost_of(with_past(301))
    assert (cost["plans_built"], cost["dispatches"]) == (0, 3)


def test_a_scale_of_zero_is_the_default_only_for_microsoft():
    inputs = {name: random(1, 3, 8, seed=seed) for seed, name in enumerate("qkv")}
    check(node("Attention", "q,k,v", q_num_heads=2, kv_num_heads=2, scale=0.0), inputs, opset=25)
    check(node("MultiHeadAttention", "q,k,v", num_heads=2, scale=0.0, **MS), inputs)


def test_unidirectional_attention_to_more_keys_than_queries():
    inputs = {"q": random(2, 3, 8), "k": random(2, 5, 8), "v": random(2, 5, 12)}
    attention = node(
        "MultiHeadAttention", "q,k,v", "y,,,scores", num_heads=2, unidirectional=1, **MS
    )
    model = make_model(attention, inputs, outputs="y,scores")
    model.graph.output[1].type.tensor_type.elem_type = TensorProto.FLOAT
    actual, expected = Session(model).run(inputs), cpu_session(model).run(None, inputs)
    assert_close(actual[0], expected[0])
    np.testing.assert_allclose(actual[1], expected[1], atol=2e-5)


def test_a_causal_window_of_one():
    zeros = np.zeros((1, 1, 4, 1), np.float32)
    inputs = {"q": zeros, "k": zeros, "v": np.float32([0, 10, 20, 30]).reshape(zeros.shape)}
    attention = node("Attention", "q,k,v", is_causal=1, left_window_size=1)
    (result,) = Session(make_model(attention, inputs, opset=25)).run(inputs)
    assert_close(result.ravel(), np.float32([0, 5, 15, 25]))


@pytest.mark.parametrize(
    ("queries", "cache", "attributes"),
    [
        (70, "", {"left_window_size": 9, "right_window_size": 3}),
        (5, "", {"right_window_size": 0, "left_window_size": 2**40}),
        (1, "past", {"left_window_size": 4, "is_causal": 1}),
        (5, "past", {"left_window_size": 0, "qk_matmul_output_mode": 2}),
        (5, "lengths", {"left_window_size": 2, "right_window_size": 2}),
        (5, "lengths", {"left_window_size": 1, "is_causal": 1, "qk_matmul_output_mode": 3}),
    ],
)
def test_attention_windows(queries, cache, attributes):
    keys = queries if cache == "past" else 40
    inputs = {"q": random(2, 4, queries, 8), "k": random(2, 2, keys, 8), "v": random(2, 2, keys, 6)}
    if cache == "past":
        inputs |= {"past_k": random(2, 2, 11, 8), "past_v": random(2, 2, 11, 6)}
    if cache == "lengths":
        inputs["lengths"] = np.array([23, 3])
    outputs = "y,new_k,new_v" if cache == "past" else "y,,"
    outputs += ",scores" if "qk_matmul_output_mode" in attributes else ""
    names = ports("q,k,v,mask,past_k,past_v,lengths", inputs)
    attention = node("Attention", names, outputs.rstrip(","), **attributes)
    check(attention, inputs, outputs=",".join(filter(None, attention.output)), opset=25)
