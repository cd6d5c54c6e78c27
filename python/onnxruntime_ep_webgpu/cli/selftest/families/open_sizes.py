"""Models whose sizes are open, so that one session picks other kernels as they change."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..case import Case
from ..verdict import HALF_IN_STEPS, HALF_OF_INTEGERS
from .data import F16, F32, FLOATS, normal
from .layers import attention, attention_inputs, convolution, layer_norm, quantized_product, softmax


def models() -> Iterator[Case]:
    for label, dtype in FLOATS.items():
        first, *others = ({"x": normal(dtype, rows, 96)} for rows in (37, 1, 3, 301))
        yield Case(
            f"dense-{label}",
            "n = LayerNormalization(x, gain, bias) p = MatMul(n, w) r = Relu(p) y = Add(r, x)",
            first,
            lambda x, gain, bias, w: np.maximum(layer_norm(x, gain, bias) @ w, 0) + x,
            HALF_IN_STEPS if dtype == F16 else None,
            {
                "gain": normal(dtype, 96),
                "bias": normal(dtype, 96, seed=1),
                "w": normal(dtype, 96, 96, scale=0.1),
            },
            other_sizes=others,
        )
    lengths = ((33, 33), (1, 34), (1, 1801), (70, 131))
    first, *others = (attention_inputs(F16, queries, keys, 64) for queries, keys in lengths)
    yield replace(attention("attention", first), other_sizes=others)

    first, *others = ({"x": normal(F16, rows, 256)} for rows in (1, 3, 45))
    quantized = quantized_product("quantized", first["x"], 4, level=4)
    yield replace(quantized, tolerance=HALF_OF_INTEGERS, other_sizes=others)

    shapes = ((1, 16, 9, 11), (3, 16, 1, 5), (2, 16, 31, 23))
    first, *others = ({"x": normal(F16, *shape)} for shape in shapes)
    yield replace(convolution("conv", first["x"], 24, 3), other_sizes=others)

    first, *others = ({"x": normal(F32, *s)} for s in ((5, 77), (301, 1), (3, 1025), (2, 9001)))
    yield Case("softmax", "y = Softmax(x)", first, softmax, other_sizes=others)
