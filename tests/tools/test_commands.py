"""What each `fuselage` command reports."""

import itertools
import json
import sys
import time

import numpy as np
import pytest
from tools_support import NO_DRIVER, PARTLY_ON_CPU, json_of, python, save, text_of

from onnxruntime_ep_webgpu.cli import compare, output

# Exact up to the sine, which no two implementations round alike for every value.
ROUNDS_DIFFERENTLY = """g (float[batch, 24] x) => (float[16, 24] y) {
    [negate] a = Neg(x)
    [shift] b = Add(a, w)
    [sine] c = Sin(b)
    [again] y = Neg(c)
}"""
TWO_PRODUCTS = """g (float[batch, 16] x) => (float[batch, 16] y) {
    [first] p = MatMul(x, w)
    [rectify] r = Relu(p)
    t = Transpose(w)
    [second] y = MatMul(r, t)
}"""


def test_devices_lists_gpus_and_other_providers(capsys):
    result = json_of(capsys, "devices")
    gpu = result["devices"][0]
    assert gpu["id"] == 0
    assert set(gpu["features"]) <= {"f16", "i64", "subgroups", "matrices", "immediates"}
    assert "CPUExecutionProvider" in result["other_providers"]
    assert "WebGpuExecutionProvider" not in result["other_providers"]
    text = text_of(capsys, "devices")
    assert all(word in text for word in (gpu["name"], *gpu["features"], "CPUExecutionProvider"))


@pytest.mark.skipif(sys.platform != "linux", reason="only Vulkan's drivers can be hidden")
def test_devices_says_what_to_install():
    result = python("-m", "onnxruntime_ep_webgpu", "devices", env=NO_DRIVER)
    assert result.returncode == 1
    assert "No GPU was found: install the Vulkan loader" in result.stdout


def test_check_passes_a_model_with_external_data(tmp_path, capsys):
    path = save(tmp_path, external=True)
    result = json_of(capsys, "check", path, "--dim", "batch=3")
    assert [node["node"] for node in result["gpu_nodes"]] == ["product", "rectify"]
    assert (result["cpu_nodes"], result["notes"]) == ([], [])
    assert result["inputs"][0]["shape"] == [3, 16]
    assert result["outputs"][0]["error"] < 1e-5
    text = text_of(capsys, "check", path, "--nodes")
    for part in ("2 of 2 nodes", "rectify", "batch is taken as 1", "Every output matches"):
        assert part in text


def test_check_gives_the_reason_for_each_cpu_node(tmp_path, capsys):
    words = ("check", save(tmp_path, PARTLY_ON_CPU), "--option", "forceCpuNodeNames=cancel")
    reasons = {node["node"]: node["reason"] for node in json_of(capsys, *words)["cpu_nodes"]}
    assert set(reasons) == {"cancel", "spell"}
    assert "forceCpuNodeNames" in reasons["cancel"]
    assert reasons["spell"] in text_of(capsys, *words)


@pytest.mark.parametrize("per_pass", [2, 256])
def test_check_finds_the_first_tensor_that_differs(tmp_path, capsys, monkeypatch, per_pass):
    monkeypatch.setattr(compare, "_TENSORS_PER_PASS", per_pass)
    path = save(tmp_path, ROUNDS_DIFFERENTLY, external=True)
    words = ("check", path, "--dim", "batch=16", "--tolerance", "0")
    first = json_of(capsys, *words, status=1)["first_difference"]
    assert (first["tensor"], first["node"], first["op"]) == ("c", "sine", "Sin")
    assert 'first tensor to differ is "c", from Sin node "sine"' in text_of(
        capsys, *words, status=1
    )


def test_check_shows_the_placement_even_if_the_run_fails(tmp_path, capsys):
    path = save(tmp_path, "g (int64[1] i) => (float[1, 24] y) { y = Gather(w, i) }")
    np.savez(tmp_path / "in.npz", i=[99])
    text = text_of(capsys, "check", path, "--inputs", tmp_path / "in.npz", status=1)
    assert "1 of 1 nodes" in text
    assert "running on the GPU failed" in text


@pytest.mark.parametrize(
    ("actual", "expected", "ok"),
    [
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 1.0001], True),
        ([np.nan, 1.0], [1.0, 1.0], False),
        ([1.0, 1.0], [np.nan, 1.0], False),
        ([-np.inf], [np.inf], False),
        ([1e-9], [0.0], False),
        ([2**60], [2**60 + 1], False),
        ([[1.0]], [1.0], False),
        (1.0, 2.0, False),
        ([], [], True),
    ],
)
def test_comparison_of_awkward_values(actual, expected, ok):
    for wrap in (lambda value: value, lambda value: [value]):
        verdict = compare.compare(wrap(np.array(actual)), wrap(np.array(expected)), 1e-3)
        assert verdict["ok"] == ok
        json.dumps(verdict, allow_nan=False)


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo(np.float32).min])
@pytest.mark.parametrize("masked", [1, 500, 990])
def test_masked_values_hide_no_mismatch(mask, masked):
    expected = np.random.default_rng(0).standard_normal(1000).astype(np.float32)
    expected[:masked] += mask
    actual = expected * np.float32(0.99999)
    assert compare.compare(actual, expected, 1e-3)["ok"]
    actual[-1] += 0.05
    assert compare.compare(actual, expected, 1e-3)["detail"].startswith("1 of 1000 values differ")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.maximum(x - 2.5, 0) * 1e4,
        lambda x: np.exp(30 * x) / np.exp(30 * x).sum(),
        lambda x: np.exp(5 * x),
        lambda x: x * 1e6,
        lambda x: np.abs(np.fft.rfft(np.sin(np.arange(x.size) * np.pi / 8) + x * 1e-6)),
    ],
    ids=["relu", "softmax", "exp", "large", "tone"],
)
def test_sparse_and_spiky_values_keep_their_scale(function):
    expected = function(np.random.default_rng(0).standard_normal(4096))
    noise = 1e-5 * np.sqrt(np.mean(expected**2))
    assert compare.compare(expected + noise, expected, 1e-3)["ok"]


def test_bench_times_both_providers(tmp_path, capsys):
    path = save(tmp_path)
    result = json_of(capsys, "bench", path, "--runs", "7", "--shape", "x=5x16")
    gpu, cpu = result["timings"]
    assert (gpu["provider"], cpu["provider"]) == ("WebGpuExecutionProvider", "CPUExecutionProvider")
    assert gpu["runs"] == cpu["runs"] == 7
    assert 0 < gpu["min_ms"] <= gpu["median_ms"] <= gpu["p90_ms"]
    assert result["speedup"] == pytest.approx(cpu["median_ms"] / gpu["median_ms"])
    assert "times as fast" in text_of(capsys, "bench", path, "--seconds", "0")


def test_bench_says_when_nodes_ran_on_the_cpu(tmp_path, capsys):
    text = text_of(capsys, "bench", save(tmp_path, PARTLY_ON_CPU), "--runs", "1", "--no-cpu")
    assert "1 of 3 nodes run on the CPU" in text
    assert "CPUExecutionProvider" not in text


def test_profile_names_the_fused_nodes_and_writes_a_trace(tmp_path, capsys):
    path, trace = save(tmp_path, TWO_PRODUCTS), tmp_path / "tracé 1.json"
    dispatches = json_of(capsys, "profile", path, "--trace", trace)["dispatches"]
    assert any({"first", "rectify"} <= set(dispatch["nodes"]) for dispatch in dispatches)
    assert all(dispatch["microseconds"] > 0 for dispatch in dispatches)
    slices = [e for e in json.loads(trace.read_text())["traceEvents"] if e["ph"] == "X"]
    assert [event["name"] for event in slices] == [dispatch["kernel"] for dispatch in dispatches]
    for before, after in itertools.pairwise(slices):
        assert after["ts"] == pytest.approx(before["ts"] + before["dur"])
    assert f"1 of {len(slices)} dispatches shown" in text_of(capsys, "profile", path, "--top", "1")


def test_profile_covers_every_partition(tmp_path, capsys):
    words = ("profile", save(tmp_path, TWO_PRODUCTS), "--option", "forceCpuNodeNames=rectify")
    nodes = {node for entry in json_of(capsys, *words)["dispatches"] for node in entry["nodes"]}
    assert {"first", "second"} <= nodes


def test_only_slow_work_shows_progress(capsys, monkeypatch):
    with output.progress("Quick"):
        pass
    monkeypatch.setattr(output, "_QUIET_SECONDS", 0.01)
    with output.progress("Slow"):
        time.sleep(0.3)
    captured = capsys.readouterr()
    assert (captured.out, captured.err[:8]) == ("", "Slow... ")
