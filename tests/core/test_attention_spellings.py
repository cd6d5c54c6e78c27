"""Attention is one kernel however a model spells it, and near misses keep their meaning."""

import numpy as np
import onnx
import pytest

from harness import Session, assert_matches_cpu, make_model, node, random

HEAD = """<ir_version: 10, opset_import: ["": 21]>
    g (float[B,2,M,8] q, float[B,2,N,8] k, float[B,2,N,8] v, bool[M,N] hide) => (float[] y)
    <float zero = {0}, float four = {4}, float low = {-3.4028235e38}, float billion = {-1e9},
     float mild = {-2}, float[2,1,1] sinks = {0.5, 2}, float[2,1,1] slopes = {0.01, 0.02},
     int64[1] last = {-1}, int64[1] first = {0}, int64[1] one = {1}, int64[1] far = {9999}>"""
SCORES = "kt = Transpose<perm = [0,1,3,2]>(k) s = MatMul(q, kt)"
MASKED = f"{SCORES} mask = Where(hide, low, zero) m = Add(s, mask)"
WEIGH = "p = Softmax(m) y = MatMul(p, v)"
SHIFTED = f"{MASKED} peak = ReduceMax(m, last) d = Sub(m, peak)"
SINKS = """rows = Shape<end = 3>(m) column = Concat<axis = 0>(rows, one)
    sink = Expand(sinks, column) wide = Concat<axis = -1>(m, sink) all = Softmax(wide)"""

FUSED = {
    "keys first": f"""s = Einsum<equation = "bhnd,bhmd->bhmn">(k, q)
        m = Where(hide, low, s) {WEIGH}""",
    "values first": f"""{MASKED} p = Softmax(m) pt = Transpose<perm = [0,1,3,2]>(p)
        vt = Transpose<perm = [0,1,3,2]>(v) y = MatMul(vt, pt)""",
    "maximum taken off": f"{SHIFTED} p = Softmax(d) y = MatMul(p, v)",
    "softmax spelled out": f"""{SHIFTED} e = Exp(d) total = ReduceSum(e, last) p = Div(e, total)
        y = MatMul(p, v)""",
    "sinks": f"{MASKED} {SINKS} p = Slice(all, first, last, last) y = MatMul(p, v)",
    "weights masked again": f"""{SCORES} m = Where(hide, low, s) all = Softmax(m)
        p = Where(hide, zero, all) y = MatMul(p, v)""",
    "clamped": f"{MASKED} c = Max(m, low) p = Softmax(c) y = MatMul(p, v)",
    "scaled after the mask": f"{SCORES} w = Where(hide, low, s) m = Div(w, four) {WEIGH}",
    "a billion": f"{SCORES} m = Where(hide, billion, s) {WEIGH}",
    "a bias for each head": f"""{SCORES} late = Cast<to = 1>(hide) bias = Mul(late, slopes)
        mask = Where(hide, low, zero) both = Add(bias, mask) m = Add(s, both) {WEIGH}""",
}
NEAR_MISSES = {
    "the first column is cut": f"{MASKED} {SINKS} p = Slice(all, one, far, last) y = MatMul(p, v)",
    "a sink for each query": f"""{MASKED} sink = ReduceMean(q, last)
        wide = Concat<axis = -1>(m, sink) all = Softmax(wide) p = Slice(all, first, last, last)
        y = MatMul(p, v)""",
    "weights masked that still count": f"""{SCORES} m = Where(hide, mild, s) all = Softmax(m)
        p = Where(hide, zero, all) y = MatMul(p, v)""",
    "weights masked beside another mask": f"""{SCORES} shown = Not(hide) w = Where(shown, low, s)
        m = Where(hide, low, w) all = Softmax(m) p = Where(hide, zero, all) y = MatMul(p, v)""",
    "a bias that undoes a clamp": f"""{MASKED} c = Max(m, billion) lift = Where(hide, billion, zero)
        up = Neg(lift) l = Add(c, up) p = Softmax(l) y = MatMul(p, v)""",
    "the other weights masked": f"""{SCORES} m = Where(hide, low, s) all = Softmax(m)
        p = Where(hide, all, zero) y = MatMul(p, v)""",
    "the maximum of each column": f"""{SCORES} peak = ReduceMax<keepdims = 1>(s, one)
        m = Sub(s, peak) {WEIGH}""",
    "scaled by less than zero": f"{SCORES} w = Where(hide, billion, s) m = Div(w, mild) {WEIGH}",
}


def inputs_for(batch, queries, keys, dtype=np.float32):
    hide = np.less.outer(np.arange(queries), np.arange(keys))
    hide[1::100] = True  # some queries see no key
    sizes = {"q": queries, "k": keys, "v": keys}
    drawn = {n: random(batch, 2, sizes[n], 8, dtype=dtype, seed=i) for i, n in enumerate(sizes)}
    return drawn | {"hide": hide}


def kernels_after_checking(text, dtype=np.float32):
    model = onnx.parser.parse_model(text)
    model.graph.output[0].ClearField("type")
    session = Session(model, profile="1", optimize=False)
    for sizes in [(2, 3, 5), (1, 7, 7), (1, 130, 270)]:
        assert_matches_cpu(session, model, inputs_for(*sizes, dtype))
    kernels = [dispatch["kernel"].split()[0] for dispatch in session.report()["profile"]]
    return [kernel for kernel in kernels if kernel != "map"], session.counters()["runs_stalled"]


@pytest.mark.parametrize("spelling", FUSED)
def test_it_fuses_and_skips_what_is_masked(spelling):
    assert kernels_after_checking(f"{HEAD} {{ {FUSED[spelling]} }}") == (["mask", "attention"], 1)


@pytest.mark.parametrize("spelling", NEAR_MISSES)
def test_a_near_miss_keeps_its_meaning(spelling):
    _, stalls = kernels_after_checking(f"{HEAD} {{ {NEAR_MISSES[spelling]} }}")
    assert stalls == 1


@pytest.mark.parametrize("spelling", ["sinks", "weights masked again", "a billion"])
def test_it_keeps_its_meaning_when_workgroups_share_the_keys(spelling):
    head = (
        HEAD.replace("B,", "1,").replace("M,", "40,").replace("N,", "1030,").replace("N]", "1030]")
    )
    model = onnx.parser.parse_model(f"{head} {{ {FUSED[spelling]} }}")
    model.graph.output[0].ClearField("type")
    session = Session(model, profile="1", optimize=False, forceChoices="attention.splits=8")
    inputs = inputs_for(1, 40, 1030)
    inputs["hide"] = np.roll(inputs["hide"], 500, axis=1)
    assert_matches_cpu(session, model, inputs)
    assert any("split" in step["kernel"] for step in session.report()["profile"])


def test_scores_in_f32_beside_values_in_f16():
    body = """wq = Cast<to = 1>(q) wk = Cast<to = 1>(k) kt = Transpose<perm = [0,1,3,2]>(wk)
        large = Div(wq, tiny) s = MatMul(large, kt) m = Mul(s, tiny)
        p = Softmax(m) h = Cast<to = 10>(p) y = MatMul(h, v)"""
    head = HEAD.replace("float[B", "float16[B").replace(
        "<float zero", "<float tiny = {1e-6}, float zero"
    )
    assert kernels_after_checking(f"{head} {{ {body} }}", np.float16) == (["attention"], 1)


@pytest.mark.parametrize(("taps", "stride"), [(8, 8), (2, 1), (10, 5)])
def test_a_length_that_a_convolution_left(taps, stride):
    """Its formula does not show that it is positive, nor that it divides the tensor's size."""
    nodes = [
        node("Conv", "x,w", "c", strides=[stride]),
        node("Transpose", "c", "t", perm=[0, 2, 1]),
        node("Reshape", "t,heads", "h"),
        node("Transpose", "h", "q", perm=[0, 2, 1, 3]),
        node("Transpose", "h", "kt", perm=[0, 2, 3, 1]),
        node("MatMul", "q,kt", "s"),
        node("Softmax", "s", "p"),
        node("MatMul", "p,q"),
    ]
    weights = {"w": random(16, 1, taps) / taps, "heads": [0, 0, -1, 8]}
    model = make_model(nodes, {"x": random(1, 1, 9)}, weights, shapes={"x": ["batch", 1, "length"]})
    session = Session(model, profile="1")
    for batch, length in [(2, 40), (1, 93)]:
        assert_matches_cpu(session, model, {"x": random(batch, 1, length)})
    assert session.counters()["runs_stalled"] == 1
    assert any(step["kernel"].startswith("attention") for step in session.report()["profile"])


def test_a_mask_whose_length_is_spelled_otherwise():
    model = onnx.parser.parse_model(f"""{HEAD.replace("bool[M,N] hide", "bool[C,K] hide")} {{
        batch = Shape<end = 1>(q) shape = Concat<axis = 0>(batch, one, one, last)
        keys = Reshape(hide, shape) mask = Where(keys, low, zero) {SCORES} m = Add(s, mask) {WEIGH}
    }}""")
    model.graph.output[0].ClearField("type")
    session = Session(model, profile="1")
    assert_matches_cpu(session, model, inputs_for(2, 3, 5) | {"hide": random(2, 5) > 0})
    assert session.report()["profile"][-1]["kernel"].startswith("attention")
