"""Every candidate of every choice gives the right values, whichever a device would prefer."""

import numpy as np
import pytest

from choices import choices_in
from harness import Session, assert_close, cpu_session, make_model, node, random

MICROSOFT = {"domain": "com.microsoft"}


def codes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, dtype=np.uint8)


def product():
    nodes = [node("Gemm", "a,b,c", "product"), node("Add", "product,residual")]
    inputs = {"a": random(141, 500), "residual": random(141, 136)}
    return nodes, inputs, {"b": random(500, 136), "c": random(136)}


def few_rows():
    nodes = [node("Gemm", "a,b,c", "product"), node("Relu", "product")]
    return nodes, {"a": random(3, 530)}, {"b": random(530, 72), "c": random(72)}


def recurrence():
    weights = {"w": random(2, 84, 6) / 3, "r": random(2, 84, 21) / 9}
    inputs = {"x": random(4, 9, 6), "n": np.int32([4, 0, 2, 1, 4, 4, 3, 4, 2])}
    return [node("LSTM", "x,w,r,,n", hidden_size=21, direction="bidirectional")], inputs, weights


def gated_recurrence():
    _, inputs, weights = recurrence()
    gates = {name: weight[:, :63] for name, weight in weights.items()}
    return [node("GRU", "x,w,r,,n", hidden_size=21, direction="bidirectional")], inputs, gates


def integer_product():
    return [node("MatMulInteger", "a,b")], {"a": codes(20, 300)}, {"b": codes(300, 24)}


def projections():
    nodes = [node("MatMul", f"x,w{i}", f"p{i}") for i in range(3)] + [node("Sum", "p0,p1,p2")]
    return nodes, {"x": random(9, 16)}, {f"w{i}": random(16, 8, seed=i) for i in range(3)}


def quantized():
    sizes = {"K": 1088, "N": 40, "block_size": 32, "accuracy_level": 4}
    nodes = [node("MatMulNBits", "x,codes,scales", **sizes, **MICROSOFT)]
    return nodes, {"x": random(3, 1088)}, {"codes": codes(40, 34, 16), "scales": random(40, 34)}


def normalized_quantized():
    (multiply,), inputs, weights = quantized()
    multiply.input[0] = "normal"
    nodes = [node("SimplifiedLayerNormalization", "x,gain", "normal"), multiply]
    return nodes, inputs, weights | {"gain": random(1088)}


def depthwise():
    nodes = [node("Conv", "x,w", group=8, pads=[2] * 4)]
    return nodes, {"x": random(2, 8, 9, 11)}, {"w": random(8, 1, 5, 5)}


def attention(queries=70, keys=75):
    nodes = [node("MatMul", "q,k", "s"), node("Softmax", "s", "p"), node("MatMul", "p,v")]
    q = random(2, 4, queries, 16) / 8
    return nodes, {"q": q, "k": random(2, 1, 16, keys), "v": random(2, 1, keys, 16)}, {}


def one_query():
    return attention(queries=1, keys=600)


def few_queries():
    return attention(queries=3, keys=300)


def reductions():
    nodes = [node("ReduceMean", "x,one", "along"), node("ReduceMean", "z,zero", "across")]
    nodes += [node("ReduceMax", "short,zero", "few"), node("Sum", "along,across,few")]
    inputs = {"x": random(3, 8200) + 1, "z": random(300, 12), "short": random(9, 12)}
    return nodes, inputs, {"zero": np.array([0]), "one": np.array([1])}


def rows():
    return [node("Softmax", "x")], {"x": random(5, 300)}, {}


def scan():
    return [node("CumSum", "x,axis")], {"x": random(3, 4200) / 64}, {"axis": np.array(1)}


def sort():
    x = np.random.default_rng(0).permutation(1500).reshape(3, 500).astype(np.float32)
    return [node("TopK", "x,k", "top,y")], {"x": x}, {"k": np.array([20])}


def best_of_many():
    x = np.round(random(2, 2501) * 2)
    return [node("TopK", "x,k", "top,y")], {"x": x}, {"k": np.array([30])}


def extreme():
    x = np.clip(np.round(random(40, 9) / 2), 0, 1) * np.sign(random(40, 9, seed=1))
    return [node("ArgMin", "x", select_last_index=1)], {"x": x}, {}


def suppression():
    corners = random(2, 70, 2) * 2
    inputs = {"boxes": np.concatenate([corners, corners + 2], 2), "scores": random(2, 2, 70)}
    weights = {"most": np.array([33]), "iou": np.float32([0.4])}
    return [node("NonMaxSuppression", "boxes,scores,most,iou")], inputs, weights


def scatter():
    places = np.random.default_rng(0).integers(-5, 5, (61, 7))
    inputs = {"x": random(5, 7), "places": places, "updates": random(61, 7)}
    return [node("ScatterElements", "x,places,updates", reduction="add")], inputs, {}


def transposition():
    nodes = [node("Transpose", "x", "turned", perm=[0, 3, 1, 2]), node("Add", "turned,bias")]
    return nodes, {"x": random(3, 6, 12, 19)}, {"bias": random(19, 1, 1)}


def few_filters():
    nodes = [node("Conv", "x,w,b", pads=[1, 1, 0, 1])]
    return nodes, {"x": random(2, 12, 5, 13)}, {"w": random(3, 12, 3, 3), "b": random(3)}


def experts():
    nodes = [node("MoE", "x,logits,w,,w", k=2, **MICROSOFT)]
    return nodes, {"x": random(75, 40), "logits": random(75, 3)}, {"w": random(3, 40, 40) / 6}


def linear_attention():
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    nodes = [node("LinearAttention", "q,k,v,,decay,beta", "y,state", **heads, **MICROSOFT)]
    inputs = {"q": random(1, 35, 600), "k": random(1, 35, 300) / 12, "v": random(1, 35, 38)}
    return nodes, inputs | {"decay": -abs(random(1, 35, 300)), "beta": abs(random(1, 35, 2))}, {}


F32, F16 = np.float32, np.float16
# A graph, its float type, and how the settings to try begin.
CASES = [
    (product, F32, "product"),
    (product, F16, "product"),
    (few_rows, F16, ("product=", "thin")),
    (recurrence, F32, "recurrence"),
    (gated_recurrence, F32, "recurrence"),
    (integer_product, F32, "product="),
    (projections, F32, "product="),
    (quantized, F16, ("quantized", "matvec")),
    (normalized_quantized, F32, "quantized"),
    (depthwise, F32, "convolution"),
    (attention, F16, "attention"),
    (one_query, F32, ("attention=", "decode")),
    (few_queries, F16, ("decode.splits", "decode.heads")),
    (reductions, F32, "reduction"),
    (rows, F32, "rows"),
    (scan, F32, "scan"),
    (sort, F32, "sort"),
    (best_of_many, F32, ("sort.chunks", "sort.blocks", "sort.merged")),
    (extreme, F32, "extreme"),
    (suppression, F32, "suppress"),
    (scatter, F32, "scatter"),
    (transposition, F16, "map"),
    (few_filters, F16, "convolution"),
    pytest.param(experts, F32, "routed", marks=pytest.mark.slow),
    pytest.param(experts, F16, "routed", marks=pytest.mark.slow),
    pytest.param(linear_attention, F32, "state", marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("make", "dtype", "settings"), CASES)
def test_every_candidate(make, dtype, settings, tmp_path):
    nodes, inputs, weights = make()

    def typed(arrays, to):
        return {k: a.astype(dtype).astype(to) if a.dtype == F32 else a for k, a in arrays.items()}

    model = make_model(nodes, typed(inputs, dtype), typed(weights, dtype))
    reference = make_model(nodes, typed(inputs, F32), typed(weights, F32))
    for exact in reference.graph.node:
        if exact.op_type == "MatMulNBits":
            next(a for a in exact.attribute if a.name == "accuracy_level").i = 0
    (expected,) = cpu_session(reference).run(None, typed(inputs, F32))

    # A forced choice can bring up others, which are then tried with it.
    waiting, seen = [()], set()
    for number, forced in enumerate(waiting):
        folder = tmp_path / str(number)
        session = Session(model, forceChoices=",".join(forced), dumpDirectory=str(folder))
        assert_close(session.run(typed(inputs, dtype))[0], expected)
        chosen, offered = choices_in(folder)
        assert chosen.issuperset(forced[-1:])
        seen |= chosen
        for new in sorted(c for c in offered - seen if c.startswith(settings)):
            waiting.append((*forced, new))
            seen.add(new)
    assert len(waiting) > 1


def test_a_choice_without_a_candidate_is_refused():
    with pytest.raises(Exception, match="setting=candidate"):
        Session(make_model(*rows()), forceChoices="rows.lanes")


def test_without_fusion_a_quantised_product_takes_in_no_norm():
    nodes, inputs, weights = normalized_quantized()
    for fusion, normalising in [("1", True), ("0", False)]:
        session = Session(make_model(nodes, inputs, weights), enableFusion=fusion, profile="1")
        session.run(inputs)
        kernels = [dispatch["kernel"] for dispatch in session.report()["profile"]]
        assert any("normalising" in kernel for kernel in kernels) == normalising
