"""Layers that several families test, each with its answer in NumPy."""

from dataclasses import replace
from functools import partial

import numpy as np

from ..case import Case
from ..verdict import HALF_IN_STEPS, Array
from .data import F16, DType, any_bits, between, normal


def softmax(x: Array, axis: int = -1) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


def rms_norm(x: Array, gain: Array) -> Array:
    return np.asarray(x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 1e-5) * gain)


def layer_norm(x: Array, gain: Array, bias: Array) -> Array:
    return np.asarray(rms_norm(x - x.mean(-1, keepdims=True), gain) + bias)


def _convolve(x: Array, w: Array, stride: int) -> Array:
    _, channels, height, width = w.shape
    padded = np.pad(x, [(0, 0), (0, 0), (height // 2,) * 2, (width // 2,) * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (height, width), (2, 3))
    groups = x.shape[1] // channels
    parts = zip(
        np.split(windows[:, :, ::stride, ::stride], groups, 1), np.split(w, groups), strict=True
    )
    return np.concatenate([np.einsum("nchwij,fcij->nfhw", *p, optimize=True) for p in parts], 1)


def convolution(
    name: str, x: Array, filters: int, size: int, stride: int = 1, groups: int = 1
) -> Case:
    return Case(
        name,
        f"y = Conv<group={groups}, strides={[stride] * 2}, pads={[size // 2] * 4}>(x, w)",
        {"x": x},
        partial(_convolve, stride=stride),
        weights={"w": normal(x.dtype, filters, x.shape[1] // groups, size, size)},
    )


def attention_inputs(dtype: DType, queries: int, keys: int, depth: int) -> dict[str, Array]:
    """Four heads share their keys and values."""
    return {
        "q": normal(dtype, 2, 4, queries, depth, scale=depth**-0.5),
        "k": normal(dtype, 2, 1, depth, keys),
        "v": normal(dtype, 2, 1, keys, depth),
    }


def attention(name: str, inputs: dict[str, Array], mask: Array | None = None) -> Case:
    plain = Case(
        name,
        "s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v)",
        inputs,
        lambda q, k, v, mask=0: softmax(q @ k + mask) @ v,
        HALF_IN_STEPS if inputs["q"].dtype == F16 else None,
    )
    if mask is None:
        return plain
    nodes = "s = MatMul(q, k) m = Add(s, mask) p = Softmax(m) y = MatMul(p, v)"
    return replace(plain, nodes=nodes, inputs=inputs | {"mask": mask})


def causal_attention(name: str, dtype: DType, length: int, depth: int) -> Case:
    def answer(*inputs: Array) -> Array:
        q, k, v = (x.reshape(length, 3, depth).swapaxes(0, 1) for x in inputs)
        scores = np.where(np.tri(length), q @ k.swapaxes(1, 2) / np.sqrt(depth), -np.inf)
        return np.asarray((softmax(scores) @ v).swapaxes(0, 1).reshape(1, length, -1))

    return Case(
        name,
        "y = com.microsoft.MultiHeadAttention<num_heads=3, unidirectional=1>(q, k, v)",
        {port: normal(dtype, 1, length, 3 * depth, seed=seed) for seed, port in enumerate("qkv")},
        answer,
        HALF_IN_STEPS if dtype == F16 else None,
    )


def quantized_product(name: str, x: Array, bits: int, block: int = 32, level: int = 0) -> Case:
    depth, columns = x.shape[-1], 43
    blocks = -(-depth // block)

    def answer(x: Array, codes: Array, scales: Array) -> Array:
        unpacked = (codes[..., None] >> np.arange(0, 8, bits)) % 2**bits - 2 ** (bits - 1)
        matrix = unpacked.reshape(columns, blocks, block) * scales[..., None]
        return np.asarray(x @ matrix.reshape(columns, -1)[:, :depth].T)

    sizes = f"K={depth}, N={columns}, bits={bits}, block_size={block}, accuracy_level={level}"
    return Case(
        name,
        f"y = com.microsoft.MatMulNBits<{sizes}>(x, codes, scales)",
        {"x": x},
        answer,
        weights={
            "codes": any_bits("uint8", columns, blocks, block * bits // 8),
            # With three bits in a scale, f16 holds every weight exactly.
            "scales": (between("int32", 1, 8, columns, blocks) / 64).astype(x.dtype),
        },
    )
