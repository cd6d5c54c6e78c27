"""ONNX's node test cases, read from the installed `onnx` package."""

import ctypes
import functools
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

TYPE_NAMES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT"
TYPES = {getattr(TensorProto, name) for name in TYPE_NAMES.split()}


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
            feed = dict(zip(names, map(_to_ort, inputs), strict=False))
            outputs = session.run_with_ort_values(None, feed)
            for actual, reference in zip(outputs, expected, strict=True):
                self._compare(_from_ort(actual), reference)

    def passes_on_cpu(self):
        settings = ort.SessionOptions()
        settings.log_severity_level = 4
        settings.intra_op_num_threads = 1
        try:
            source = self.model.SerializeToString()
            self.check(ort.InferenceSession(source, settings, ["CPUExecutionProvider"]))
        except Exception:
            return False
        return True

    def _compare(self, actual, reference):
        assert (actual.dtype, actual.shape) == (reference.dtype, reference.shape)
        rtol = self.source.rtol
        if actual.dtype.name == "bfloat16":
            rtol = max(rtol, 2**-6)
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


def _to_ort(array):
    array = array.copy()
    if array.dtype.name != "bfloat16":
        return ort.OrtValue.ortvalue_from_numpy(array)
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(
        array.view(np.uint16), TensorProto.BFLOAT16
    )


def _from_ort(value):
    if value.element_type() != TensorProto.BFLOAT16:
        return value.numpy()
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    dtype = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)
    return np.frombuffer(data, dtype).reshape(value.shape())


@functools.cache
def cases():
    """The cases whose inputs and outputs are all tensors of the types that we compute with."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # generating the cases overflows on purpose
        sources = load_model_tests(kind="node")
    selected = []
    for source in sorted(sources, key=lambda source: source.name):
        model = source.model or onnx.load(Path(source.model_dir) / "model.onnx")
        ports = [*model.graph.input, *model.graph.output]
        if all(port.type.tensor_type.elem_type in TYPES for port in ports):
            selected.append(Case(source.name, model, source))
    return selected
