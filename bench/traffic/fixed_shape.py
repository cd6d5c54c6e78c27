"""Repeats one request: its median time, and the throughput of threads that share a session."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.contenders import Run
from bench.lineup import Provider
from bench.measure import WARM_UP_SHARE, time_runs
from bench.tensors import Tensors
from bench.traffic.stream import Stream, load_expected, worst_error

THREAD_COUNTS = (1, 2, 4, 8)


@dataclass(frozen=True)
class Steady:
    median_ms: float
    error: float
    device: str


@dataclass(frozen=True)
class Throughput:
    runs_per_second: dict[int, float]  # By the number of threads.
    error: float
    device: str


def measure_steady(stream: Stream, provider: Provider, seconds: float, cache: Path) -> Steady:
    run, device = _warmed_up(stream, provider, seconds, cache)
    durations, last = time_runs(run, seconds)
    return Steady(1000 * statistics.median(durations), _error(stream, [last], cache), device)


def measure_threads(stream: Stream, provider: Provider, seconds: float, cache: Path) -> Throughput:
    run, device = _warmed_up(stream, provider, seconds, cache)
    rates = {}
    answers: list[Tensors] = []
    for threads in THREAD_COUNTS:
        with ThreadPoolExecutor(threads) as pool:
            callers = partial(pool.map, time_runs, [run] * threads, [seconds] * threads)
            list(callers())  # A provider may set things up for each new caller.
            started = time.perf_counter()
            results = list(callers())
            elapsed = time.perf_counter() - started
        rates[threads] = sum(len(durations) for durations, _ in results) / elapsed
        answers += [last for _, last in results]
    return Throughput(rates, _error(stream, answers, cache), device)


def _warmed_up(stream: Stream, provider: Provider, seconds: float, cache: Path) -> tuple[Run, str]:
    model = cache / stream.model.name
    server = stream.server(provider)
    server.load(model)
    run = partial(server.answer, *stream.requests(1, model))
    run()
    time_runs(run, seconds * WARM_UP_SHARE)
    return run, server.device


def _error(stream: Stream, answers: list[Tensors], cache: Path) -> float:
    expected = load_expected(cache / stream.case(1).name)
    return max(worst_error({0: answer}, expected) for answer in answers)
