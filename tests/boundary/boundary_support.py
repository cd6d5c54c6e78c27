"""Opens one model in the ways that a host can, with us and with the CPU provider alone."""

import json
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from harness import our_devices

LEVELS = ort.GraphOptimizationLevel
ALL_LEVELS = [
    LEVELS.ORT_DISABLE_ALL,
    LEVELS.ORT_ENABLE_BASIC,
    LEVELS.ORT_ENABLE_EXTENDED,
    LEVELS.ORT_ENABLE_ALL,
]
FORMS = ["onnx path", "onnx bytes", "ort path", "ort bytes"]
X = np.float32([[1, -2, 3], [-4, 5, -6]])


def parse(text):
    opsets = '["": 21, "com.microsoft": 1, "local": 1]'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: {opsets}>{text}")


def quiet_settings(configure=None):
    settings = ort.SessionOptions()
    settings.log_severity_level = 4
    settings.intra_op_num_threads = 1
    if configure:
        configure(settings)
    return settings


def stored(model, form, folder, level=LEVELS.ORT_ENABLE_ALL):
    """A path or bytes. A CPU session saves the .ort forms, at the optimisation level given."""
    path = Path(folder) / f"model.{form.split()[0]}"
    if path.suffix == ".onnx":
        path.write_bytes(model.SerializeToString())
    else:
        settings = quiet_settings()
        settings.graph_optimization_level = level
        settings.optimized_model_filepath = str(path)
        ort.InferenceSession(model.SerializeToString(), settings, ["CPUExecutionProvider"])
    return str(path) if form.endswith("path") else path.read_bytes()


def on_cpu(source, configure=None):
    settings = quiet_settings(configure)
    return ort.InferenceSession(source, settings, ["CPUExecutionProvider"], enable_fallback=0)


class OnGpu:
    """A session with us, in which declined nodes run on the CPU."""

    def __init__(self, source, configure=None, **options):
        self._folder = tempfile.TemporaryDirectory()
        self._report = Path(self._folder.name) / "report.json"
        settings = quiet_settings(configure)
        options = {"poisonBuffers": "1", "reportFile": str(self._report), **options}
        settings.add_provider_for_devices(our_devices()[:1], options)
        self.ort = ort.InferenceSession(source, settings, enable_fallback=0)
        self._dispatches_before = self.report()["device"]["dispatches"]

    def report(self):
        return json.loads(self._report.read_text())

    def nodes(self):
        return self.report()["session"]["nodes"]

    def declined(self):
        return sorted(entry["op"] for entry in self.report()["declined"])

    def dispatches(self):
        return self.report()["device"]["dispatches"] - self._dispatches_before


def assert_same(actual, expected):
    """For outputs of any kind: tensors, sequences, and optionals that may be empty."""
    if isinstance(expected, list):
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other)
    elif expected is None:
        assert actual is None
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def agree(source, *feeds, configure=None, **options):
    """Compares with the CPU provider, and gives our session, which must have used the GPU."""
    ours, reference = OnGpu(source, configure, **options), on_cpu(source, configure)
    for feed in feeds:
        assert_same(ours.ort.run(None, feed), reference.run(None, feed))
    assert ours.dispatches() > 0, ours.report()["declined"]
    return ours


def agree_in_every_form(model, *feeds, **arguments):
    with tempfile.TemporaryDirectory() as folder:
        return [agree(stored(model, form, folder), *feeds, **arguments) for form in FORMS]
