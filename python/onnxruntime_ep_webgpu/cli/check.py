"""`fuselage check`."""

import argparse
from collections import Counter
from collections.abc import Mapping, Sequence

from .._errors import FuselageError
from .._library import get_ep_name
from .._model_file import is_ort_format, load_without_data
from .._session import Session
from .compare import (
    compare,
    default_tolerance,
    first_difference,
    has_evidence,
    uses_halves,
    without_rounded_activations,
)
from .output import Result, heading, table
from .second_opinion import reconsider, reconsider_quantized
from .trial import Trial, read_report, report_file

_CPU_LAYOUT_NOTE = (
    "the file was optimised for a CPU's layout (NCHWc), which no GPU takes; "
    "save it from the original model at the level ORT_ENABLE_BASIC"
)


def _placed_nodes(gpu: Session, declined: Sequence[Mapping[str, str]]) -> Result:
    nodes = gpu.assigned_nodes()
    on_gpu = [{"node": name, "op": op} for name, op, ep in nodes if ep == get_ep_name()]
    on_cpu = Counter((name, op) for name, op, ep in nodes if ep != get_ep_name())
    on_cpu -= Counter((entry["node"], entry["op"]) for entry in declined)
    unexplained = [
        {"node": name, "op": op, "reason": "ONNX Runtime placed it on the CPU"}
        for name, op in on_cpu.elements()
    ]
    return {"gpu_nodes": on_gpu, "cpu_nodes": [*declined, *unexplained]}


def run(arguments: argparse.Namespace) -> Result:
    trial = Trial(arguments)
    model = None if is_ort_format(trial.path) else load_without_data(trial.path)
    if model and any(node.op_type == "EPContext" for node in model.graph.node):
        raise FuselageError(f"{trial.path}: the CPU cannot run a compiled model; check its source")
    with report_file() as path:
        gpu = trial.on_gpu(reportFile=path)
        tolerance = arguments.tolerance
        if tolerance is None:
            ports = (*gpu.get_inputs(), *gpu.get_outputs())
            halves = uses_halves(model) if model else any("float16" in p.type for p in ports)
            tolerance = default_tolerance(halves or trial.options.get("enableF16Products") == "1")
        report = read_report(path)
        result = trial.summary(gpu, with_cpu_nodes=False) | _placed_nodes(gpu, report["declined"])
        result |= {"partitions": report["session"]["partitions"], "tolerance": tolerance}
        # ONNX Runtime does not say where it placed the nodes of an .ort file.
        result["gpu_node_count"] = len(result["gpu_nodes"]) if model else report["session"]["nodes"]
        if any(node["op"] == "ReorderOutput" for node in result["cpu_nodes"]):
            result["notes"].append(_CPU_LAYOUT_NOTE)
        result |= {"list_nodes": arguments.nodes, "outputs": [], "first_difference": None}
        names = [entry.name for entry in gpu.get_outputs()]
        try:
            actual = trial.run(gpu)
            del gpu
            reference = without_rounded_activations(model) if model else None
            expected = trial.run(trial.on_cpu(reference, optimized=False))
        except FuselageError as error:  # The placement is still worth showing.
            return result | {"ok": False, "error": str(error)}
    for name, ours, theirs in zip(names, actual, expected, strict=True):
        verdict = compare(ours, theirs, tolerance)
        result["outputs"].append({"name": name, "evidence": has_evidence(theirs), **verdict})
    differs = not all(output["ok"] for output in result["outputs"])
    if differs and model:
        outputs = list(zip(result["outputs"], actual, expected, strict=True))
        reconsider_quantized(trial, model, outputs, tolerance)
        if uses_halves(model) and arguments.tolerance is None:
            reconsider(trial, model, outputs, tolerance)
    result["ok"] = all(output["ok"] for output in result["outputs"])
    result["searched"] = not result["ok"] and model is not None
    if model and not result["ok"]:
        try:
            result["first_difference"] = first_difference(trial, model, tolerance)
        except FuselageError as error:
            result["error"] = f"the search for the first difference stopped: {error}"
    return result


def _render_nodes(result: Result) -> list[str]:
    on_gpu, on_cpu, partitions = result["gpu_nodes"], result["cpu_nodes"], result["partitions"]
    operators = Counter(node["op"] for node in on_gpu).most_common()
    placed = result["gpu_node_count"]
    parts = [
        f"{placed} of {placed + len(on_cpu)} nodes run on the GPU, in {partitions} "
        f"partition{'' if partitions == 1 else 's'}"
        + (": " if operators else "")
        + ", ".join(f"{count} {op}" for op, count in operators)
    ]
    if result["list_nodes"]:
        parts.append(table(("On the GPU", "Operator"), ((n["node"], n["op"]) for n in on_gpu)))
    if on_cpu:
        rows = ((node["node"] or "(unnamed)", node["op"], node["reason"]) for node in on_cpu)
        parts.append(table(("On the CPU", "Operator", "Reason"), rows))
    return parts


def _verdict(result: Result) -> str:
    if "error" in result:
        return f"Failed: {result['error']}"
    if result["ok"] and result["cpu_nodes"] and not result["gpu_node_count"]:
        return "Nothing was compared: no node runs on the GPU."
    if result["ok"] and not any(output["evidence"] for output in result["outputs"]):
        return (
            "Nothing was compared: every output is empty or all NaN on both providers. "
            "Set sizes with --dim, or give values with --inputs."
        )
    if result["ok"]:
        causes = {out["detail"].partition(":")[0] for out in result["outputs"] if out["detail"]}
        exception = f", or within the model's own {' and '.join(sorted(causes))}" if causes else ""
        return f"Every output matches the CPU provider within {result['tolerance']:g}{exception}."
    if not result["searched"]:
        return "An output differs. Finding the first tensor that does needs the .onnx file."
    if first := result["first_difference"]:
        node = f'{first["op"]} node "{first["node"]}"' if first["node"] else f"a {first['op']} node"
        return f'The first tensor to differ is "{first["tensor"]}", from {node}: {first["detail"]}.'
    return (
        "No tensor differs once each is made an output, so the cause may be in a fused kernel; "
        "try --option enableFusion=0."
    )


def render(result: Result) -> str:
    parts = [heading(result), *_render_nodes(result)]
    rows = [
        (
            output["name"],
            "" if output["error"] is None else f"{output['error']:.1e}",
            output["detail"] or ("matches" if output["evidence"] else "empty or all NaN on both"),
        )
        for output in result["outputs"]
    ]
    if rows:
        parts.append(table(("Output", "Error", "Result"), rows, right=1))
    return "\n\n".join([*parts, _verdict(result)])
