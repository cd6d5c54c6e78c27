"""Weights, and what is computed from them once, share a few buffers."""

import gc
import os

import numpy as np
import onnx
import pytest

from harness import Session, assert_close, assert_matches_cpu, check, make_model, node, random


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


def open_with_external_data(folder, w):
    """Open dimensions leave the weights unread until the first Run."""
    model = make_model(node("MatMul", "x,w"), {"x": w}, {"w": w}, shapes={"x": ["rows", len(w)]})
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="w.bin")
    os.utime(folder / "w.bin", (1, 1))
    return Session(folder / "m.onnx")


@pytest.mark.parametrize("in_place", [True, False])
def test_new_data_of_the_same_size_and_time_is_not_taken_for_the_old(tmp_path, in_place):
    x, w = random(2, 128), random(128, 128)
    first = open_with_external_data(tmp_path, w)
    assert_close(first.run({"x": x})[0], x @ w, 1e-4)
    w = np.concatenate([w[:64], -w[64:]])
    if not in_place:
        (tmp_path / "w.bin").rename(tmp_path / "old.bin")
    w.tofile(tmp_path / "w.bin")
    os.utime(tmp_path / "w.bin", (1, 1))
    assert_close(Session(tmp_path / "m.onnx").run({"x": x})[0], x @ w, 1e-4)


@pytest.mark.parametrize("rows", [128, 1])
def test_data_that_is_overwritten_before_it_is_read_fails_the_run(tmp_path, rows):
    session = open_with_external_data(tmp_path, random(128, 128))
    random(rows, 128, seed=1).tofile(tmp_path / "w.bin")
    for _ in range(2):
        with pytest.raises(Exception, match=r'w\.bin" has changed since the session was created'):
            session.run({"x": random(2, 128)})


def test_data_may_be_linked_renamed_protected_and_deleted(tmp_path):
    x, w = random(2, 128), random(128, 128)
    session = open_with_external_data(tmp_path, w)
    os.link(tmp_path / "w.bin", tmp_path / "link")
    (tmp_path / "w.bin").rename(tmp_path / "moved").chmod(0o600)
    (-w).tofile(tmp_path / "w.bin")
    for name in ("link", "moved"):
        (tmp_path / name).unlink()
    assert_close(session.run({"x": x})[0], x @ w, 1e-4)


def test_a_small_weight_in_common_does_not_keep_another_session_s_buffer():
    nodes = [node("MatMul", "x,w", "p"), node("Add", "p,b")]
    bias, inputs = random(512), {"x": random(8, 512)}
    large = check(nodes, inputs, {"w": random(512, 512, seed=7), "b": bias})
    small = check(node("Add", "x,b"), inputs, {"b": bias})
    before = small.counters()["bytes_held"]
    del large
    small.run(inputs)
    assert before - small.counters()["bytes_held"] >= 512 * 512 * 4
