"""Weights, and what is computed from them once, share a few buffers."""

import gc

import numpy as np
import onnx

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


def convolution(**weights):
    nodes = [node("Conv", "x,w", "c"), node("Add", "c,b")]
    inputs = {"x": random(1, 64, 5, 5)}
    return make_model(nodes, inputs, weights), inputs


def test_sessions_share_equal_weights_and_the_last_frees_them(tmp_path):
    weights = {"w": random(256, 64, 3, 3), "b": random(256, 1, 1)}
    model, inputs = convolution(**weights)
    onnx.save(convolution(**weights)[0], tmp_path / "m.onnx", save_as_external_data=True)
    witness = check(node("Relu", "x"), {"x": random(1)})

    def held():
        gc.collect()
        witness.run({"x": random(1)})
        return witness.counters()["bytes_held"]

    for source in (model, tmp_path / "m.onnx"):
        before = held()
        sessions = [Session(source) for _ in range(3)]
        assert weights["w"].nbytes <= held() - before < 1.5 * weights["w"].nbytes
        del sessions[:2]
        assert_matches_cpu(sessions[0], model, inputs)
        sessions.clear()
        assert held() - before < weights["w"].nbytes / 2


def test_weights_that_differ_in_one_element_are_not_shared(tmp_path):
    weights = {"w": random(256, 64, 3, 3), "b": random(256, 1, 1)}
    sessions = []
    for number in range(2):
        weights["w"][200, 1, 1, 1] = 100 * number
        model, inputs = convolution(**weights)
        (tmp_path / "data").unlink(missing_ok=True)
        external = {"save_as_external_data": True, "location": "data"}
        onnx.save(convolution(**weights)[0], tmp_path / "m.onnx", **external)
        for source in (model, tmp_path / "m.onnx"):
            sessions.append(Session(source))
            assert_matches_cpu(sessions[-1], model, inputs)


def test_a_small_weight_in_common_does_not_keep_another_session_s_buffer():
    nodes = [node("MatMul", "x,w", "p"), node("Add", "p,b")]
    bias, inputs = random(512), {"x": random(8, 512)}
    large = check(nodes, inputs, {"w": random(512, 512, seed=7), "b": bias})
    small = check(node("Add", "x,b"), inputs, {"b": bias})
    before = small.counters()["bytes_held"]
    del large
    small.run(inputs)
    assert before - small.counters()["bytes_held"] >= 512 * 512 * 4
