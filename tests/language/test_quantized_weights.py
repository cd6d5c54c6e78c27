"""MatMulNBits and GatherBlockQuantized."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from harness import (
    DEVICE_OPTIONS,
    Session,
    assert_close,
    assert_matches_cpu,
    check,
    make_model,
    node,
    our_devices,
    random,
)

MS = {"domain": "com.microsoft"}


def pack(codes, bits):
    per_byte = 8 // bits
    padding = [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % per_byte)]
    groups = np.pad(codes, padding).reshape(*codes.shape[:-1], -1, per_byte)
    return (groups << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)


def quantized_product(depth, columns, bits=4, block=32, zeros=None, dtype=np.float32, source="x"):
    """Gives the node, its weights, and the float64 matrix that they stand for."""
    rng = np.random.default_rng(depth)
    blocks = -(-depth // block)
    codes = rng.integers(0, 1 << bits, (columns, blocks, block))
    weights = {"b": pack(codes, bits), "s": random(columns, blocks, dtype=dtype) / (1 << bits)}
    zero = np.full((columns, blocks), 1 << (bits - 1))
    if zeros == "packed":
        zero = rng.integers(0, 1 << bits, zero.shape)
        weights["z"] = pack(zero, bits)
    elif zeros == "float":
        zero = weights["z"] = rng.uniform(0, 1 << bits, zero.shape).astype(dtype)
    matrix = (codes - zero[..., None].astype(np.float64)) * weights["s"][..., None]
    inputs = ",".join([source, *weights])
    product = node("MatMulNBits", inputs, K=depth, N=columns, bits=bits, block_size=block, **MS)
    return product, weights, matrix.reshape(columns, -1)[:, :depth].T


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "bits", "block", "zeros", "dtype", "device"),
    [
        (1, 576, 36, 4, 32, None, np.float16, "full"),
        (1, 8300, 259, 4, 128, "packed", np.float32, "full"),
        (3, 1100, 21, 4, 32, "packed", np.float32, "D3D12"),
        (1, 50, 7, 2, 16, "packed", np.float32, "plain"),
        (1, 1100, 21, 8, 64, "packed", np.float16, "minimal"),
        (1, 40, 6150, 4, 32, None, np.float32, "full"),
        (4, 2100, 9, 4, 32, "packed", np.float32, "minimal"),
        (3, 160, 10, 2, 32, None, np.float32, "full"),
        (7, 96, 33, 8, 16, None, np.float16, "plain"),
        (1, 96, 12, 4, 16, "float", np.float32, "full"),
        (19, 300, 70, 4, 256, "float", np.float32, "full"),
        (70, 160, 72, 4, 32, "packed", np.float16, "full"),
        (9, 70, 9, 2, 16, "packed", np.float32, "full"),
        (33, 128, 40, 8, 32, None, np.float16, "minimal"),
    ],
)
def test_product(rows, depth, columns, bits, block, zeros, dtype, device):
    product, weights, matrix = quantized_product(depth, columns, bits, block, zeros, dtype)
    inputs = {"x": random(1, rows, depth, dtype=dtype)}
    session = Session(make_model(product, inputs, weights), **DEVICE_OPTIONS[device])
    assert_close(session.run(inputs)[0], inputs["x"] @ matrix)


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "bits", "block", "zeros", "forced"),
    [
        (3, 1100, 21, 4, 32, None, ""),
        (19, 300, 70, 2, 16, "packed", "few_rows.units=2"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (8, 4200, 130, 4, 128, "packed", "few_rows.units=4,few_rows.parts=8"),
                (16, 2100, 33, 8, 64, "packed", "few_rows.parts=16"),
                (32, 96, 4100, 8, 16, None, ""),
                (2, 700, 64, 2, 32, None, ""),
            ]
        ),
    ],
)
def test_few_rows_on_open_fragments(rows, depth, columns, bits, block, zeros, forced):
    if "matrices" not in our_devices()[0].ep_metadata["features"]:
        pytest.skip("needs matrix units")
    product, weights, matrix = quantized_product(depth, columns, bits, block, zeros, np.float16)
    inputs = {"x": random(1, rows, depth, dtype=np.float16)}
    model = make_model(product, inputs, weights)
    session = Session(model, imitateBackend="NVIDIA", forceChoices=forced, profile="1")
    assert_close(session.run(inputs)[0], inputs["x"] @ matrix)
    assert session.report()["profile"][0]["kernel"].startswith("few rows")


def with_int8_accuracy(product):
    product.attribute.append(helper.make_attribute("accuracy_level", 4))
    return product


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "bits", "block", "zeros"),
    [
        (1, 576, 36, 4, 32, None),
        (1, 8300, 2051, 4, 128, "packed"),
        (1, 64, 6150, 4, 32, None),
        (1, 1100, 21, 8, 64, "packed"),
        (3, 2100, 33, 4, 16, "packed"),
        (4, 96, 4100, 8, 16, None),
    ],
)
def test_integer_product(rows, depth, columns, bits, block, zeros):
    product, weights, matrix = quantized_product(depth, columns, bits, block, zeros, np.float16)
    # Blocks of very different sizes each get their own unit.
    sizes = np.resize([1e-3, 30, 0, 1], -(-depth // 32)).repeat(32)[:depth]
    inputs = {"x": (random(rows, depth) * sizes).astype(np.float16)}
    model = make_model(with_int8_accuracy(product), inputs, weights)
    session = Session(model, profile="1", forceChoices="quantized.matvec=1")
    assert_close(session.run(inputs)[0], inputs["x"] @ matrix, 1e-3)
    (dispatch,) = session.report()["profile"]
    assert "integer" in dispatch["kernel"]


def test_integer_product_in_subgroups_wider_than_planned():
    product, weights, matrix = quantized_product(576, 36, dtype=np.float16)
    inputs = {"x": random(2, 576, dtype=np.float16)}
    model = make_model(with_int8_accuracy(product), inputs, weights)
    session = Session(model, profile="1", imitateBackend="D3D12")
    assert_close(session.run(inputs)[0], inputs["x"] @ matrix, 1e-3)
    assert "integer" in session.report()["profile"][0]["kernel"]


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_integer_product_hides_no_special_value(special):
    product, weights, matrix = quantized_product(96, 10, dtype=np.float16)
    inputs = {"x": random(2, 96, dtype=np.float16)}
    inputs["x"][0, 43] = special
    (y,) = Session(make_model(with_int8_accuracy(product), inputs, weights)).run(inputs)
    assert not np.isfinite(y[0]).any()
    assert_close(y[1], inputs["x"][1] @ matrix)


def test_an_outlier_rounds_nothing_unless_the_model_allows_it():
    product = node("MatMulNBits", "x,b,s", K=32, N=2, block_size=32, **MS)
    codes = np.full((2, 1, 32), 9)
    codes[..., 0] = 8
    weights = {"b": pack(codes, 4), "s": np.ones((2, 1), np.float16)}
    inputs = {"x": np.array([[60000] + [0.125] * 31], np.float16)}
    assert (Session(make_model(product, inputs, weights)).run(inputs)[0] == 31 / 8).all()


def test_bias_changing_rows_and_weights_as_inputs():
    product, weights, _ = quantized_product(64, 20, zeros="packed")
    product.input.extend(["", "bias"])
    inputs = {"x": random(1, 64), **weights}
    model = make_model(product, inputs, {"bias": random(20)}, shapes={"x": ["rows", 64]})
    session = Session(model)
    for rows in (1, 2, 5, 8, 9, 0):
        assert_matches_cpu(session, model, inputs | {"x": random(rows, 64)})


def test_group_indices():
    product, weights, _ = quantized_product(64, 8, block=16)
    product.input.extend(["", "g"])
    weights["g"] = np.random.default_rng(0).permutation(64).astype(np.int32) // 16
    check(product, {"x": random(2, 64)}, weights)


@pytest.mark.parametrize("accuracy_level", [0, 4])
def test_sums_are_exact(accuracy_level):
    product = node(
        "MatMulNBits", "x,b,s", K=768, N=768, block_size=32, accuracy_level=accuracy_level, **MS
    )
    weights = {"b": np.full((768, 24, 16), 0x9B, np.uint8), "s": np.full((768, 24), 0.5, "f")}
    model = make_model(product, {"x": random(1, 768)}, weights, shapes={"x": ["rows", 768]})
    session = Session(model)
    for rows in (1, 7, 128):
        assert (session.run({"x": np.ones((rows, 768), "f")})[0] == 768).all()


@pytest.mark.parametrize(("rows", "device"), [(1, "full"), (3, "plain")])
def test_a_norm_costs_no_dispatch(rows, device):
    product, weights, _ = quantized_product(200, 24, source="normal")
    nodes = [node("SimplifiedLayerNormalization", "x,gain", "normal", epsilon=0.1), product]
    inputs = {"x": random(1, rows, 200)}
    session = check(nodes, inputs, weights | {"gain": random(200)}, **DEVICE_OPTIONS[device])
    assert session.cost_of(inputs)["dispatches"] == 1


@pytest.mark.parametrize(("device", "dispatches"), [("full", 2), ("minimal", 3)])
def test_a_gated_layer_takes_both_matrices_at_once(device, dispatches):
    nodes = [node("SimplifiedLayerNormalization", "x,gain", "normal")]
    weights = {"gain": random(96)}
    layers = {"gate": ("normal", 96, 70), "up": ("normal", 96, 70), "y": ("gated", 70, 8)}
    for seed, (name, (source, depth, columns)) in enumerate(layers.items()):
        product, own, _ = quantized_product(depth, columns, zeros="packed", source=source)
        product.input[1:] = [name + key for key in own]
        product.output[0] = name
        nodes.append(product)
        weights |= {name + key: np.roll(value, seed, 0) for key, value in own.items()}
    nodes[3:3] = [node("Sigmoid", "gate", "open"), node("Mul", "open,up", "gated")]
    inputs = {"x": random(1, 1, 96)}
    session = check(nodes, inputs, weights, **DEVICE_OPTIONS[device])
    assert session.cost_of(inputs)["dispatches"] == dispatches


def test_weights_of_the_wrong_size_are_named():
    product, weights, _ = quantized_product(64, 8)
    inputs = {"x": random(1, 64)}
    with pytest.raises(Exception, match="scales has 8 elements, not 16"):
        Session(make_model(product, inputs, weights | {"s": random(8)})).run(inputs)


@pytest.mark.parametrize(
    ("bits", "width", "zeros"), [(4, 96, True), (4, 36, False), (8, 48, True), (2, 64, False)]
)
def test_gather_from_bytes(bits, width, zeros):
    rng = np.random.default_rng(0)
    blocks = -(-width // 32)
    weights = {"data": pack(rng.integers(0, 1 << bits, (9, width)), bits), "s": random(9, blocks)}
    if zeros:
        weights["z"] = pack(rng.integers(0, 1 << bits, (9, blocks)), bits)
    inputs = "data,i,s,z" if zeros else "data,i,s"
    gather = node("GatherBlockQuantized", inputs, bits=bits, block_size=32, **MS)
    model = make_model(gather, {"i": np.array([[0]])}, weights, shapes={"i": ["a", "b"]})
    session = Session(model)
    assert_matches_cpu(session, model, {"i": np.array([[8, 0, -2], [3, 3, 1]])})
    assert session.run({"i": np.zeros((1, 0), np.int64)})[0].shape == (1, 0, width)
    outside = {"i": np.array([[9, 2, -10, 2**32 + 1]])}
    assert_matches_cpu(session, model, outside)
    assert not session.run(outside)[0][0, [0, 2, 3]].any()


@pytest.mark.parametrize(("kind", "lowest"), [(TensorProto.INT4, -8), (TensorProto.UINT4, 0)])
def test_gather_from_nibbles(kind, lowest):
    rng = np.random.default_rng(0)
    attributes = {"block_size": 16, "gather_axis": 2, "quantize_axis": 1}
    gather = node("GatherBlockQuantized", "data,i,s,z", **attributes, **MS)
    inputs = {"i": np.array([4, 0], np.int32)}
    model = make_model(gather, inputs, {"s": random(3, 2, 5)})
    for name, shape in {"data": (3, 19, 5), "z": (3, 2, 5)}.items():
        codes = rng.integers(lowest, lowest + 16, shape).ravel()
        model.graph.initializer.append(helper.make_tensor(name, kind, shape, codes))
    assert_matches_cpu(Session(model), model, inputs)


def test_a_tied_embedding_is_uploaded_once():
    product, weights, _ = quantized_product(512, 4096)
    nodes = [
        node("Reshape", "b,shape", "table"),
        node("GatherBlockQuantized", "table,i,s", "x", block_size=32, **MS),
        product,
    ]
    inputs = {"i": np.array([4000])}
    earlier = check(node("Neg", "i"), inputs)
    before = earlier.counters()["bytes_uploaded"]
    session = check(nodes, inputs, weights | {"shape": np.array([4096, -1])})
    size = weights["b"].nbytes + weights["s"].nbytes
    assert size <= session.counters()["bytes_uploaded"] - before < 1.1 * size


@pytest.mark.parametrize("names", ["x,b,scales", "x,b,scales,,,bias"])
def test_empty_weights_leave_a_projection_out(names):
    weights = {"b": np.zeros((0, 2, 16), np.uint8), "scales": random(0, 2), "bias": random(5)}
    inputs = {"x": random(3, 64)}
    model = make_model(node("MatMulNBits", names, K=64, N=5, block_size=32, **MS), inputs, weights)
    assert_matches_cpu(Session(model), model, inputs)


def test_weights_stay_quantised_for_every_count_of_rows():
    product, weights, _ = quantized_product(4096, 4096, dtype=np.float16)
    inputs = {"x": random(2, 4096, dtype=np.float16)}
    model = make_model(product, inputs, weights)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    session = Session(model, imitateBackend="NVIDIA")
    before = session.counters()["bytes_held"]
    session.run(inputs)
    # A copy in f16 would take 32 MiB. The codes take 8, and so may the staging for their upload.
    assert session.counters()["bytes_held"] - before < 20 << 20
