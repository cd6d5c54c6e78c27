"""`check` and `bench` blame the GPU only for its own faults, and claim no more than they saw."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from tools_support import error_of, json_of, save, text_of

from harness import make_model, node, random
from onnxruntime_ep_webgpu.cli.trial import Session, Trial


def test_dimensions_that_follow_from_others(tmp_path, capsys):
    graph = """g (float["p + s"] m, float[p] a, float[s] b, float["2*k"] c, float["batch-size"] d)
        => (float[n] y) {
        joined = Concat<axis = 0>(a, b)
        y = Add(joined, m)
    }"""
    result = json_of(capsys, "check", save(tmp_path, graph), "--dim", "p=3", "--dim", "k=4")
    assert [entry["shape"] for entry in result["inputs"]] == [[4], [3], [1], [8], [1]]
    assert [note.split()[0] for note in result["notes"]] == ["s", "batch-size"]


@pytest.mark.parametrize(
    ("flags", "shapes"),
    [
        (["--dim", "p + s=9"], [[9], [1], [8]]),
        (["--shape", "m=9", "--dim", "s=2"], [[9], [7], [2]]),
        (["--shape", "m=9", "--dim", "s=9"], [[9], [0], [9]]),
    ],
)
def test_a_part_follows_from_the_whole(tmp_path, capsys, flags, shapes):
    graph = """g (float["p + s"] m, float[p] a, float[s] b) => (float[n] y) {
        joined = Concat<axis = 0>(a, b)
        y = Add(joined, m)
    }"""
    result = json_of(capsys, "check", save(tmp_path, graph), *flags)
    assert [entry["shape"] for entry in result["inputs"]] == shapes


def test_inputs_that_the_cpu_refuses_are_blamed(tmp_path, capsys):
    shapes = {"x": ["batch", 2, "height", 9]}
    model = make_model(
        node("Conv", "x,w"), {"x": random(1)}, {"w": random(4, 2, 5, 5)}, shapes=shapes
    )
    onnx.save(model, path := tmp_path / "conv.onnx")
    for text in (text_of(capsys, "check", path, status=1), error_of(capsys, "bench", path)):
        assert "the inputs do not suit the model" in text
        assert "--dim height=" in text
    assert json_of(capsys, "check", path, "--dim", "height=7")["ok"]


@pytest.mark.parametrize("size", [0, 3])
def test_it_says_when_there_was_nothing_to_compare(tmp_path, capsys, size):
    graph = "g (float[n] x) => (float[n] y) { zero = Sub(x, x) y = Div(zero, zero) }"
    text = text_of(capsys, "check", save(tmp_path, graph), "--dim", f"n={size}")
    assert "Nothing was compared" in text
    assert "matches" not in text


def test_the_reference_does_not_round_activations_to_bytes(tmp_path, capsys):
    sizes = {"K": 128, "N": 16, "block_size": 32, "accuracy_level": 4}
    product = node("MatMulNBits", "x,codes,scales", domain="com.microsoft", **sizes)
    codes = np.random.default_rng(0).integers(0, 256, (16, 4, 16), dtype=np.uint8)
    model = make_model(product, {"x": random(3, 128)}, {"codes": codes, "scales": random(16, 4)})
    onnx.save(model, path := tmp_path / "int4.onnx", save_as_external_data=True)
    assert json_of(capsys, "check", path)["outputs"][0]["error"] < 1e-5


def save_with_a_lossy_sum(folder):
    """The CPU provider rounds the f16 values that it transposes, and a fused kernel does not."""
    nodes = [
        node("Constant", "", "half", value=onnx.numpy_helper.from_array(np.float16(0.5))),
        node("Add", "x,large", "sum"),
        node("Transpose", "sum", "turned"),
        node("Transpose", "turned", "moved"),
        node("Sub", "moved,large", "lossy"),
        node("Mul", "lossy,half"),
    ]
    inputs, weights = {"x": random(500, dtype=np.float16)}, {"large": np.full(500, 200, np.float16)}
    onnx.save(
        make_model(nodes, inputs, weights, "y"),
        path := folder / "lossy.onnx",
        save_as_external_data=True,
        size_threshold=100,
    )
    return path


def test_the_model_s_own_f16_rounding_is_no_mismatch(tmp_path, capsys):
    path = save_with_a_lossy_sum(tmp_path)
    assert "within the model's own f16 rounding" in text_of(capsys, "check", path)
    assert not json_of(capsys, "check", path, "--tolerance", "0.02", status=1)["ok"]


def test_f16_rounding_does_not_excuse_a_wrong_value(tmp_path, capsys, monkeypatch):
    def run(trial, opened, names=None, right=Trial.run):
        outputs = right(trial, opened, names)
        if isinstance(opened, Session) and names is None:
            outputs[0][7] += 2
        return outputs

    monkeypatch.setattr(Trial, "run", run)
    assert not json_of(capsys, "check", save_with_a_lossy_sum(tmp_path), status=1)["ok"]


def spoil(monkeypatch, tensor, change):
    """Lets `change` alter that tensor whenever the GPU gives it."""

    def run(trial, opened, names=None, right=Trial.run):
        outputs = right(trial, opened, names)
        names = names or [entry.name for entry in opened.get_outputs()]
        if isinstance(opened, Session) and tensor in names:
            change(outputs[names.index(tensor)].reshape(-1))
        return outputs

    monkeypatch.setattr(Trial, "run", run)


def save_quantized(folder, output):
    """Enough products for some to lie within a rounding error of halfway between two codes."""
    nodes = [
        node("MatMul", "x,w", "p"),
        node("QuantizeLinear", "p,scale,zero", "codes"),
        node("DequantizeLinear", "codes,scale,zero", "restored"),
        node("MatMul", "restored,v", "later"),
    ]
    weights = {"w": random(512, 512), "v": random(512, 8) * (random(512, 8, seed=1) > 1.5)}
    weights |= {"scale": np.float32(0.3), "zero": np.uint8(128)}
    onnx.save(make_model(nodes, {"x": random(2048, 512)}, weights, output), folder / "qdq.onnx")
    return folder / "qdq.onnx"


@pytest.mark.parametrize("output", ["codes", "restored,later"])
def test_a_few_codes_may_be_one_step_apart(tmp_path, capsys, output):
    text = text_of(capsys, "check", save_quantized(tmp_path, output))
    assert "within the model's own integer rounding" in text


@pytest.mark.parametrize(
    ("output", "count", "amount"), [("codes", 1, 3), ("codes", 30000, 1), ("restored", 1, 0.3)]
)
def test_integer_rounding_excuses_nothing_else(
    tmp_path, capsys, monkeypatch, output, count, amount
):
    def change(values):
        values[:count] += amount

    spoil(monkeypatch, output, change)
    assert not json_of(capsys, "check", save_quantized(tmp_path, output), status=1)["ok"]


def test_outputs_in_bf16(tmp_path, capsys, monkeypatch):
    graph = """g (float[4, 16] x) => (bfloat16[4, 24] y, float[4, 24] p, seq(float[1, 24]) rows) {
        p = MatMul(x, w)
        y = Cast<to = 16>(p)
        rows = SplitToSequence(p)
    }"""
    path = save(tmp_path, graph)
    assert "Every output matches" in text_of(capsys, "check", path)
    assert json_of(capsys, "bench", path, "--runs", "1")["timings"][1]["runs"] == 1
    assert json_of(capsys, "profile", path)["ok"]
    spoil(monkeypatch, "y", lambda values: np.multiply(values, 1.25, out=values))
    assert json_of(capsys, "check", path, status=1)["first_difference"]["tensor"] == "y"


def test_a_file_in_ort_format(tmp_path, capsys):
    settings = ort.SessionOptions()
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath = str(tmp_path / "model.ort")
    ort.InferenceSession(save(tmp_path), settings)
    text = text_of(capsys, "check", tmp_path / "model.ort", "--dim", "batch=3")
    assert "2 of 2 nodes run on the GPU" in text
    assert "Every output matches" in text


def test_a_file_in_a_cpu_s_layout_is_not_called_a_match(tmp_path, capsys):
    model = make_model(node("Conv", "x,w"), {"x": random(1, 3, 8, 8)}, {"w": random(16, 3, 3, 3)})
    settings = ort.SessionOptions()
    settings.optimized_model_filepath = path = str(tmp_path / "model.onnx")
    ort.InferenceSession(model.SerializeToString(), settings)
    if "ReorderOutput" not in {entry.op_type for entry in onnx.load(path).graph.node}:
        pytest.skip("this processor has no layout of its own")
    text = text_of(capsys, "check", path)
    assert "ORT_ENABLE_BASIC" in text
    assert "Nothing was compared: no node runs on the GPU" in text
