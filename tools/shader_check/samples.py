"""Small models that between them use every template: python -m shader_check.samples CORPUS."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from plan_diff.corpus import Case

HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
INT4_INPUTS = "uint8[128,8,16] w, float16[128,8] s"
INT4 = "com.microsoft.MatMulNBits<K=256, N=128, bits=4, block_size=32, accuracy_level={}>(x, w, s)"
ATTENTION = "com.microsoft.MultiHeadAttention<num_heads=2>(q, k, k)"

# The inputs of each, and the one operator that gives `y`.
SAMPLES = {
    "norm": ("float16[8,768] x, float16[768] g", "LayerNormalization(x, g)"),
    "softmax": ("float[8,1001] x", "Softmax(x)"),
    "product": ("float16[40,72] a, float16[72,56] b", "MatMul(a, b)"),
    "product-f32": ("float[40,72] a, float[56,72] b", "Gemm<transB=1>(a, b)"),
    "product-large": ("float16[4096,1024] a, float16[1024,4096] b", "MatMul(a, b)"),
    "product-large-f32": ("float[2048,512] a, float[512,2048] b", "MatMul(a, b)"),
    "product-direct": ("float16[16,2048] a, float16[2048,4096] ones", "MatMul(a, ones)"),
    "product-thin": ("float16[3,512] a, float16[512,512] b", "MatMul(a, b)"),
    "attention-masked": (
        "float16[1,300,64] q, float16[1,1,300,300] m",
        'com.microsoft.MultiHeadAttention<num_heads=2>(q, q, q, "", "", m)',
    ),
    "recurrence-wide": (
        "float[5,1,256] x, float[1,1024,256] w",
        "LSTM<hidden_size=256>(x, w, w)",
    ),
    "recurrence-short": (
        "float[2,1,256] x, float[1,1024,256] w",
        "LSTM<hidden_size=256>(x, w, w)",
    ),
    "grouped": ("float16[1,8,300,448] x, float16[8,4,3,3] w", "Conv<group=2>(x, w)"),
    "few-filters": ("float16[1,16,80,96] x, float16[3,16,3,3] w", "Conv(x, w)"),
    "attention": ("float16[1,40,64] q, float16[1,40,64] k", ATTENTION),
    "decode": ("float16[1,1,64] q, float16[1,40,64] k", ATTENTION),
    "int4": (f"float16[1,256] x, {INT4_INPUTS}", INT4.format(0)),
    "int4-rows": (f"float16[4,256] x, {INT4_INPUTS}", INT4.format(0)),
    "int4-rounding": (f"float16[1,256] x, {INT4_INPUTS}", INT4.format(4)),
    "experts": (
        "float16[40,64] x, float16[40,4] logits, float16[4,64,64] w",
        'com.microsoft.MoE<k=2>(x, logits, w, "", w)',
    ),
    "linear-attention-deep": (
        "float[1,3,128] x, float[1,3,1] gate",
        'com.microsoft.LinearAttention<q_num_heads=1, kv_num_heads=1>(x, x, x, "", gate, gate)',
    ),
    "linear-attention": (
        "float[1,3,16] x",
        'com.microsoft.LinearAttention<q_num_heads=2, kv_num_heads=2, update_rule="linear">'
        "(x, x, x)",
    ),
    "recurrence": (
        "float[5,1,8] x, float[1,24,8] w",
        "GRU<hidden_size=8, linear_before_reset=1>(x, w, w)",
    ),
    "reduce": ("int64[4,500] x", "ReduceMax(x)"),
    "scan": ("float[4,100] x, int64 one", "CumSum(x, one)"),
    "scatter": ("float16[9,8] x, int64[9,8] i", 'ScatterElements<reduction="add">(x, i, x)'),
    "sort": ("float[2,1500] x, int64[1] one", "TopK(x, one)"),
    "sort-all": ("float[300000] x", "Unique(x)"),
    "suppress-many": (
        "float[1,20000,4] b, float[1,1,20000] s, int64[1] one",
        "NonMaxSuppression(b, s, one)",
    ),
    "suppress": ("float[1,20,4] b, float[1,1,20] s, int64[1] one", "NonMaxSuppression(b, s, one)"),
    "power": ("float[100] x, float[100] e", "Pow(x, e)"),
    "wide-remainder": ("int64[100] x, int64[100] d", "Mod(x, d)"),
}
SECOND_OUTPUT = {"linear-attention", "linear-attention-deep", "sort"}


def make_case(name: str) -> Case:
    inputs, operator = SAMPLES[name]
    outputs = "y, z" if name in SECOND_OUTPUT else "y"
    model = onnx.parser.parse_model(f"{HEADER} g ({inputs}) => (y) {{ {outputs} = {operator} }}")
    feeds = {}
    for value in list(model.graph.input):
        tensor = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        ones = np.ones([size.dim_value for size in tensor.shape.dim], dtype)
        if value.name in ("one", "ones"):
            model.graph.initializer.append(onnx.numpy_helper.from_array(ones, value.name))
            model.graph.input.remove(value)
        else:
            feeds[value.name] = ones
    return Case(model.SerializeToString(), runs=[feeds])


if __name__ == "__main__":
    for sample in SAMPLES:
        make_case(sample).save(Path(sys.argv[1]) / sample)
