"""Child processes and small models for testing the provider's life cycle.

Registration, the list of devices and their counters belong to a whole process, and a hang or a
crash must fail one test only. So each scenario runs in a process of its own, with a time limit.
"""

import importlib
import json
import os
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from child_process import in_child as in_child

EP_NAME = "WebGpuExecutionProvider"
REGISTRATION = "fuselage"
AFFINE = """g (float[N] x) => (float[N] y) <float[1] two = {2}> {
    doubled = Add(x, x)
    y = Add(doubled, two)
}"""


def register():
    """Register the library and return its devices."""
    library = os.environ.get("FUSELAGE_LIBRARY")
    library = library or importlib.import_module("onnxruntime_ep_webgpu").get_library_path()
    ort.register_execution_provider_library(REGISTRATION, library)
    return [device for device in ort.get_ep_devices() if device.ep_name == EP_NAME]


def unregister():
    ort.unregister_execution_provider_library(REGISTRATION)


def parse(graph):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + graph)


def create_session(devices, graph=AFFINE, *, cpu_nodes=False, settings=None, **options):
    """`graph` is ONNX text or a path. Unless `cpu_nodes`, every node must run on the GPU."""
    settings = settings or ort.SessionOptions()
    settings.intra_op_num_threads = 1
    if devices:
        settings.add_provider_for_devices(devices, {key: str(v) for key, v in options.items()})
    if not cpu_nodes:
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    model = parse(graph).SerializeToString() if isinstance(graph, str) else graph
    return ort.InferenceSession(model, settings, enable_fallback=0)


def ramp(size=5000, start=0):
    return np.arange(start, start + size, dtype=np.float32)


def check_affine(session, size=5000):
    np.testing.assert_array_equal(session.run(None, {"x": ramp(size)})[0], 2 * ramp(size) + 2)


def counters(device):
    """Read a device's counters through a session that does nothing on it."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        idle = 'g (float[1] x) => (float[1] y) { ["idle"] y = Add(x, x) }'
        options = {"forceCpuNodeNames": "idle", "preserveDevice": 1, "reportFile": report}
        create_session([device], idle, cpu_nodes=True, **options)
        return json.loads(report.read_text(encoding="utf-8"))["device"]


def growth(devices, action):
    """Return how much `action` adds to each counter of each device."""
    before = [counters(device) for device in devices]
    action()
    after = [counters(device) for device in devices]
    return [
        {name: new[name] - old[name] for name in new if name != "name"}
        for old, new in zip(before, after, strict=True)
    ]
