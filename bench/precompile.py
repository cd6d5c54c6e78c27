"""Measures a contender that compiles slowly: all rows compile side by side, then each is timed."""

import sys
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from bench.contenders import Contender
from bench.measure import Outcome, measure
from bench.process import Failure
from bench.station import Station
from bench.tensors import load_tensors
from bench.workload import INPUTS_FILE, Workload

LEAST_TIMEOUT = 300


def measure_precompiled(
    contender: Contender,
    probe: Callable[[], None],
    workloads: list[Workload],
    cache: Path,
    jobs: int,
    seconds: float,
    timeout: float,
) -> dict[str, Outcome]:
    """A row is timed in the process that compiled it, as even a cache hit takes seconds."""
    waiting = deque(sorted(workloads, key=lambda workload: -workload.model.cost))
    timeout = max(timeout, LEAST_TIMEOUT)
    stations = [Station(contender.open, probe, timeout) for _ in workloads[:jobs]]
    outcomes: dict[str, Outcome] = {}
    timings: dict[str, Callable[[], Outcome]] = {}
    started = time.perf_counter()

    def compile_rows(station: Station) -> None:
        with suppress(IndexError):
            while workload := waiting.popleft():
                folders = cache / workload.model.name, cache / workload.case.name
                failure = station.call(partial(_load, contender, *folders))
                if isinstance(failure, Failure):
                    outcomes[workload.name] = failure
                else:
                    job = partial(measure, contender, *folders, seconds)
                    timings[workload.name] = partial(station.call, job)
                verb = "FAILED to compile" if workload.name in outcomes else "compiled"
                elapsed = time.perf_counter() - started
                print(f"[{elapsed:5.1f} s] {verb} {workload.name}", file=sys.stderr, flush=True)

    with ThreadPoolExecutor(jobs) as threads:
        try:
            list(threads.map(compile_rows, stations))
            return outcomes | {name: timing() for name, timing in timings.items()}
        finally:
            waiting.clear()
            for station in stations:
                threads.submit(station.close)


def _load(contender: Contender, model: Path, case: Path) -> None:
    contender.load(model, load_tensors(case / INPUTS_FILE))
