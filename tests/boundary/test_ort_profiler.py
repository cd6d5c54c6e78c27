"""ONNX Runtime's own profiler shows each dispatch."""

import json
from pathlib import Path

import onnxruntime as ort

from harness import ORT_VERSION, assert_close, cpu_session, make_model, node, our_devices, random

HAS_HOOK = ORT_VERSION >= (1, 25)
AWKWARD = '["\\\n'
X = {"x": random(32, 64)}
NODES = [
    node("Softmax", "x", "s", name=AWKWARD),
    node("MatMul", "s,w", "p", name="product"),
    node("Relu", "p", name="rectify é"),
]
MODEL = make_model(NODES, X, {"w": random(64, 16)})


def open_session(settings):
    settings.add_provider_for_devices(our_devices()[:1], {})
    return ort.InferenceSession(MODEL.SerializeToString(), settings, enable_fallback=False)


def events_in(path, category):
    return [e for e in json.loads(Path(path).read_text("utf-8")) if e["cat"] == category]


def test_each_dispatch_has_its_time_and_nodes(tmp_path):
    settings = ort.SessionOptions()
    settings.enable_profiling, settings.profile_file_prefix = True, str(tmp_path / "profile")
    session = open_session(settings)
    for _ in range(2):
        assert_close(session.run(None, X)[0], cpu_session(MODEL).run(None, X)[0])
    path = session.end_profiling()
    kernels = events_in(path, "Kernel")
    partitions = [e for e in events_in(path, "Node") if e["name"].endswith("kernel_time")]
    assert len(partitions) == 2
    assert [e["args"]["nodes"] for e in kernels] == [
        "%5B%22%5C%0A",
        "product, rectify é",
    ] * 2 * HAS_HOOK
    for index, event in enumerate(kernels):
        assert event["name"].startswith(["softmax", "matmul"][index % 2])
        assert event["args"]["op_name"] == ["Softmax", "MatMul, Relu"][index % 2]
        assert abs(int(event["args"]["gpu_nanoseconds"]) / 1000 - event["dur"]) <= 1
        assert int(event["args"]["gpu_nanoseconds"]) > 0
        assert event["ts"] >= partitions[index // 2]["ts"] - 1000
