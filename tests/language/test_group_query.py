"""GroupQueryAttention against the CPU provider."""

import numpy as np
import pytest
from group_query_cases import assert_same_where_defined, make_inputs, model_for

from harness import SMALL_DEVICES, Session, assert_close, cpu_session, make_model, node, random


def with_garbage(inputs):
    """NaN in every part of the cache that holds no token."""
    spoiled = {name: inputs[name].copy() for name in ("past_k", "past_v")}
    for row, length in enumerate(inputs["last"] + 1):
        for cache in spoiled.values():
            cache[row, :, max(length - inputs["q"].shape[1], 0) :] = np.nan
    return inputs | spoiled


HALF = {"dtype": np.float16}
CASES = {
    "first token": (1, [1], {}, {}),
    "growing decode": (1, [9], {"extras": "rotary"}, {"scale": 0.1}),
    "padded decode": (1, [300, 2, 257], {"capacity": 310, "extras": "packed rotary sink"}, {}),
    "split decode": (1, [801, 5], {"capacity": 810, "heads": (6, 2), "extras": "sink bias"}, {}),
    "shared split decode": (1, [1601] + [9] * 15, {"heads": (6, 2), "extras": "sink bias"}, {}),
    "long decode": (1, [2500], {"heads": (8, 1), "depth": 64, **HALF}, {}),
    "deep decode": (1, [270], {"heads": (2, 1), "depth": 136}, {"softcap": 2.0}),
    "busy decode": (1, [20] * 17, {"extras": "rotary positions"}, {"smooth_softmax": 1}),
    "window decode": (1, [900], {"capacity": 901}, {"local_window_size": 37}),
    "prompt": (70, [70], {"capacity": 99, "extras": "packed rotary", **HALF}, {}),
    "padded prompt": (37, [37, 5], {"extras": "rotary"}, {"rotary_interleaved": 1}),
    "window prompt": (100, [100], {"extras": "sink", **HALF}, {"local_window_size": 9}),
    "second prompt": (35, [77], {"capacity": 90, "depth": 32, "extras": "rotary partial"}, {}),
    "biased prompt": (5, [40], {"extras": "bias sink"}, {"softcap": 1.5, "local_window_size": 20}),
    "bidirectional": (9, [9, 4], {}, {"causal": 0}),
    "beyond the kernels": (3, [8], {"capacity": 12, "depth": 264, "extras": "sink"}, {}),
}


@pytest.mark.parametrize(
    ("name", "device"),
    [(name, "full") for name in CASES] + [("split decode", "minimal"), ("prompt", "minimal")],
)
def test_options(name, device):
    added, lengths, sizes, attributes = CASES[name]
    inputs = make_inputs(added, lengths, **sizes)
    model = model_for(inputs, sizes.get("heads", (4, 2)), **attributes)
    actual = Session(model, **SMALL_DEVICES[device]).run(with_garbage(inputs))
    assert_same_where_defined(actual, cpu_session(model).run(None, inputs), inputs)


def test_a_shared_cache_is_not_copied_and_growth_compiles_nothing():
    inputs = make_inputs(1, [1], capacity=40, extras="packed rotary")
    model = model_for(inputs)
    session, reference = Session(model), cpu_session(model)
    binding = session.ort.io_binding()
    binding.bind_output("y")
    for name in ("k", "v"):
        past = inputs[f"past_{name}"]
        cache = session.ort.create_ortvalue_from_shape_and_type(past.shape, past.dtype, "webgpu")
        binding.bind_ortvalue_input(f"past_{name}", cache)
        binding.bind_ortvalue_output(f"present_{name}", cache)
    counters = []
    for length in range(1, 41):
        inputs["q"] = random(*inputs["q"].shape, seed=length)
        inputs |= {"last": np.array([length - 1], np.int32), "total": np.array(length, np.int32)}
        for name in ("q", "last", "total", "cos", "sin"):
            binding.bind_cpu_input(name, inputs[name])
        session.ort.run_with_iobinding(binding)
        expected, inputs["past_k"], inputs["past_v"] = reference.run(None, inputs)
        assert_close(binding.get_outputs()[0].numpy(), expected)
        counters.append(session.counters())
    assert counters[-1]["plans_built"] == counters[2]["plans_built"]
    assert counters[-1]["dispatches"] - counters[-2]["dispatches"] == 1


@pytest.mark.parametrize(("length", "first_row"), [(6, 0), (7, 6)])
def test_a_long_context_takes_the_second_rotary_table(length, first_row):
    inputs = make_inputs(1, [length], capacity=10, extras="rotary")
    actual = Session(model_for(inputs), multiRotaryCacheConcatOffset="6").run(inputs)
    inputs |= {name: np.roll(inputs[name], -first_row, 0) for name in ("cos", "sin")}
    assert_same_where_defined(actual, cpu_session(model_for(inputs)).run(None, inputs), inputs)


@pytest.mark.parametrize(("added", "dispatches_for_norms"), [(3, 1), (1, 0)])
def test_heads_are_normalised_before_they_turn(added, dispatches_for_norms):
    inputs = make_inputs(added, [7], extras="rotary")
    gains = {"q_gain": random(16), "k_gain": random(16, seed=1)}
    model = model_for(inputs | gains)
    session = Session(model, profile="1")
    actual = session.run(inputs | gains)
    kernels = [dispatch["kernel"] for dispatch in session.report()["profile"]]
    assert kernels.count("rms_norm") == dispatches_for_norms
    for name in "qk":
        heads = inputs[name].reshape(-1, 16)
        normal = heads / np.sqrt(np.mean(heads**2, 1, keepdims=True) + 1e-6) * gains[f"{name}_gain"]
        inputs[name] = normal.reshape(inputs[name].shape)
    assert_same_where_defined(actual, cpu_session(model_for(inputs)).run(None, inputs), inputs)


@pytest.mark.parametrize("last", [-1, 6, 2**31 - 1])
def test_a_length_outside_the_cache_fails_the_run(last):
    inputs = make_inputs(1, [6], capacity=6)
    session = Session(model_for(inputs))
    with pytest.raises(Exception, match=r"GroupQueryAttention.*out of range"):
        session.run(inputs | {"last": np.array([last], np.int32)})
    assert np.isfinite(session.run(inputs)[0]).all()


def test_a_query_taken_from_the_cache_sees_the_new_token():
    def attention(inputs, outputs):
        settings = {"domain": "com.microsoft", "num_heads": 2, "kv_num_heads": 2}
        return node("GroupQueryAttention", f"{inputs},last,total", outputs, **settings)

    nodes = [
        attention("q,k,v,past_k,past_v", "unused,keys,values"),
        node("Gather", "keys,newest", "row", axis=2),
        node("Reshape", "row,flat", "query"),
        attention("query,none,none,keys,values", "y,same_keys,same_values"),
    ]
    inputs = make_inputs(1, [6], heads=(2, 2)) | {"none": np.zeros((1, 0, 32), np.float32)}
    model = make_model(nodes, inputs, {"newest": np.array(5), "flat": np.array([1, 1, 32])})
    assert_close(Session(model).run(inputs)[0], cpu_session(model).run(None, inputs)[0])


@pytest.mark.parametrize(
    ("added", "lengths", "counts", "capacity", "extras", "attributes"),
    [
        (3, [5], [2], 8, "", {}),
        (3, [2, 7, 4], [2, 3, 0], 12, "rotary", {"local_window_size": 2}),
        (4, [4], [3], 5, "rotary positions", {}),
        (1, [6, 3], [1, 0], 8, "packed rotary sink", {}),
        (40, [50, 9], [33, 9], 64, "rotary", {}),
    ],
)
def test_padded_chunks(added, lengths, counts, capacity, extras, attributes):
    inputs = make_inputs(added, lengths, capacity, extras=extras) | {"counts": np.int32(counts)}
    if "positions" not in extras:
        inputs["total"] = np.array(capacity, np.int32)
    model = model_for(inputs, **attributes)
    expected = cpu_session(model).run(None, inputs)
    for row, count in enumerate(counts):
        for name in {"q", "k", "v"} & set(inputs):
            inputs[name][row, count:] = np.nan
    session = Session(model)
    actual = session.run(inputs)
    for row, (length, count) in enumerate(zip(lengths, counts, strict=True)):
        assert_close(actual[0][row, :count], expected[0][row, :count])
        assert not actual[0][row, count:].any()
        for ours, theirs in zip(actual[1:], expected[1:], strict=True):
            assert_close(ours[row, :, :length], theirs[row, :, :length])
            assert not np.isnan(ours[row]).any()
    with pytest.raises(Exception, match=r"GroupQueryAttention.*out of range"):
        session.run(inputs | {"counts": inputs["counts"] + added + 1})


@pytest.mark.parametrize("window", [-1, 2])
@pytest.mark.parametrize("stage", [1, 2])
def test_scores_as_an_output(stage, window):
    inputs = make_inputs(3, [7], extras="bias")
    model = model_for(inputs, qk_output=stage, local_window_size=window, softcap=3.0)
    model.graph.node[0].output.append("scores")
    model.graph.output.add(name="scores")
    assert_close(Session(model).run(inputs)[3], cpu_session(model).run(None, inputs)[3])


def test_the_query_and_the_key_have_epsilons_of_their_own():
    inputs = make_inputs(2, [5])
    gains = {"q_gain": random(16), "k_gain": random(16, seed=1)}
    model = model_for(inputs | gains, q_norm_epsilon=0.5, k_norm_epsilon=2.0)
    actual = Session(model).run(inputs | gains)
    for name, epsilon in {"q": 0.5, "k": 2.0}.items():
        x = inputs[name].reshape(1, 2, -1, 16)
        x = x / np.sqrt((x**2).mean(-1, keepdims=True) + epsilon) * gains[f"{name}_gain"]
        inputs[name] = x.reshape(1, 2, -1)
    assert_same_where_defined(actual, cpu_session(model_for(inputs)).run(None, inputs), inputs)
