"""Products, convolutions and attention, with every tile that the device is offered."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..case import Case
from .data import F16, F32, DType, any_bits, normal
from .layers import attention, attention_inputs, causal_attention, convolution, quantized_product


def _products(dtype: DType) -> Iterator[Case]:
    yield Case(
        "gemm",
        "p = Gemm(a, b, c) y = Relu(p)",
        {"a": normal(dtype, 141, 520)},
        lambda a, b, c: np.maximum(a @ b + c, 0),
        weights={"b": normal(dtype, 520, 136), "c": normal(dtype, 136)},
        choices=("product.tile", "product.splits"),
    )
    # Odd sizes rule out vector loads. Without splits, the tile's own code stores the result.
    yield Case(
        "odd-product",
        "y = MatMul(a, b)",
        {"a": normal(dtype, 2, 131, 277), "b": normal(dtype, 2, 277, 133)},
        np.matmul,
        choices=("product.tile",),
        options={"forceChoices": "product.splits=1"},
    )
    for left, right in ((0, 1), (1, 0), (1, 1)):
        yield Case(
            f"transposed-{left}{right}",
            f"y = Gemm<transA={left}, transB={right}>(a, b)",
            {"a": normal(dtype, 72, 72), "b": normal(dtype, 72, 72, seed=1)},
            lambda a, b, left=left, right=right: (a.T if left else a) @ (b.T if right else b),
        )
    yield convolution("conv-3x3", normal(dtype, 2, 24, 13, 17), 40, 3)
    yield convolution("conv-1x1", normal(dtype, 1, 67, 15, 11), 35, 1)
    yield convolution("conv-image", normal(dtype, 1, 3, 37, 41), 32, 7, stride=2)
    yield convolution("conv-groups", normal(dtype, 1, 48, 11, 13), 51, 3, groups=3)
    for depth in (40, 64, 128):
        case = attention(f"attention-{depth}", attention_inputs(dtype, 71, 139, depth))
        yield replace(case, choices=("attention.blocks",) if depth == 64 else ())
    yield causal_attention("attention-causal", dtype, 149, 64)
    for bits in (4, 8):
        yield quantized_product(f"quantized-{bits}bit", normal(dtype, 67, 288), bits)


def on_matrix_units() -> Iterator[Case]:
    yield from _products(F16)
    yield Case(
        "f32-operands",
        "y = MatMul(a, b)",
        {"a": normal(F16, 77, 200).astype(F32), "b": normal(F16, 200, 93).astype(F32)},
        np.matmul,
        options={"enableF16Products": "1"},
    )
    for dtype in ("uint8", "int8"):
        yield Case(
            f"{dtype}-product",
            "y = MatMulInteger(a, b)",
            {"a": any_bits(dtype, 37, 1301)},
            lambda a, b: a.astype(np.int64) @ b,
            weights={"b": any_bits(dtype, 1301, 45)},
            choices=("product=",),
        )


def in_plain_tiles() -> Iterator[Case]:
    yield from _products(F32)
    depthwise = convolution("conv-depthwise", normal(F32, 2, 8, 9, 23), 8, 5, groups=8)
    yield replace(depthwise, choices=("convolution",))
