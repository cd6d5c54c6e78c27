"""Arrays of any ONNX element type to and from ONNX Runtime, which packs those below a byte."""

import ctypes

import numpy as np
import onnxruntime as ort
from onnx import helper, numpy_helper


def is_native(dtype):
    """Whether NumPy itself has the type, as opposed to `ml_dtypes`."""
    return dtype.type.__module__ == "numpy"


def to_ort(array):
    if is_native(array.dtype):
        return ort.OrtValue.ortvalue_from_numpy(array.copy())
    tensor = numpy_helper.from_array(array)
    value = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
    assert len(tensor.raw_data) == value.tensor_size_in_bytes()
    if array.size:
        ctypes.memmove(value.data_ptr(), tensor.raw_data, len(tensor.raw_data))
    return value


def from_ort(value):
    dtype = helper.tensor_dtype_to_np_dtype(value.element_type())
    if is_native(dtype):
        return value.numpy()
    size = value.tensor_size_in_bytes()
    if size == 0:
        return np.empty(value.shape(), dtype)
    data = ctypes.string_at(value.data_ptr(), size)
    return numpy_helper.to_array(
        helper.make_tensor("", value.element_type(), value.shape(), data, raw=True)
    )


def run_typed(session, inputs):
    """Like `InferenceSession.run`, for any element type."""
    if any(array.dtype.kind in "OU" for array in inputs.values()):
        return session.run(None, inputs)  # An OrtValue cannot be made from strings.
    feed = {name: to_ort(array) for name, array in inputs.items()}
    return [from_ort(value) for value in session.run_with_ort_values(None, feed)]
