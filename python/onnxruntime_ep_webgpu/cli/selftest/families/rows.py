"""Kernels whose threads combine their results, through subgroups where there are any."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ..case import Case
from ..verdict import EXACT, HALF_OF_INTEGERS
from .data import F16, F32, FLOATS, between, normal
from .layers import attention, attention_inputs, layer_norm, quantized_product, rms_norm, softmax


def _rows() -> Iterator[Case]:
    yield Case("softmax", "y = Softmax(x)", {"x": normal(F32, 7, 301)}, softmax, choices=("rows",))
    yield Case("softmax-long", "y = Softmax(x)", {"x": normal(F32, 3, 9001)}, softmax)
    yield Case(
        "softmax-across",
        "y = Softmax<axis=0>(x)",
        {"x": normal(F32, 67, 35)},
        partial(softmax, axis=0),
    )
    for label, dtype in FLOATS.items():
        for length in (5, 768, 4099):
            x = {"x": normal(dtype, 11, length) + 1}
            gain = {"gain": normal(dtype, length)}
            yield Case(
                f"layer-norm-{label}-{length}",
                "y = LayerNormalization(x, gain, bias)",
                x,
                layer_norm,
                weights=gain | {"bias": normal(dtype, length, seed=1)},
            )
        nodes = "y = SimplifiedLayerNormalization(x, gain)"
        yield Case(f"rms-norm-{label}", nodes, x, rms_norm, weights=gain)
        yield Case(f"log-softmax-{label}", "y = LogSoftmax(x)", x, lambda x: np.log(softmax(x)))


def _reductions() -> Iterator[Case]:
    for direction, axis, shape in (("along", 1, (5, 1031)), ("across", 0, (1031, 12))):
        for op, answer, x in (
            ("Sum", np.sum, normal(F32, *shape) + 1),
            ("Mean", np.mean, normal(F16, *shape) + 1),
            ("Max", np.max, normal(F32, *shape) - 9),  # A lane that starts from 0 would win.
            ("Min", np.min, between("int32", 1, 2**31, *shape)),
        ):
            yield Case(
                f"{op.lower()}-{direction}",
                f"y = Reduce{op}<keepdims=0>(x, axes)",
                {"x": x},
                lambda x, axes, answer=answer: answer(x, axes[0]),
                EXACT if op == "Max" else None,
                {"axes": np.array([axis], np.int64)},
                choices=(f"reduction.lanes_{direction}",) if op == "Sum" else (),
            )
        yield Case(
            f"argmax-{direction}",
            f"y = ArgMax<axis={axis}, keepdims=0>(x)",
            {"x": between(F32, 0, 200, *shape)},
            partial(np.argmax, axis=axis),
        )
    x = between(F32, -99, 100, 100_003)
    yield Case("sum-long", "y = ReduceSum<keepdims=0>(x)", {"x": x}, np.sum, EXACT)


def in_subgroups() -> Iterator[Case]:
    yield from _rows()
    yield from _reductions()
    for label, dtype in FLOATS.items():
        for depth in (64, 128):
            case = attention(f"one-query-{label}-{depth}", attention_inputs(dtype, 1, 601, depth))
            yield replace(case, choices=("decode",) if depth == 64 else ())
        inputs = {"a": normal(dtype, 1, 1027), "b": normal(dtype, 1027, 132)}
        yield Case(f"one-row-{label}", "y = MatMul(a, b)", inputs, np.matmul)
        for bits, rows in ((2, 1), (4, 1), (4, 3), (8, 2)):
            name = f"quantized-{label}-{bits}bit-{rows}"
            case = quantized_product(name, normal(dtype, rows, 2208), bits)
            yield replace(case, choices=("matvec",) if (bits, rows) == (4, 1) else ())


def in_packed_dots() -> Iterator[Case]:
    for bits in (4, 8):
        for rows, block in ((1, 32), (1, 128), (3, 32), (4, 64)):
            name = f"{bits}bit-{rows}-block{block}"
            case = quantized_product(name, normal(F16, rows, 2176), bits, block, level=4)
            choices = ("matvec",) if (rows, block) == (1, 32) else ()
            yield replace(case, tolerance=HALF_OF_INTEGERS, choices=choices)
