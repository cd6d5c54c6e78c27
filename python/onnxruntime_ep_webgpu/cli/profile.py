"""`fuselage profile`."""

import argparse
import json
import statistics
from pathlib import Path

from .._errors import FuselageError
from .output import Result, heading, table
from .running import runner
from .trial import Trial, read_report, report_file

_NODES_SHOWN = 4


def _median_dispatches(runs: list[list[Result]]) -> list[Result]:
    """Take each dispatch's median over the runs that launched the same kernels as the last."""
    kernels = [dispatch["kernel"] for dispatch in runs[-1]]
    alike = [run for run in runs if [dispatch["kernel"] for dispatch in run] == kernels]
    return [
        {
            "index": index,
            "kernel": samples[0]["kernel"],
            "nodes": samples[0]["nodes"],
            "microseconds": statistics.median(sample["nanoseconds"] for sample in samples) / 1e3,
        }
        for index, samples in enumerate(zip(*alike, strict=True))
    ]


def _write_trace(path: Path, device: str, dispatches: list[Result]) -> None:
    """Write Chrome's trace format. Only durations are measured, so slices lie end to end."""
    events: list[Result] = [{"ph": "M", "pid": 1, "name": "process_name", "args": {"name": device}}]
    start_ns = 0
    for dispatch in dispatches:
        duration_ns = round(dispatch["microseconds"] * 1e3)
        events.append(
            {
                "ph": "X",
                "pid": 1,
                "tid": 1,
                "name": dispatch["kernel"],
                "ts": start_ns / 1e3,
                "dur": duration_ns / 1e3,
                "args": {"nodes": ", ".join(dispatch["nodes"])},
            }
        )
        start_ns += duration_ns
    try:
        path.write_text(json.dumps({"traceEvents": events}), encoding="utf-8")
    except OSError as error:
        raise FuselageError(f"{path}: cannot write the trace: {error.strerror}") from error


def run(arguments: argparse.Namespace) -> Result:
    trial = Trial(arguments)
    runs = []
    with report_file() as path:
        gpu = trial.on_gpu(reportFile=path, profile="1")
        run_once = runner(gpu, trial.inputs(gpu).arrays)
        with trial.running(gpu):
            run_once()
            for _ in range(arguments.runs):
                run_once()
                runs.append(read_report(path)["profile"])
    result = trial.summary(gpu)
    dispatches = _median_dispatches(runs)
    if arguments.trace:
        _write_trace(arguments.trace, result["device"], dispatches)
    return result | {
        "total_microseconds": sum(dispatch["microseconds"] for dispatch in dispatches),
        "dispatches": dispatches,
        "top": arguments.top,
        "trace": arguments.trace and str(arguments.trace),
    }


def _abridged(nodes: list[str]) -> str:
    rest = len(nodes) - _NODES_SHOWN
    return ", ".join(nodes[:_NODES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def render(result: Result) -> str:
    dispatches, total = result["dispatches"], result["total_microseconds"]
    slowest = sorted(dispatches, key=lambda dispatch: -dispatch["microseconds"])[: result["top"]]
    rows = (
        (
            dispatch["index"],
            f"{dispatch['microseconds']:.1f}",
            f"{dispatch['microseconds'] / (total or 1):.1%}",
            dispatch["kernel"],
            _abridged(dispatch["nodes"]),
        )
        for dispatch in slowest
    )
    parts = [
        heading(result),
        table(("Dispatch", "Microseconds", "Share", "Kernel", "ONNX nodes"), rows, right=2),
        f"{len(slowest)} of {len(dispatches)} dispatches shown; all take {total / 1e3:.3f} ms.",
    ]
    if result["trace"]:
        parts.append(f"Open {result['trace']} in Perfetto to see them in order.")
    return "\n\n".join(parts)
