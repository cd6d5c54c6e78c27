"""Runs a session whose outputs may be of types that NumPy lacks, such as bf16."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnxruntime as ort

from .inputs import NUMPY_TYPES

BF16 = "tensor(bfloat16)"


def _array_of(value: "ort.OrtValue", kind: str) -> Any:  # noqa: ANN401
    if kind in NUMPY_TYPES:
        return value.numpy()
    data = np.frombuffer(ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()), np.uint8)
    if kind == BF16:
        data = (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return data.reshape(value.shape()) if data.size == np.prod(value.shape()) else data


def runner(
    opened: "ort.InferenceSession", feeds: Mapping[str, Any], names: Sequence[str] | None = None
) -> Callable[[], list[Any]]:
    """Its result is that of `run`, with bf16 as f32, and narrower types as their bytes."""
    types = {entry.name: entry.type for entry in opened.get_outputs()}
    wanted = names or list(types)
    tensors = [name for name in wanted if types[name].startswith("tensor(")]
    if all(types[name] in NUMPY_TYPES for name in tensors):
        return partial(opened.run, names, feeds)

    def run() -> list[Any]:
        values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in feeds.items()}
        results = zip(tensors, opened.run_with_ort_values(tensors, values), strict=True)
        outputs = {name: _array_of(value, types[name]) for name, value in results}
        if others := [name for name in wanted if name not in outputs]:
            outputs.update(zip(others, opened.run(others, feeds), strict=True))
        return [outputs[name] for name in wanted]

    return run
