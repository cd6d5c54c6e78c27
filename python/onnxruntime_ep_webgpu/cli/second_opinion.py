"""Tells a model's own rounding from the GPU's faults, by running a variant of it on the CPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from .._errors import FuselageError
from .compare import compare, without_rounded_activations
from .inputs import NUMPY_TYPES
from .output import Result, progress
from .running import runner
from .trial import Trial

# The worst of many rounding errors differs by a factor of about two between equally good runs.
_SLACK = 4
_MOST_EXCUSED = 0.25
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")
_QUANTIZERS = ("QuantizeLinear", "DynamicQuantizeLinear")
# The share of codes that may be one step apart, for each unit of tolerance, and at most.
_STEPS_PER_TOLERANCE = 10
_MOST_STEPS = 0.1


def _cast_into(name: str) -> onnx.NodeProto:
    return onnx.helper.make_node("Cast", [f"{name} in f16"], [name], to=TensorProto.FLOAT)


def _widen(graph: onnx.GraphProto) -> None:
    """Constants are cast by nodes, so external data need not be read here."""
    del graph.value_info[:]
    halves = {t.name: t for t in graph.initializer if t.data_type == TensorProto.FLOAT16}
    nodes = [_cast_into(name) for name in halves]
    for tensor, cast in zip(halves.values(), nodes, strict=True):
        tensor.name = cast.input[0]
    for port in [port for port in graph.input if port.name in halves]:
        graph.input.remove(port)
    for port in (*graph.input, *graph.output):
        if port.type.tensor_type.elem_type == TensorProto.FLOAT16:
            port.type.tensor_type.elem_type = TensorProto.FLOAT
    for node in graph.node:
        nodes.append(node)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _widen(attribute.g)
            elif attribute.name in _TYPE_ATTRIBUTES and attribute.i == TensorProto.FLOAT16:
                attribute.i = TensorProto.FLOAT
            elif attribute.t.data_type == TensorProto.FLOAT16:
                nodes.append(_cast_into(node.output[0]))
                node.output[0] = nodes[-1].input[0]
    ordered = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.MergeFrom(ordered)


def _outputs_in_f32(trial: Trial, model: onnx.ModelProto) -> list[Any] | None:
    wide = onnx.ModelProto.FromString(model.SerializeToString())
    _widen(wide.graph)
    source = without_rounded_activations(wide) or wide.SerializeToString()
    try:
        cpu = trial.on_cpu(source, optimized=False)
        feeds = {
            name: array.astype(np.float32) if array.dtype == np.float16 else array
            for name, array in trial.inputs(cpu).arrays.items()
        }
        with progress("Running on the CPU in f32"):
            return runner(cpu, feeds)()
    except Exception:  # Some operators have no f32 form. The first verdict then stands.
        return None


def reconsider(
    trial: Trial,
    model: onnx.ModelProto,
    outputs: Sequence[tuple[Result, Any, Any]],
    tolerance: float,
) -> None:
    """Takes (verdict, GPU's, CPU's), and clears those where both are about as far from f32."""
    pairs = list(zip(outputs, _outputs_in_f32(trial, model) or [], strict=False))
    # Over all outputs, as the CPU's rounding may by luck have spared any one of them.
    errors = (compare(theirs, exact, tolerance)["error"] or 0 for (_, _, theirs), exact in pairs)
    own = max(errors, default=0)
    allowed = max(tolerance, min(_SLACK * own, _MOST_EXCUSED))
    for (verdict, ours, _), exact in pairs:
        if not verdict["ok"] and (second := compare(ours, exact, allowed))["ok"]:
            detail = f"f16 rounding: {second['error']:.1e} from f32; the CPU is up to {own:.1e}"
            verdict |= {"ok": True, "detail": detail}


def _gpu_codes(trial: Trial, model: onnx.ModelProto) -> dict[str, Any]:
    """The integers that each of the main graph's quantising nodes gives on the GPU."""
    names = [node.output[0] for node in model.graph.node if node.op_type in _QUANTIZERS]
    if not names:
        return {}
    exposed = onnx.ModelProto.FromString(model.SerializeToString())
    outputs = {value.name for value in model.graph.output}
    exposed.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in outputs)
    gpu = trial.on_gpu(exposed.SerializeToString())
    names = [out.name for out in gpu.get_outputs() if out.name in names and out.type in NUMPY_TYPES]
    return dict(zip(names, trial.run(gpu, names), strict=True)) if names else {}


def _outputs_from_codes(
    trial: Trial, model: onnx.ModelProto, codes: dict[str, Any]
) -> tuple[list[Any], list[Any]]:
    """The CPU's outputs if it goes on from these codes, and the codes that it would have made."""
    fed = onnx.ModelProto.FromString(model.SerializeToString())
    makers = {node.output[0]: node for node in fed.graph.node if node.output}
    for name, array in codes.items():
        makers[name].output[0] = f"{name} on the CPU"
        fed.graph.output.add(name=makers[name].output[0])
        dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        fed.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, array.shape))
    cpu = trial.on_cpu(without_rounded_activations(fed) or fed.SerializeToString(), optimized=False)
    with trial.running(cpu):
        values = runner(cpu, trial.inputs(cpu).arrays | codes)()
    return values[: -len(codes)], values[-len(codes) :]


def reconsider_quantized(
    trial: Trial,
    model: onnx.ModelProto,
    outputs: Sequence[tuple[Result, Any, Any]],
    tolerance: float,
) -> None:
    """Clears the verdicts that owe only to a few values having rounded to the next code."""
    try:
        if not (codes := _gpu_codes(trial, model)):
            return
        references, own_codes = _outputs_from_codes(trial, model, codes)
    except FuselageError:  # The first verdict then stands.
        return
    share = min(_STEPS_PER_TOLERANCE * tolerance, _MOST_STEPS)
    moved = 0
    for ours, theirs in zip(codes.values(), own_codes, strict=True):
        if ours.shape != theirs.shape:
            return
        steps = np.abs(ours.astype(np.int64) - theirs)
        if steps.max(initial=0) > 1 or steps.sum() > share * steps.size:
            return
        moved += int(steps.sum())
    total = sum(array.size for array in codes.values())
    for (verdict, ours, _), reference in zip(outputs, references, strict=True):
        if not verdict["ok"] and compare(ours, reference, tolerance)["ok"]:
            detail = f"integer rounding: {moved} of {total} quantised values are one step apart"
            verdict |= {"ok": True, "detail": detail}
