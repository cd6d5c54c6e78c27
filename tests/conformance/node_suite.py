"""ONNX's node test cases, read from the installed `onnx` package."""

import enum
import functools
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

from ort_values import is_native, run_typed


class Outcome(enum.Enum):
    PASSES = enum.auto()
    NO_KERNEL = enum.auto()
    FAILS = enum.auto()


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    source: object

    def data_sets(self):
        """Pairs of inputs and expected outputs. Older packages ship files, newer ones generate."""
        if self.source.data_sets is not None:
            return [tuple(map(_as_arrays, pair)) for pair in self.source.data_sets]
        folders = sorted(Path(self.source.model_dir).glob("test_data_set_*"))
        return [(_read(folder, "input"), _read(folder, "output")) for folder in folders]

    def check(self, session):
        """Runs an ONNX Runtime session on the case's data, and compares as the suite does."""
        names = [value.name for value in self.model.graph.input]
        for inputs, expected in self.data_sets():
            outputs = run_typed(session, dict(zip(names, inputs, strict=False)))
            for actual, reference in zip(outputs, expected, strict=True):
                self._compare(actual, reference)

    def outcome_on_cpu(self):
        settings = ort.SessionOptions()
        settings.log_severity_level = 4
        settings.intra_op_num_threads = 1
        try:
            source = self.model.SerializeToString()
            self.check(ort.InferenceSession(source, settings, ["CPUExecutionProvider"]))
        except Exception as error:
            return Outcome.NO_KERNEL if "NOT_IMPLEMENTED" in str(error) else Outcome.FAILS
        return Outcome.PASSES

    def _compare(self, actual, reference):
        assert (actual.dtype, actual.shape) == (reference.dtype, reference.shape)
        if actual.dtype.kind == "O":
            np.testing.assert_array_equal(actual, reference)
            return
        rtol = max(self.source.rtol, 2**-6 if actual.dtype.name == "bfloat16" else 0)
        if not is_native(actual.dtype):
            actual, reference = actual.astype(np.float32), reference.astype(np.float32)
        np.testing.assert_allclose(actual, reference, rtol, self.source.atol)


def _as_arrays(values):
    return [
        numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)
        for value in values
    ]


def _read(folder, kind):
    count = len(list(folder.glob(f"{kind}_*.pb")))
    return _as_arrays(onnx.load_tensor(folder / f"{kind}_{i}.pb") for i in range(count))


@functools.cache
def cases():
    """The cases whose inputs and outputs are all plain tensors: no sequence or optional."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # generating the cases overflows on purpose
        sources = load_model_tests(kind="node")
    selected = []
    for source in sorted(sources, key=lambda source: source.name):
        model = source.model or onnx.load(Path(source.model_dir) / "model.onnx")
        ports = [*model.graph.input, *model.graph.output]
        if all(port.type.HasField("tensor_type") for port in ports):
            selected.append(Case(source.name, model, source))
    return selected
