"""`fuselage bench`."""

import argparse
import time

import numpy as np
import onnxruntime as ort

from .._errors import FuselageError
from .._library import get_ep_name
from .._session import CPU
from .output import Result, heading, table
from .running import runner
from .trial import Trial

_FEWEST_RUNS = 5
_WARM_UP_SECONDS = 0.2  # A GPU takes about this long to leave its idle clock.


def _milliseconds_since(start: float) -> float:
    return 1e3 * (time.perf_counter() - start)


def _measure(trial: Trial, opened: "ort.InferenceSession", arguments: argparse.Namespace) -> Result:
    run_once = runner(opened, trial.inputs(opened).arrays)

    def timed_runs(runs: int, seconds: float) -> list[float]:
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(times) < runs or time.perf_counter() < deadline:
            start = time.perf_counter()
            run_once()
            times.append(_milliseconds_since(start))
        return times

    with trial.running(opened):
        (first,) = timed_runs(1, 0)
        timed_runs(1, _WARM_UP_SECONDS)
        times = timed_runs(
            arguments.runs or _FEWEST_RUNS, 0 if arguments.runs else arguments.seconds
        )
    return {
        "first_run_ms": first,
        "median_ms": float(np.median(times)),
        "min_ms": min(times),
        "p90_ms": float(np.percentile(times, 90)),
        "runs": len(times),
    }


def run(arguments: argparse.Namespace) -> Result:
    trial = Trial(arguments)
    start = time.perf_counter()
    gpu = trial.on_gpu()
    ours = {"provider": get_ep_name(), "load_ms": _milliseconds_since(start)}
    timings: list[Result] = [ours | _measure(trial, gpu, arguments)]
    result: Result = trial.summary(gpu) | {"timings": timings, "speedup": None}
    del gpu
    if not arguments.no_cpu:
        try:
            start = time.perf_counter()
            cpu = trial.on_cpu(optimized=True)
            theirs = {"provider": CPU, "load_ms": _milliseconds_since(start)}
            timings.append(theirs | _measure(trial, cpu, arguments))
            result["speedup"] = timings[1]["median_ms"] / timings[0]["median_ms"]
        except FuselageError as error:  # The CPU provider lacks some types that the GPU has.
            result["notes"].append(str(error))
    return result


def render(result: Result) -> str:
    header = ("Milliseconds", "Median", "Fastest", "90th percentile", "Load", "First run", "Runs")
    columns = ("median_ms", "min_ms", "p90_ms", "load_ms", "first_run_ms")
    rows = (
        (timing["provider"], *(f"{timing[key]:.3f}" for key in columns), timing["runs"])
        for timing in result["timings"]
    )
    parts = [heading(result), table(header, rows, right=6)]
    if speedup := result["speedup"]:
        faster, slower = ("GPU", "CPU") if speedup >= 1 else ("CPU", "GPU")
        ratio = max(speedup, 1 / speedup)
        parts.append(f"The {faster} is {ratio:.2f} times as fast as the {slower}, copies included.")
    return "\n\n".join(parts)
