"""Times one model on one contender and checks what it returns."""

import math
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from bench.contenders import Contender, Run
from bench.gpu_memory import MemoryWatch
from bench.process import Failure
from bench.tensors import Tensors, load_tensors, relative_l2
from bench.workload import EXPECTED_FILE, INPUTS_FILE

MINIMUM_RUNS = 3
UNCHECKED = math.nan  # The error of a contender that shows no outputs.
WARM_UP_SHARE = 1.5  # Of the measuring time. After compiling, a GPU is slow to raise its clocks.


@dataclass(frozen=True)
class Measurement:
    median_ms: float
    runs: int
    startup_ms: float | None  # Session creation and the first run, in a new process.
    peak_mib: float | None  # GPU memory, the driver's own included.
    error: float  # The worst relative L2 error among the outputs of the first and last runs.
    device: str
    note: str
    warm_startup_ms: float | None = None  # As startup_ms, with the shader caches filled.


Outcome = Measurement | Failure


def measure(contender: Contender, model: Path, case: Path, seconds: float) -> Outcome:
    device = contender.open()
    inputs = load_tensors(case / INPUTS_FILE)
    memory = MemoryWatch()
    with memory.sampling():
        started = time.perf_counter()
        loaded = contender.load(model, inputs)
        first = loaded.run()
        startup = time.perf_counter() - started
        first = {name: output.copy() for name, output in first.items()}  # A run may reuse them.
        time_runs(loaded.run, seconds * WARM_UP_SHARE)
    durations, last = time_runs(loaded.run, seconds)
    memory.sample()
    expected = load_tensors(case / EXPECTED_FILE)
    return Measurement(
        median_ms=1000 * statistics.median(durations),
        runs=len(durations),
        startup_ms=None if contender.keeps_process else 1000 * startup,
        peak_mib=None if contender.keeps_process else memory.peak_mib,
        error=max(relative_l2(run[n], expected[n]) for run in (first, last) for n in expected),
        device=device,
        note=loaded.note,
    )


def time_runs(run: Run, seconds: float) -> tuple[list[float], Tensors]:
    durations = []
    deadline = time.perf_counter() + seconds
    while True:
        started = time.perf_counter()
        outputs = run()
        finished = time.perf_counter()
        durations.append(finished - started)
        if finished >= deadline and len(durations) >= MINIMUM_RUNS:
            return durations, outputs
