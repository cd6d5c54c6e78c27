"""The rows of the operator suite."""

import math
from dataclasses import replace

from bench.exported import Precision
from bench.operators.row import Operator
from bench.operators.values import Boxes, Distinct, Indices, Normal, Sparse, Values

Shape = tuple[int, int, int, int]


def _dense(rows: int, precision: Precision, target: float) -> Operator:
    name, widths = f"dense-{rows}-{precision}", (4096, 14336, 4096, 14336, 4096)
    inputs = (Normal((rows, widths[0])),)
    return Operator(name, precision, "Dense", widths, inputs, target, export_seconds=5)


def _product(size: int, precision: Precision, tflops: float) -> Operator:
    name, inputs = f"product-{size}-{precision}", (Normal((size, size)),)
    return Operator(name, precision, "Dense", (size, size), inputs, None, tflops, 2 * size**3)


def _convolution(
    shape: Shape,
    outputs: int,
    precision: Precision,
    target: float | None = None,
    tflops: float | None = None,
) -> Operator:
    name, flop = f"conv-{shape[1]}to{outputs}-{precision}", 2 * 9 * math.prod(shape) * outputs
    sizes = (shape[1], outputs)
    return Operator(name, precision, "convolution", sizes, (Normal(shape),), target, tflops, flop)


def _attention(shape: Shape, target: float) -> Operator:
    name, flop = f"attention-d{shape[3]}-f16", 4 * math.prod(shape) * shape[2]
    return Operator(name, "f16", "attention", (), (Normal(shape),) * 3, target, flop=flop)


def _attention_with(
    kind: str, sizes: tuple[int, ...], query: Shape, key: Shape | None = None
) -> Operator:
    module = "RotaryAttention" if kind == "rotary" else f"{kind}_attention"
    inputs = (Normal(query), Normal(key or query), Normal(key or query))
    return Operator(f"attention-{kind}-f16", "f16", module, sizes, inputs)


def _recurrent(
    name: str, module: str, sizes: tuple[int, ...], steps: int, batch: int, target: float | None
) -> Operator:
    # The default exporter traces every step, which takes long.
    inputs = (Normal((steps, batch, sizes[0])),)
    return Operator(f"{name}-f32", "f32", module, sizes, inputs, target, torchscript=True)


def _exact(
    name: str, module: str, sizes: tuple[int, ...], target: float, *inputs: Values
) -> Operator:
    return Operator(f"{name}-f32", "f32", module, sizes, inputs, target, exact=True)


OPERATORS = [
    _dense(1, "f16", 0.9),
    _dense(4, "f16", 0.8),
    _dense(16, "f16", 0.8),
    _dense(64, "f16", 0.8),
    _dense(1, "f32", 0.9),
    _product(4096, "f16", 420),
    _product(8192, "f16", 420),
    replace(
        _product(4096, "f16", 420),
        name="product-activations-f16",
        module="product",
        sizes=(),
        inputs=(Normal((4096, 4096)),) * 2,
    ),
    _product(4096, "f32", 75),
    _attention((8, 16, 1024, 64), 0.5),
    _attention((1, 24, 4096, 128), 0.45),
    _attention((2, 8, 4096, 40), 0.55),
    replace(_attention_with("causal", (), (1, 24, 4096, 128)), target=0.45),
    _attention_with("window", (2048, 128), (2, 12, 2048, 64)),
    _attention_with("biased", (12, 512, 128), (8, 12, 512, 64)),
    _attention_with("rotary", (1024, 64), (8, 16, 1024, 64)),
    _attention_with("grouped", (4,), (1, 32, 2048, 128), (1, 8, 2048, 128)),
    _convolution((1, 64, 512, 512), 64, "f16", 0.9),
    _convolution((1, 64, 1024, 1024), 3, "f16", 1.5),
    _convolution((4, 256, 128, 128), 256, "f32", tflops=75),
    Operator(
        "conv-transpose-f16",
        "f16",
        "transposed_convolution",
        (256, 128),
        (Normal((1, 256, 128, 128)),),
        target=0.8,
    ),
    Operator("rms-norm-f16", "f16", "RmsNorm", (4096,), (Normal((1, 4096, 4096)),)),
    _recurrent("lstm", "lstm", (256, 1), steps=500, batch=1, target=1),
    _recurrent("lstm-wide", "lstm", (1024, 2), steps=128, batch=32, target=None),
    _recurrent("gru", "gru", (256,), steps=500, batch=1, target=None),
    _exact("transpose", "transpose", (), 1.5, Normal((8192, 4096))),
    _exact("argmax", "arg_max", (), 0.7, Distinct((1, 151_936))),
    _exact("topk", "top_k", (10,), 1, Distinct((256, 100_000))),
    _exact("sort", "sort", (), 0.5, Distinct((2**20,))),
    replace(
        _exact("nms", "non_max_suppression", (), 1, Boxes(5000), Distinct((5000,))),
        captures=False,
        torchscript=True,
    ),
    replace(_exact("nonzero", "non_zero", (), 0.5, Sparse((2048, 2048), 0.1)), captures=False),
    Operator(
        "scatter-add-f32",
        "f32",
        "scatter_add",
        (),
        (Normal((100_000, 64)), Indices(1_000_000, 100_000), Normal((1_000_000, 64))),
        target=0.7,
    ),
]
