"""Builds small models and runs them on our provider, with CPU fallback disabled."""

import functools
import json
import os
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

EP_NAME = "WebGpuExecutionProvider"
ORT_VERSION = tuple(map(int, ort.__version__.split(".")[:2]))

# Devices that have less than lavapipe, as provider options.
SMALL_DEVICES = {
    "full": {},
    "plain": {"disableFeatures": "matrices,subgroups"},
    "minimal": {"disableFeatures": "f16,i64,subgroups,matrices,immediates", "minimumLimits": "1"},
}
# Those, and the forms that kernels take on other back ends.
DEVICE_OPTIONS = SMALL_DEVICES | {name: {"imitateBackend": name} for name in ("D3D12", "Metal")}


@functools.cache
def our_devices():
    library = os.environ.get("FUSELAGE_LIBRARY")
    if not library:
        import onnxruntime_ep_webgpu

        library = onnxruntime_ep_webgpu.get_library_path()
    if not any(device.ep_vendor == "Fuselage" for device in ort.get_ep_devices()):
        ort.register_execution_provider_library("webgpu", library)
    devices = [device for device in ort.get_ep_devices() if device.ep_vendor == "Fuselage"]
    assert devices, "no WebGPU adapter was found"
    return devices


def random(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def node(op, inputs, outputs="y", **attributes):
    """Names are separated by commas; an empty one leaves an optional port out."""
    return helper.make_node(
        op, inputs.split(",") if inputs else [], outputs.split(","), **attributes
    )


def make_model(nodes, inputs, weights=None, outputs="y", opset=21, shapes=None):
    """`inputs` are example arrays. `shapes` overrides their declared shapes, to name sizes."""
    declared = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(array.dtype),
            (shapes or {}).get(name, array.shape),
        )
        for name, array in inputs.items()
    ]
    graph = helper.make_graph(
        nodes if isinstance(nodes, list) else [nodes],
        "test",
        declared,
        [onnx.ValueInfoProto(name=name) for name in outputs.split(",")],
        [numpy_helper.from_array(np.asarray(a), name) for name, a in (weights or {}).items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def _source(model):
    return model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)


class Session:
    """A session on our provider. Working buffers start each run full of garbage."""

    def __init__(
        self, model, fallback=False, optimize=True, device=None, log_level=3, config=None, **options
    ):
        self._folder = tempfile.TemporaryDirectory()
        self._report = Path(self._folder.name) / "report.json"
        settings = ort.SessionOptions()
        settings.log_severity_level = log_level
        if not optimize:
            settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        for key, value in (config or {}).items():
            settings.add_session_config_entry(key, str(value))
        if not fallback:
            settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        options = {
            "poisonBuffers": "1",
            "checkCompiler": "1",
            "reportFile": str(self._report),
            **options,
        }
        settings.add_provider_for_devices([device or our_devices()[0]], options)
        self.ort = ort.InferenceSession(_source(model), settings, enable_fallback=False)

    def run(self, inputs):
        return self.ort.run(None, inputs)

    def report(self):
        return json.loads(self._report.read_text())

    def kernels(self):
        """Those of the latest run, in a session with `profile`."""
        return [dispatch["kernel"] for dispatch in self.report()["profile"]]

    def counters(self):
        report = self.report()
        return {**report["device"], **report["session"]}

    def cost_of(self, inputs):
        """What one more run adds to each counter. Run once first: the device is shared."""
        before = self.counters()
        self.run(inputs)
        after = self.counters()
        return {key: after[key] - value for key, value in before.items() if isinstance(value, int)}


def cpu_session(model):
    settings = ort.SessionOptions()
    settings.log_severity_level = 3
    settings.intra_op_num_threads = 1
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(_source(model), settings, providers=["CPUExecutionProvider"])


def assert_close(actual, expected, tolerance=None):
    """Floats: each within `tolerance` of the reference's scale. Everything else: exact."""
    assert actual.shape == expected.shape
    if actual.dtype.kind != "f":
        assert actual.dtype == expected.dtype
        np.testing.assert_array_equal(actual, expected)
        return
    tolerance = tolerance or (4e-3 if actual.dtype == np.float16 else 2e-5)
    reference = expected.astype(np.float64)
    finite = reference[np.isfinite(reference)]
    scale = np.sqrt(np.mean(finite**2)) if finite.size else 0
    np.testing.assert_allclose(actual.astype(np.float64), reference, tolerance, tolerance * scale)


def assert_matches_cpu(session, model, inputs, tolerance=None):
    expected = cpu_session(model).run(None, inputs)
    for actual, reference in zip(session.run(inputs), expected, strict=True):
        assert actual.dtype == reference.dtype
        assert_close(actual, reference, tolerance)


def check(nodes, inputs, weights=None, outputs="y", opset=21, tolerance=None, **options):
    """Runs a graph here and on the CPU provider and compares. Gives the session."""
    model = make_model(nodes, inputs, weights, outputs, opset)
    session = Session(model, **options)
    assert_matches_cpu(session, model, inputs, tolerance)
    assert session.counters()["nodes"] > 0
    return session
