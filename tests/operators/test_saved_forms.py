"""Models as ONNX Runtime saves them after optimising for the WebGPU provider that it ships.

The CPU provider cannot run these, so it runs the plain model that each one stands for.
"""

import numpy as np
import pytest
from onnx import helper

from harness import Session, assert_matches_cpu, make_model, node, random

MS = {"domain": "com.microsoft"}
NHWC = "com.ms.internal.nhwc"
WEIGHTS = {
    "w": random(8, 8, 3, 2) / 6,
    "b": random(8),
    "g": abs(random(8)) + 0.5,
    "grid": random(2, 4, 3, 2) / 2,
    "low": np.float32(-0.3),
    "high": np.float32(0.5),
    "scales": np.float32([1, 1, 2, 1.5]),
    "last_scales": np.float32([1, 2, 1.5, 1]),
}
IMAGE = {"x": random(2, 8, 6, 4)}
POOL = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}


def check_saved(saved, plain, inputs, weights, outputs="y", **options):
    model = make_model(saved, inputs, weights, outputs)
    model.opset_import.append(helper.make_opsetid(NHWC, 21))
    session = Session(model, **options)
    assert_matches_cpu(session, make_model(plain, inputs, weights, outputs), inputs)
    return session


def channels_last(op, others, rank=4, **attributes):
    return [
        node("Transpose", "x", "in", perm=[0, *range(2, rank), 1]),
        node(op, f"in{others}", "out", domain=NHWC, **attributes),
        node("Transpose", "out", perm=[0, rank - 1, *range(1, rank - 1)]),
    ]


@pytest.mark.parametrize(
    ("op", "others", "attributes"),
    [
        ("AveragePool", "", POOL),
        ("BatchNormalization", ",g,b,b,g", {}),
        ("Conv", ",w,b", {"pads": [1, 0, 2, 1], "strides": [1, 2]}),
        ("ConvTranspose", ",w,b", {"strides": [2, 1]}),
        ("DepthToSpace", "", {"blocksize": 2, "mode": "CRD"}),
        ("GlobalAveragePool", "", {}),
        ("GlobalLpPool", "", {}),
        ("GlobalMaxPool", "", {}),
        ("GridSample", ",grid", {}),
        ("InstanceNormalization", ",g,b", {}),
        ("LRN", "", {"size": 3}),
        ("LpPool", "", POOL),
        ("MaxPool", "", POOL),
        ("SpaceToDepth", "", {"blocksize": 2}),
    ],
)
def test_channels_last(op, others, attributes):
    plain = node(op, f"x{others}", **attributes)
    check_saved(channels_last(op, others, **attributes), plain, IMAGE, WEIGHTS)


def test_resize_is_saved_with_its_scales_in_the_new_order():
    saved = channels_last("Resize", ",,last_scales", mode="linear")
    check_saved(saved, node("Resize", "x,,scales", mode="linear"), IMAGE, WEIGHTS)


@pytest.mark.parametrize("image", [(9,), (4, 3, 5)])
def test_convolutions_of_other_ranks(image):
    weights = {"w": random(3, 4, *[2] * len(image))}
    saved = channels_last("Conv", ",w", rank=len(image) + 2)
    check_saved(saved, node("Conv", "x,w"), {"x": random(2, 4, *image)}, weights)


def test_quantized_convolution():
    weights = {"s": np.float32(0.125), "z": np.uint8(3), "w": np.full((2, 8, 1, 2), 4, np.uint8)}
    inputs = {"x": (abs(IMAGE["x"]) * 30).astype(np.uint8)}
    others = ",s,z,w,s,z,s,z"
    check_saved(
        channels_last("QLinearConv", others), node("QLinearConv", f"x{others}"), inputs, weights
    )


@pytest.mark.parametrize(
    ("parameters", "plain"),
    [
        *(
            ([], node(op, "c"))
            for op in ["Erf", "HardSwish", "Relu", "Sigmoid", "Softplus", "Tanh"]
        ),
        ([-0.3, 0.5], node("Clip", "c,low,high")),
        ([0.4], node("Elu", "c", alpha=0.4)),
        ([], node("FastGelu", "c", **MS)),
        ([0.0], node("Gelu", "c")),
        ([1.0], node("Gelu", "c", approximate="tanh")),
        ([0.3, 0.2], node("HardSigmoid", "c", alpha=0.3, beta=0.2)),
        ([0.3], node("LeakyRelu", "c", alpha=0.3)),
        ([1.3], node("QuickGelu", "c", alpha=1.3, **MS)),
        ([0.2], node("ThresholdedRelu", "c", alpha=0.2)),
    ],
    ids=lambda value: getattr(value, "op_type", ""),
)
def test_fused_activations(parameters, plain):
    fused = {"activation": plain.op_type} | (
        {"activation_params": parameters} if parameters else {}
    )
    saved = channels_last("Conv", ",w,b", **fused)
    check_saved(saved, [node("Conv", "x,w,b", "c"), plain], IMAGE, WEIGHTS)


def test_a_fused_activation_without_channels_last():
    saved = node("FusedConv", "x,w,b", activation="Gelu", activation_params=[0.0], **MS)
    check_saved(saved, [node("Conv", "x,w,b", "c"), node("Gelu", "c")], IMAGE, WEIGHTS)


@pytest.mark.parametrize("options", [{}, {"fallback": True, "forceCpuNodeNames": "between"}])
def test_saved_copies_to_the_host_and_back(options):
    saved = [
        node("Neg", "x", "a"),
        node("MemcpyToHost", "a", "host"),
        node("Softsign", "host", "result", name="between"),
        node("MemcpyFromHost", "result", "back"),
        node("Add", "back,a"),
    ]
    plain = [node("Neg", "x", "a"), node("Softsign", "a", "back"), node("Add", "back,a")]
    check_saved(saved, plain, IMAGE, {}, **options)


def quantized_layers(widths):
    """Weights, the fused node's inputs for them, and plain products of "n"."""
    weights, products = {}, []
    for seed, (name, width) in enumerate(widths.items()):
        weights[f"{name}_w"] = np.random.default_rng(seed).integers(
            0, 256, (width, 2, 16), np.uint8
        )
        weights[f"{name}_s"] = random(width, 2, seed=seed) / 40
        weights[f"{name}_b"] = random(width, seed=seed)
        inputs = f"n,{name}_w,{name}_s,,,{name}_b"
        products.append(node("MatMulNBits", inputs, name, K=64, N=width, block_size=32, **MS))
    return weights | {"gain": random(64)}, ",".join(weights), products


NORMS = {
    "x,,": node("Identity", "x", "n"),
    "x,,gain": node("SimplifiedLayerNormalization", "x,gain", "n", epsilon=0.1),
    "x,skip,gain": node(
        "SkipSimplifiedLayerNormalization", "x,skip,gain", "n,,,sum", epsilon=0.1, **MS
    ),
}
FORMAT = {"K": 64, "bits": 4, "block_size": 32, "epsilon": 0.1, **MS}


@pytest.mark.parametrize(("start", "tokens"), [("x,,", 1), ("x,,gain", 5), ("x,skip,gain", 1)])
def test_fused_feed_forward(start, tokens):
    weights, names, products = quantized_layers({"gate": 24, "up": 24})
    inputs = {"x": random(1, tokens, 64), "skip": random(1, tokens, 64, seed=1)}
    outputs = "y,sum" if "skip" in start else "y"
    saved = node("MatMulNBitsMlp", f"{start},{names}", outputs, N=24, activation="silu", **FORMAT)
    gating = [node("QuickGelu", "gate", "h", alpha=1.0, **MS), node("Mul", "h,up")]
    check_saved(saved, [NORMS[start], *products, *gating], inputs, weights, outputs)


@pytest.mark.parametrize(("start", "tokens"), [("x,,gain", 1), ("x,skip,gain", 5)])
def test_fused_query_key_and_value(start, tokens):
    weights, names, products = quantized_layers({"q": 32, "k": 8, "v": 8})
    inputs = {"x": random(1, tokens, 64), "skip": random(1, tokens, 64, seed=1)}
    outputs = "q,k,v,sum" if "skip" in start else "q,k,v"
    saved = node("MatMulNBitsQkv", f"{start},{names}", outputs, Nq=32, Nkv=8, **FORMAT)
    check_saved(saved, [NORMS[start], *products], inputs, weights, outputs)
