"""Options, the report file and external weights, as a session meets them."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from runtime_support import check_affine, create_session, growth, in_child, parse, ramp, register

ODD_NAME = 'a "b"\\\té'
CHAIN = """g (float[N] x) => (float[N] y, float[N] c) {
    a = Add(x, x)
    b = Add(a, x)
    c = Add(a, b)
    y = Add(c, c)
}"""


def bad_options():
    devices = register()[:1]
    with pytest.raises(Exception, match=r"preferredLayout is .HWCN.; the allowed .* NCHW, NHWC"):
        create_session(devices, preferredLayout="HWCN")
    with pytest.raises(Exception, match="reportFile: cannot write"):
        create_session(devices, reportFile=Path(__file__) / "report.json")
    check_affine(create_session(devices, enableGraphCapture=1, enableFuzion=0))


def test_a_bad_value_fails_and_an_unknown_key_warns():
    log = in_child(bad_options)
    assert log.count("Unknown WebGPU option") == 1
    assert "Unknown WebGPU option enableFuzion" in log


def report_of_a_split_graph(folder):
    model = parse(CHAIN)
    for node, name in zip(model.graph.node, ["first", ODD_NAME, "third", "fourth"], strict=True):
        node.name = name
    path = Path(folder) / "report.json"
    options = {"forceCpuNodeNames": ODD_NAME, "profile": 1, "reportFile": path}
    session = create_session(register()[:1], model.SerializeToString(), cpu_nodes=True, **options)
    report = json.loads(path.read_bytes())
    assert report["declined"] == [
        {"node": ODD_NAME, "op": "Add", "reason": "it is listed in forceCpuNodeNames"}
    ]
    assert [report["session"][key] for key in ("runs", "partitions", "nodes")] == [0, 2, 3]

    np.testing.assert_array_equal(session.run(["y"], {"x": ramp()})[0], 10 * ramp())
    report = json.loads(path.read_bytes())
    assert report["session"]["runs"] == 1
    profiled = {node for dispatch in report["profile"] for node in dispatch["nodes"]}
    assert profiled == {"first", "third", "fourth"}


def test_the_report_describes_a_split_graph(tmp_path):
    in_child(report_of_a_split_graph, str(tmp_path))


def repeated_runs():
    devices = register()[:1]
    session = create_session(devices, CHAIN)
    for size in (5000, 600_000):  # two chunks to read, and too little work to be fed in batches

        def run(size=size):
            np.testing.assert_array_equal(session.run(None, {"x": ramp(size)})[0], 10 * ramp(size))

        run()
        [change] = growth(devices, run)
        assert change["waits"] == 1
        assert change["buffers_created"] == change["bind_groups_created"] == 0


def test_a_repeated_run_waits_once_and_creates_nothing():
    in_child(repeated_runs)


def parallel_executor():
    settings = ort.SessionOptions()
    settings.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    check_affine(create_session(register()[:1], settings=settings))


def test_the_parallel_executor_works():
    in_child(parallel_executor)


def external_weights(folder):
    model = parse("g (float[N] x) => (float[N] y) { t = Add(x, u)  y = Add(t, v) }")
    weights = {"u": ramp(start=1), "v": ramp(start=50)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    path, data = Path(folder) / "model.onnx", Path(folder) / "weights"
    onnx.save(model, path, save_as_external_data=True, location=data.name)
    devices = register()[:1]
    [y] = create_session(devices, path).run(None, {"x": ramp()})
    np.testing.assert_array_equal(y, ramp() + weights["u"] + weights["v"])

    data.write_bytes(data.read_bytes()[:-8])
    with pytest.raises(Exception, match="out of bounds"):
        create_session(devices, path)


def test_external_weights_are_read_and_a_short_file_is_an_error(tmp_path):
    in_child(external_weights, str(tmp_path))
