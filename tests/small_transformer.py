"""A transformer block with one of each family of kernels that platforms get wrong."""

import numpy as np

from harness import make_model, node, random

TOKENS, WIDTH, HEADS, CLASSES = 16, 64, 2, 24
CHANNELS, BLOCK = 4, 32


def _int4_product(source, result, depth, columns, dtype):
    codes = np.random.default_rng(len(result)).integers(0, 256, (columns, depth // BLOCK, 16))
    scales = np.abs(random(columns, depth // BLOCK, seed=len(result))) / (4 * depth**0.5)
    weights = {f"{result}_b": codes.astype(np.uint8), f"{result}_s": scales.astype(dtype)}
    sizes = {"K": depth, "N": columns, "bits": 4, "block_size": BLOCK}
    inputs = ",".join([source, *weights])
    return node("MatMulNBits", inputs, result, domain="com.microsoft", **sizes), weights


def example_input(dtype=np.float32):
    return {"x": random(1, CHANNELS * TOKENS, dtype=dtype)}


def small_transformer(dtype=np.float32):
    """x is one row, so that the C++ and C# examples can run it. y has the last token's scores."""
    weights = {
        "signal_shape": [1, CHANNELS, TOKENS],
        "filters": random(WIDTH, CHANNELS, 3, dtype=dtype) / 3,
        "gain": 1 + random(WIDTH, dtype=dtype) / 8,
        "bias": random(WIDTH, dtype=dtype, seed=1) / 8,
        "mix": random(WIDTH, WIDTH, dtype=dtype) / 8,
        "last": TOKENS - 1,
    }

    def int4(*arguments):
        product, its_weights = _int4_product(*arguments, dtype)
        weights.update(its_weights)
        return product

    heads = {"q_num_heads": HEADS, "kv_num_heads": HEADS}
    nodes = [
        node("Reshape", "x,signal_shape", "signal"),
        node("Conv", "signal,filters", "features", pads=[1, 1]),
        node("Transpose", "features", "tokens", perm=[0, 2, 1]),
        node("LayerNormalization", "tokens,gain,bias", "normed"),
        int4("normed", "qkv", WIDTH, 3 * WIDTH),
        node("Split", "qkv", "q,k,v", axis=2, num_outputs=3),
        node("Attention", "q,k,v", "attended", is_causal=1, **heads),
        node("MatMul", "attended,mix", "mixed"),
        node("Gelu", "mixed", "activated"),
        node("Add", "tokens,activated", "hidden"),
        node("RMSNormalization", "hidden,gain", "final"),
        node("Gather", "final,last", "token", axis=1),
        int4("token", "logits", WIDTH, CLASSES),
        node("Softmax", "logits", "y"),
    ]
    weights = {name: np.asarray(value) for name, value in weights.items()}
    return make_model(nodes, example_input(dtype), weights, opset=23)
