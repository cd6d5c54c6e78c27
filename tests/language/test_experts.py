"""MoE, QMoE and their routers, against the CPU provider where it has the form, else float64."""

import re

import ml_dtypes
import numpy as np
import pytest

from harness import (
    DEVICE_OPTIONS,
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
PORTS = {
    "MoE": "x,logits,w1,b1,w2,b2,w3,b3",
    "QMoE": "x,logits,w1,s1,b1,w2,s2,b2,w3,s3,b3,z1,z2,z3,shares,g1,g2",
}
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
EXPERTS, WIDTH, INNER = 5, 64, 96
LAYERS = {"1": (2 * INNER, WIDTH), "2": (WIDTH, INNER)}
slow = pytest.mark.slow


def random_bytes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def mixture(op, inputs, weights, shapes=None, **attributes):
    ports = ",".join(port if port in inputs | weights else "" for port in PORTS[op].split(","))
    experts = node(op, ports.rstrip(","), **attributes, **MS)
    return make_model(experts, inputs, weights, shapes=shapes)


def tokens(count, dtype=np.float32, width=WIDTH):
    return {"x": random(count, width, dtype=dtype), "logits": random(count, EXPERTS, dtype=dtype)}


def softmax(x):
    powers = np.exp(x.astype(np.float64) - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def best_shares(logits, count, normalize=True):
    kept = logits >= np.sort(logits)[:, -count, None]
    return softmax(np.where(kept, logits, -np.inf)) if normalize else softmax(logits) * kept


def silu(x):
    return x / (1 + np.exp(-x))


def gelu(x):
    return x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2


def swiglu(h):
    return silu(h[..., ::2]) * h[..., 1::2]


def mix(x, shares, matrices, activate=swiglu):
    """Each matrix is [experts, columns, depth]."""
    x = x.astype(np.float64)
    hidden = activate(x @ matrices["1"].mT)
    if "3" in matrices:
        hidden *= x @ matrices["3"].mT
    return np.einsum("te,etw->tw", shares, hidden @ matrices["2"].mT)


def integer_layers(layers, bits, block, dtype=np.float32):
    """Gives the weights and the matrices that they stand for. `bits` is for each layer."""
    weights, matrices = {}, {}
    for (name, (columns, depth)), width in zip(layers.items(), bits, strict=True):
        packed = np.roll(random_bytes(EXPERTS, columns, depth * width // 8), int(name))
        digits = np.unpackbits(packed, -1, bitorder="little").reshape(EXPERTS, columns, depth, -1)
        scales = (
            abs(random(EXPERTS, columns, depth // (block or depth), dtype=dtype)) / 2**width / 2
        )
        weights |= {f"w{name}": packed, f"s{name}": scales if block else scales[..., 0]}
        codes = digits @ 2.0 ** np.arange(width) - 2 ** (width - 1)
        matrices[name] = codes * scales.repeat(block or depth, -1)
    return weights, matrices


@pytest.mark.parametrize(
    ("attributes", "count"),
    [
        ({"activation_type": "relu"}, 1),
        ({"activation_type": "gelu", "k": 2, "normalize_routing_weights": 1}, 3),
        (SWIGLU | {"k": 3, "swiglu_limit": 1.0, "activation_beta": 1.0}, 40),
    ],
)
def test_float_experts(attributes, count):
    columns = INNER * (2 if "swiglu_fusion" in attributes else 1)
    weights = {"w1": random(EXPERTS, columns, WIDTH) / 8, "b1": random(EXPERTS, columns)}
    weights |= {"w2": random(EXPERTS, WIDTH, INNER) / 8, "b2": random(EXPERTS, WIDTH)}
    model = mixture("MoE", tokens(count), weights, **attributes)
    assert_matches_cpu(Session(model), model, tokens(count))


@pytest.mark.parametrize(
    ("bits", "block", "zeros", "routed", "normalize"),
    [
        (4, 0, False, False, 1),
        (4, 16, True, False, 0),
        (8, 0, True, True, 1),
        (2, 16, False, True, 0),
    ],
)
def test_integer_experts(bits, block, zeros, routed, normalize):
    layers = {"1": (256, WIDTH), "2": (WIDTH, 128)}
    weights, _ = integer_layers(layers, [bits] * 2, block)
    for name, (columns, _) in layers.items():
        weights[f"b{name}"] = random(EXPERTS, columns, seed=1)
        if zeros:
            *outer, last = weights[f"s{name}"].shape
            weights[f"z{name}"] = random_bytes(*outer, last * bits // 8)
    inputs = tokens(3) | {"x": random(1, 3, WIDTH)}
    inputs |= {"shares": random(3, EXPERTS, seed=1) + 0.5} if routed else {}
    attributes = SWIGLU | {"swiglu_limit": 3.0, "activation_alpha": 1.7, "activation_beta": 1.0}
    attributes |= {"expert_weight_bits": bits, "normalize_routing_weights": normalize, "k": 2}
    attributes |= {"block_size": block} if block else {}
    model = mixture("QMoE", inputs, weights, **attributes)
    assert_matches_cpu(Session(model), model, inputs)


@pytest.mark.parametrize("count", [2, pytest.param(20, marks=slow)])
def test_three_bits(count):
    weights, matrices = integer_layers(LAYERS, [3, 3], 32, np.float16)
    zeros = np.packbits(np.tile([0, 0, 1], (EXPERTS, WIDTH, 3)), -1, bitorder="little")
    inputs = tokens(count, np.float16)
    attributes = {"expert_weight_bits": 3, "block_size": 32, "weights_prepacked": 0, "k": 2}
    model = mixture("QMoE", inputs, weights | {"z2": zeros}, **attributes, **SWIGLU)
    (result,) = Session(model).run(inputs)
    assert_close(result, mix(inputs["x"], best_shares(inputs["logits"], 2, False), matrices))
    without_zeros = mixture("QMoE", inputs, weights, **attributes, **SWIGLU)
    assert_close(result, cpu_session(without_zeros).run(None, inputs)[0])


@pytest.mark.parametrize(
    ("attributes", "activate"),
    [
        ({"activation_type": "relu"}, lambda h: np.maximum(h, 0)),
        ({"activation_type": "silu"}, silu),
    ],
)
def test_a_third_layer(attributes, activate):
    weights, matrices = integer_layers(dict.fromkeys("123", (6, 6)), [8] * 3, 0)
    inputs = tokens(4, width=6)
    model = mixture("QMoE", inputs, weights, expert_weight_bits=8, **attributes)
    expected = mix(inputs["x"], best_shares(inputs["logits"], 1), matrices, activate)
    assert_close(Session(model).run(inputs)[0], expected)


@pytest.mark.parametrize(
    ("attributes", "activate"),
    [
        (
            {"activation_type": "geglu", "swiglu_fusion": 1},
            lambda h: gelu(h[..., ::2]) * h[..., 1::2],
        ),
        ({"activation_type": "geglu", "swiglu_fusion": 2}, lambda h: gelu(h[..., :8]) * h[..., 8:]),
        ({"activation_type": "relu2"}, lambda h: np.maximum(h, 0) ** 2),
        (
            SWIGLU | {"swiglu_fusion": 2, "swiglu_limit": 0.1, "swiglu_limit_after_activation": 1},
            lambda h: np.minimum(silu(h), 0.1)[..., :8] * h[..., 8:].clip(-0.1, 0.1),
        ),
    ],
)
def test_activations_that_only_cuda_has(attributes, activate):
    layers = {"1": (16, 6), "2": (6, 8 if "swiglu_fusion" in attributes else 16)}
    weights, matrices = integer_layers(layers, [8, 4], 0)
    inputs = tokens(4, width=6)
    model = mixture("QMoE", inputs, weights, fc1_expert_weight_bits=8, **attributes)
    expected = mix(inputs["x"], best_shares(inputs["logits"], 1), matrices, activate)
    assert_close(Session(model).run(inputs)[0], expected)


def test_the_sparse_mixer():
    """A choice shares its softmax only with free experts whose logits lie within 2% of its own."""
    weights, matrices = integer_layers(LAYERS, [4, 4], 0)
    logits = np.float32([[9, 1, 5, 0, -3], [5, 4.95, 4.88, 0, 1], [-4, -2, -2.03, -9, -2.5]])
    shares = np.zeros(logits.shape)
    shares[0, [0, 2]] = 1
    shares[1, :2] = softmax(logits[1, :2])[0], softmax(logits[1, 1:3])[0]
    shares[2, 1:3] = softmax(logits[2, 1:3])[0], 1
    inputs = tokens(3) | {"logits": logits}
    model = mixture("QMoE", inputs, weights, use_sparse_mixer=1, k=2, **SWIGLU)
    assert_close(Session(model).run(inputs)[0], mix(inputs["x"], shares, matrices))


def fp8_layer(columns, depth, block):
    codes = (random(EXPERTS, columns, depth) * 60).astype(ml_dtypes.float8_e4m3fn)
    if not block:
        scales = random(EXPERTS, seed=depth) / 500
        return {"w": codes, "g": scales}, codes.astype(np.float64) * scales[:, None, None]
    scales = random(EXPERTS, -(-columns // block), -(-depth // block)) / 500
    each = scales.repeat(block, 1).repeat(block, 2)[:, :columns, :depth]
    return {"w": codes, "s": scales}, codes.astype(np.float64) * each


def fp4_layer(columns, depth, block, along_depth):
    codes = random_bytes(EXPERTS, columns, depth) % 16
    ordered = codes if along_depth else codes.mT
    packed = (ordered[..., ::2] | ordered[..., 1::2] << 4).reshape(EXPERTS, depth, -1)
    kind = ml_dtypes.float8_e4m3fn if block == 16 else ml_dtypes.float8_e8m0fnu
    scales = (abs(random(EXPERTS, columns, depth // block)) + 0.1).astype(kind)
    overall = random(EXPERTS, seed=depth) / 20
    numbers = codes.view(ml_dtypes.float4_e2m1fn).astype(np.float64) * overall[:, None, None]
    return {"w": packed, "s": scales, "g": overall}, numbers * np.float64(scales).repeat(block, -1)


@pytest.mark.parametrize("count", [2, pytest.param(20, marks=slow)])
@pytest.mark.parametrize(
    ("kind", "block", "prepacked"),
    [("fp8", 0, -1), ("fp8", 64, -1), ("fp4", 32, -1), ("nvfp4", 16, 0), ("nvfp4", 16, 1)],
)
def test_small_floats(kind, block, prepacked, count):
    weights, matrices = {}, {}
    for name, shape in LAYERS.items():
        parts, matrices[name] = (
            fp8_layer(*shape, block) if kind == "fp8" else fp4_layer(*shape, block, prepacked == 1)
        )
        weights |= {port + name: part for port, part in parts.items()}
    inputs = tokens(count, np.float16)
    attributes = {"quant_type": kind, "weights_prepacked": prepacked, "k": 2}
    attributes |= {"expert_weight_bits": int(kind[-1])} | ({"block_size": block} if block else {})
    model = mixture("QMoE", inputs, weights, **attributes, **SWIGLU)
    expected = mix(inputs["x"], best_shares(inputs["logits"], 2, normalize=False), matrices)
    assert_close(Session(model).run(inputs)[0], expected)


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ("full", np.float16),
        pytest.param("minimal", np.float16, marks=slow),
        pytest.param("D3D12", np.float32, marks=slow),
        pytest.param("Metal", np.float16, marks=slow),
    ],
)
def test_a_prompt_is_grouped_by_expert(device, dtype):
    weights, matrices = integer_layers(LAYERS, [4, 4], 32, dtype)
    shapes = {"x": ["tokens", WIDTH], "logits": ["tokens", EXPERTS]}
    model = mixture("QMoE", tokens(1, dtype), weights, shapes, k=2, block_size=32, **SWIGLU)
    session = Session(model, profile="1", **DEVICE_OPTIONS[device])
    # One expert then has every token, and another has none.
    for count, bias in [(150, 0), (3, 0), (16, 0), (129, [0, 20, 0, -20, 0])]:
        inputs = tokens(count, dtype)
        inputs["logits"] += bias
        (result,) = session.run(inputs)
        assert_close(result, mix(inputs["x"], best_shares(inputs["logits"], 2), matrices))
        kernels = [dispatch["kernel"] for dispatch in session.report()["profile"]]
        assert sum(kernel.startswith("grouped") for kernel in kernels) == 2 * (count > 3)
        assert session.run(inputs)[0].tobytes() == result.tobytes()
    assert session.counters()["plans_built"] <= 2


@slow
def test_weights_larger_than_a_binding():
    weights, matrices = integer_layers({"1": (2048, 256), "2": (256, 1024)}, [8, 8], 32, np.float16)
    for count in (1, 20):
        inputs = tokens(count, np.float16, width=256)
        model = mixture("QMoE", inputs, weights, k=2, expert_weight_bits=8, **SWIGLU)
        (result,) = Session(model, maxStorageBufferBindingSize=str(2**20)).run(inputs)
        assert_close(result, mix(inputs["x"], best_shares(inputs["logits"], 2), matrices))


def test_grouped_tiles_read_whole_words_of_weights(tmp_path):
    """The table of groups once decided the direction, and each weight then had its own read."""
    weights, _ = integer_layers(LAYERS, [4, 4], 32, np.float16)
    model = mixture("QMoE", tokens(99, np.float16), weights, k=2, **SWIGLU)
    Session(model, dumpDirectory=str(tmp_path))
    shaders = "".join(path.read_text() for path in tmp_path.glob("plan0/*.wgsl"))
    loaders = re.findall(r"^fn fetch_operand_b.*?^}", shaders, re.M | re.S)
    assert [len(re.findall(r"\bb\d+\[", loader)) for loader in loaders] == [3, 3]


@pytest.mark.parametrize(("op", "count", "dispatches"), [("MoE", 1, 6), ("QMoE", 40, 8)])
def test_ties_go_to_the_later_expert(op, count, dispatches):
    weights, matrices = integer_layers(LAYERS, [4, 4], 0)
    if op == "MoE":
        weights = {f"w{name}": matrix.astype(np.float32) for name, matrix in matrices.items()}
    inputs = tokens(count)
    inputs["logits"] = np.float32(inputs["logits"] > 0)
    inputs["logits"][0] = 0
    model = mixture(op, inputs, weights, k=2, **SWIGLU)
    session = Session(model)
    assert_matches_cpu(session, model, inputs)
    assert session.cost_of(inputs)["dispatches"] <= dispatches


def test_a_token_of_nans_spoils_no_other():
    weights, matrices = integer_layers({"1": (10, 7), "2": (7, 5)}, [8, 8], 0, np.float16)
    inputs = tokens(20, np.float16, width=7)
    expected = mix(inputs["x"], best_shares(inputs["logits"], 2), matrices)
    inputs["x"][-1] = inputs["logits"][-1] = expected[-1] = np.nan
    model = mixture("QMoE", inputs, weights, k=2, expert_weight_bits=8, **SWIGLU)
    assert_close(Session(model).run(inputs)[0], expected)


@pytest.mark.parametrize(
    ("change", "attributes", "message"),
    [
        ({}, {"k": 6}, "cannot choose 6 of 5 experts"),
        ({}, {"k": 3, "use_sparse_mixer": 1}, "chooses 2 experts"),
        ({}, {"quant_type": "nvfp4"}, "an expert's weights"),
        ({"s2": random(EXPERTS, 3)}, {}, "do not suit the weights"),
        ({"w2": random_bytes(EXPERTS, WIDTH, 5)}, {}, "an expert's weights"),
    ],
)
def test_a_malformed_mixture_is_named(change, attributes, message):
    weights, _ = integer_layers(LAYERS, [4, 4], 0)
    with pytest.raises(Exception, match=f"QMoE.*{message}"):
        Session(mixture("QMoE", tokens(2), weights | change, **attributes, **SWIGLU)).run(tokens(2))


@pytest.mark.parametrize(("groups", "kept"), [(1, 1), (4, 2)])
def test_the_router_of_groups(groups, kept):
    router = node("MoEGroupRouter", "logits,bias", n_group=groups, topk_group=kept, top_k=3, **MS)
    check(router, {"logits": random(2, 5, 16)}, {"bias": random(16) / 4}, tolerance=1e-6)


def test_the_router_with_a_projection():
    inputs, weights = {"x": random(3, 256)}, {"bias": random(16), "w": random(16, 256) / 16}
    attributes = {"n_group": 1, "topk_group": 1, "top_k": 2}
    router = node("MoEGroupRouter", "x,bias,w", ",scores,shares", **attributes, **MS)
    check(router, inputs, weights, "scores,shares")
