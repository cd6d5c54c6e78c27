"""Sizes that would leave the GPU idle get other forms, which give the same values."""

import numpy as np
import pytest

from harness import (
    SMALL_DEVICES,
    Session,
    assert_close,
    assert_matches_cpu,
    check,
    cpu_session,
    make_model,
    node,
    random,
)

LARGE_GPU = {"assumeComputeUnits": "132", "profile": "1"}


def kernels_of(session):
    return " ".join(session.kernels())


def attention_over_many_keys(dtype, spelling, batch=1):
    """Gives a model of 70 queries and 1,100 keys, and its inputs."""
    sizes = {"q": (2, 70, 16), "k": (1, 1100, 16), "v": (1, 1100, 10)}
    inputs = {n: random(batch, *s).astype(np.float16).astype(dtype) for n, s in sizes.items()}
    if spelling != "causal":
        shown = random(70, 1100) > 0
        shown[:, 200:700] = shown[3] = False
        inputs["mask"] = shown if spelling == "bool" else np.where(shown, 0, -200).astype(dtype)
    layer = node("Attention", ",".join(inputs), is_causal=int(spelling == "causal"))
    shapes = {name: ["batch", *size] for name, size in sizes.items()} if spelling == "bias" else {}
    return make_model(layer, inputs, opset=23, shapes=shapes), inputs


@pytest.mark.parametrize(
    ("dtype", "spelling", "options"),
    [
        (np.float32, "bool", {}),
        (np.float32, "causal", SMALL_DEVICES["minimal"]),
        (np.float16, "bias", {}),
        (np.float16, "bool", {"imitateBackend": "NVIDIA"}),
    ],
)
def test_few_queries_share_out_many_keys(dtype, spelling, options):
    model, inputs = attention_over_many_keys(dtype, spelling)
    session = Session(model, **LARGE_GPU, **options)
    reference, wide = attention_over_many_keys(np.float32, spelling)
    assert_close(session.run(inputs)[0], cpu_session(reference).run(None, wide)[0])
    assert "split" in kernels_of(session)


@pytest.mark.parametrize(
    ("keys", "options"), [(70, {}), (70, {"imitateBackend": "NVIDIA"}), (1030, LARGE_GPU)]
)
def test_heads_of_odd_sizes_are_padded_to_vectors(keys, options):
    sizes = {"q": (260, 13), "k": (keys, 13), "v": (keys, 9)}
    inputs = {name: random(1, 1, *size, dtype=np.float16) for name, size in sizes.items()}
    q, k, v = (array.astype(np.float64) for array in inputs.values())
    weights = np.exp(q @ k.swapaxes(2, 3) / 13**0.5)
    session = Session(make_model(node("Attention", "q,k,v"), inputs, opset=23), **options)
    assert_close(session.run(inputs)[0], weights / weights.sum(3, keepdims=True) @ v)


def test_a_batch_that_fills_the_gpu_keeps_its_keys_together():
    model, inputs = attention_over_many_keys(np.float32, "bias")
    session = Session(model, **LARGE_GPU)
    session.run(inputs)
    assert_matches_cpu(session, model, attention_over_many_keys(np.float32, "bias", 32)[1])
    assert "split" not in kernels_of(session)
    assert session.counters()["plans_built"] == 1


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization"])
def test_a_few_long_rows_are_shared_among_workgroups(op):
    length = 40001
    weights = {"gain": random(length)} if op.endswith("Normalization") else {}
    x = random(3, length) + 2
    if not weights:
        x[1, :30000] = -np.inf
    layer = node(op, ",".join(["x", *weights]))
    model = make_model(layer, {"x": x}, weights, opset=23, shapes={"x": ["rows", length]})
    session = Session(model, profile="1")
    for rows in (x, x[1:2]):
        assert_matches_cpu(session, model, {"x": rows})
    assert "reduce sum" in kernels_of(session)
    assert session.counters()["plans_built"] == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_gram_matrix_is_summed_in_pieces(dtype):
    x = (random(2, 12, 17003) / 8).astype(dtype)
    nodes = [node("Transpose", "x", "t", perm=[0, 2, 1]), node("MatMul", "x,t")]
    session = Session(make_model(nodes, {"x": x}), **LARGE_GPU)
    wide = x.astype(np.float64)
    assert_close(session.run({"x": x})[0], wide @ wide.transpose(0, 2, 1))
    assert "matmul" in kernels_of(session)
    assert "reduce sum" in kernels_of(session)


@pytest.mark.parametrize(("rows", "columns"), [(1, 264), (3, 261)])
@pytest.mark.parametrize("device", ["full", "minimal"])
def test_a_few_rows_of_bytes_take_the_thin_kernel(rows, columns, device):
    draw = np.random.default_rng(0).integers
    a, b = draw(0, 256, (rows, 1101), np.uint8), draw(-128, 128, (1101, columns), np.int8)
    a[0], b[:, 0] = 255, -128
    zeros = {"za": np.uint8(3), "zb": draw(-128, 128, columns, np.int8)}
    model = make_model(node("MatMulInteger", "a,b,za,zb"), {"a": a}, {"b": b} | zeros)
    session = Session(model, profile="1", **SMALL_DEVICES[device])
    expected = (a.astype(np.int32) - 3) @ (b.astype(np.int32) - zeros["zb"])
    assert_close(session.run({"a": a})[0], expected)
    assert "thin" in kernels_of(session)


@pytest.mark.parametrize("options", [{}, {"imitateBackend": "NVIDIA"}])
def test_an_open_count_of_rows_of_bytes_takes_matrix_units_once_they_are_many(options):
    draw = np.random.default_rng(0).integers
    b = draw(-128, 128, (1101, 136), np.int8)
    example = {"a": np.zeros((1, 1101), np.uint8)}
    model = make_model(node("MatMulInteger", "a,b"), example, {"b": b}, shapes={"a": ["n", 1101]})
    session = Session(model, profile="1", **options)
    for rows in (4, 5, 1, 70):
        a = draw(0, 256, (rows, 1101), np.uint8)
        assert_close(session.run({"a": a})[0], a.astype(np.int32) @ b.astype(np.int32))
        assert ("thin" in kernels_of(session)) == (rows <= 4)
    assert session.counters()["matrix_dispatches"] > 0
    assert session.counters()["plans_built"] == 1


def test_a_signal_is_planned_for_the_frames_that_its_strides_leave():
    """An activation that a large product would compute again and again is stored instead."""
    nodes = [
        node("Conv", "x,w", "c", strides=[320]),
        node("InstanceNormalization", "c,gain,gain", "n"),
        node("Erf", "n", "e"),
        node("Mul", "n,e", "m", name="gate"),
        node("Transpose", "m", "rows", perm=[0, 2, 1]),
        node("MatMul", "rows,wide", name="product"),
    ]
    weights = {"w": random(512, 1, 10), "gain": random(512), "wide": random(512, 2048) / 20}
    model = make_model(nodes, {"x": random(1)}, weights, shapes={"x": ["batch", 1, "samples"]})
    session = Session(model, **LARGE_GPU)
    assert_matches_cpu(session, model, {"x": random(1, 1, 6000)})
    *_, product = (step for step in session.report()["profile"] if "matmul" in step["kernel"])
    assert "product" in product["nodes"]
    assert "gate" not in product["nodes"]


def test_columns_that_are_a_batch_may_be_many():
    nodes = [node("Transpose", "x", "columns"), node("MatMul", "x,columns")]
    model = make_model(nodes, {"x": random(1)}, shapes={"x": ["batch", 24]})
    session = Session(model, profile="1")
    for batch in (1, 3, 70):
        assert_matches_cpu(session, model, {"x": random(batch, 24)})
    assert "matmul" in kernels_of(session)


FEW_SMALL_BINDINGS = SMALL_DEVICES["minimal"] | {"maxStorageBufferBindingSize": "262144"}


def test_split_keys_take_no_room_at_a_batch_that_does_not_split_them():
    shapes = {"x": ["batch", 4, 64, 8], "k": ["batch", 1, 1024, 8]}
    example = {"x": random(1), "k": random(1)}
    model = make_model(node("Attention", "x,k,k"), example, opset=23, shapes=shapes)
    session = Session(model, **FEW_SMALL_BINDINGS, assumeComputeUnits="20", profile="1")
    for batch in (1, 4, 24):
        assert_matches_cpu(session, model, {n: random(batch, *s[1:]) for n, s in shapes.items()})
        assert ("split" in kernels_of(session)) == (batch <= 4)


@pytest.mark.parametrize(
    ("layer", "x"),
    [
        (node("Softmax", "x"), random(6, 40000)),
        (
            node("AveragePool", "x", kernel_shape=[9, 9], pads=[4] * 4),
            random(1, 8, 200, 200, dtype=np.float16),
        ),
    ],
    ids=["long rows", "wide pool"],
)
def test_a_form_with_more_tensors_gives_way_where_bindings_are_few(layer, x):
    check(layer, {"x": x}, **FEW_SMALL_BINDINGS, **LARGE_GPU)


@pytest.mark.parametrize("width", [40, 43])
def test_a_blur_of_three_channels(width):
    layer = node("Conv", "x,w", group=3, pads=[3, 10, 3, 10])
    check(layer, {"x": random(2, 3, 9, width)}, {"w": random(3, 1, 7, 21)})
