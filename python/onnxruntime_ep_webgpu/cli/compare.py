"""Compares the GPU's tensors with the CPU provider's."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx

from .._model_file import tensors_of
from .inputs import NUMPY_TYPES
from .output import Result, progress
from .running import BF16
from .trial import Trial

_FULL_PRECISION_TOLERANCE = 1e-3
_HALF_PRECISION_TOLERANCE = 2e-2
_TENSORS_PER_PASS = 256  # All of a pass's tensors are in memory at once.
_OUTLIER_GAP = 100
_FEWEST_BELOW_A_GAP = 8  # Fewer may lie that far below the others by chance.


def uses_halves(model: onnx.ModelProto) -> bool:
    graph = model.graph
    types = {tensor.data_type for tensor in tensors_of(graph)}
    types |= {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    types |= {a.i for node in graph.node for a in node.attribute if a.name == "to"}
    return bool(types & {onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16})


def default_tolerance(halves: bool) -> float:
    return _HALF_PRECISION_TOLERANCE if halves else _FULL_PRECISION_TOLERANCE


def _nodes_of(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes_of(attribute.g)


def without_rounded_activations(model: onnx.ModelProto) -> bytes | None:
    """Clears each `accuracy_level`, at which the CPU rounds to 8 bits. None if there is none."""
    nodes = list(_nodes_of(model.graph))
    levels = [(a, a.i) for n in nodes for a in n.attribute if a.name == "accuracy_level" and a.i]
    for attribute, _ in levels:
        attribute.i = 0
    exact: bytes | None = model.SerializeToString() if levels else None
    for attribute, level in levels:
        attribute.i = level
    return exact


def has_evidence(expected: Any) -> bool:  # noqa: ANN401
    """Whether there is any value but NaN to compare."""
    if isinstance(expected, dict | list):
        return any(map(has_evidence, expected.values() if isinstance(expected, dict) else expected))
    values = np.asarray(expected)
    return bool(values.size) and not (values.dtype.kind == "f" and np.isnan(values).all())


def compare(actual: Any, expected: Any, tolerance: float) -> Result:  # noqa: ANN401
    """Give `ok`, the largest relative `error` if it is finite, and the `detail` of a mismatch.

    Each float's error is relative to its reference plus the scale of all the references,
    so that values near zero do not dominate. Other types must be equal.
    """
    if isinstance(expected, dict):
        actual, expected = ([side.get(key) for key in expected] for side in (actual, expected))
    if isinstance(expected, list):
        if len(actual) != len(expected):
            return _mismatch(f"{len(actual)} items, but {len(expected)} on the CPU")
        items = [compare(*pair, tolerance) for pair in zip(actual, expected, strict=True)]
        exact = {"ok": True, "error": 0.0, "detail": None}
        return max(items, key=lambda item: (not item["ok"], item["error"] or 0), default=exact)
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        return _mismatch(f"shape {list(actual.shape)}, but {list(expected.shape)} on the CPU")
    if expected.dtype.kind == "f":
        errors = _relative_errors(actual.astype(np.float64), expected.astype(np.float64))
    else:
        errors = np.where(actual == expected, 0.0, np.inf)
    worst = float(errors.max(initial=0))
    if worst <= tolerance:
        return {"ok": True, "error": worst, "detail": None}
    place = np.unravel_index(errors.argmax(), errors.shape)
    return _mismatch(
        f"{np.count_nonzero(errors > tolerance)} of {errors.size} values differ; at "
        f"{[int(i) for i in place]} it is {actual[place]!s}, but {expected[place]!s} on the CPU",
        worst if math.isfinite(worst) else None,
    )


def _mismatch(detail: str, error: float | None = None) -> Result:
    return {"ok": False, "error": error, "detail": detail}


def _scale_of(values: npt.NDArray[np.float64]) -> float:
    """The root mean square, without values far above the rest, such as masked logits.

    Leaving those out never takes it below 1: what lies beside a peak may be only its rounding.
    """
    whole = float(np.sqrt(np.mean(values**2))) if values.size else 0.0
    if whole <= 1:
        return whole
    sizes = np.sort(np.abs(values[values != 0]).clip(min=1))
    gaps = np.flatnonzero(sizes[1:] > _OUTLIER_GAP * sizes[:-1])
    gaps = gaps[gaps + 1 >= min(_FEWEST_BELOW_A_GAP, sizes.size // 2)]
    if not gaps.size:
        return whole
    return max(float(np.sqrt(np.mean(values[np.abs(values) <= sizes[gaps[0]]] ** 2))), 1.0)


def _relative_errors(
    actual: npt.NDArray[np.float64], expected: npt.NDArray[np.float64]
) -> npt.NDArray[np.float64]:
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    with np.errstate(all="ignore"):
        scale = _scale_of(expected[np.isfinite(expected)])
        errors = np.abs(actual - expected) / (np.abs(expected) + scale)
    return np.where(same, 0.0, np.where(np.isnan(errors), np.inf, errors))


def first_difference(trial: Trial, model: onnx.ModelProto, tolerance: float) -> Result | None:
    """Make the graph's tensors outputs, in order, until one differs."""
    graph = model.graph
    producers = {name: node for node in graph.node for name in node.output if name}
    names = list(producers)
    outputs = [value.name for value in graph.output]
    for start in range(0, len(names), _TENSORS_PER_PASS):
        batch = names[start : start + _TENSORS_PER_PASS]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in batch if name not in outputs)
        variant = model.SerializeToString()
        reference = without_rounded_activations(model) or variant
        del graph.output[len(outputs) :]
        with progress(f"Comparing tensors {start + 1} to {start + len(batch)} of {len(names)}"):
            cpu = trial.on_cpu(reference, optimized=False)
            readable = {out.name for out in cpu.get_outputs() if out.type in (*NUMPY_TYPES, BF16)}
            if not (batch := [name for name in batch if name in readable]):
                continue
            values = trial.run(trial.on_gpu(variant), batch), trial.run(cpu, batch)
        for name, actual, expected in zip(batch, *values, strict=True):
            if not (verdict := compare(actual, expected, tolerance))["ok"]:
                node = producers[name]
                return {"tensor": name, "node": node.name, "op": node.op_type, **verdict}
    return None
