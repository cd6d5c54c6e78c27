"""Runs a stream from cold and then again, and checks the answers."""

import json
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from bench.contenders.webgpu import Fuselage
from bench.lineup import Provider
from bench.tensors import Tensors
from bench.traffic.server import Server
from bench.traffic.stream import Answers, Stream, load_expected, worst_error
from bench.traffic.timings import Summary, summarize

COUNTERS = (
    ("session", "plans_built"),
    ("device", "pipelines_created"),
    ("session", "runs_stalled"),
)

Checksum = list[tuple[tuple[int, ...], int, int]]
Counts = dict[str, tuple[int, int]]  # How much each counter rose from cold, and again.


@dataclass(frozen=True)
class Replay:
    summary: Summary
    error: float  # The worst relative L2 error among the checked outputs of both passes.
    changed: int  # Requests whose answer had other bits the second time.
    device: str
    creation_ms: float
    cold_ms: list[float]
    again_ms: list[float]
    shapes: list[list[tuple[int, ...]]]  # Of each request's inputs.
    counts: Counts = field(default_factory=dict)


@dataclass
class _Pass:
    times_ms: list[float] = field(default_factory=list)
    checksums: list[Checksum] = field(default_factory=list)
    kept: Answers = field(default_factory=dict)


def replay(stream: Stream, provider: Provider, count: int, cache: Path) -> Replay:
    model = cache / stream.model.name
    requests = stream.requests(count, model)
    expected = load_expected(cache / stream.case(count).name)
    server = stream.server(provider)
    started = time.perf_counter()
    server.load(model)
    creation_ms = 1000 * (time.perf_counter() - started)
    cold = _run_pass(server, requests, expected)
    again = _run_pass(server, requests, expected)
    return Replay(
        summary=summarize(creation_ms, cold.times_ms, again.times_ms),
        error=max(worst_error(cold.kept, expected), worst_error(again.kept, expected)),
        changed=sum(a != b for a, b in zip(cold.checksums, again.checksums, strict=True)),
        device=server.device,
        creation_ms=creation_ms,
        cold_ms=cold.times_ms,
        again_ms=again.times_ms,
        shapes=[[value.shape for value in request.values()] for request in requests],
    )


def count_builds(stream: Stream, ours: Fuselage, count: int, cache: Path) -> Counts:
    """Replay without timing, as the report is rewritten after every Run."""
    model = cache / stream.model.name
    requests = stream.requests(count, model)
    readings = []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        report = Path(folder) / "report.json"
        server = stream.server(replace(ours, options=ours.options | {"reportFile": str(report)}))
        server.load(model)
        for _ in range(2):
            for request in requests:
                server.answer(request)
            readings.append(json.loads(report.read_text()))
    cold, both = readings
    return {
        name: (cold[part][name], both[part][name] - cold[part][name])
        for part, name in COUNTERS
        if name in cold[part]
    }


def checksum(answer: Tensors) -> Checksum:
    """Not a hash, whose time between requests would be a gift to background compilation."""
    result = []
    for value in answer.values():
        words = value.reshape(-1).view(f"u{value.itemsize}")
        total = words.sum(dtype=words.dtype)
        result.append((value.shape, int(total), int(np.bitwise_xor.reduce(words))))
    return result


def _run_pass(server: Server, requests: list[Tensors], expected: Answers) -> _Pass:
    result = _Pass()
    for index, request in enumerate(requests):
        started = time.perf_counter()
        answer = server.answer(request)
        result.times_ms.append(1000 * (time.perf_counter() - started))
        result.checksums.append(checksum(answer))
        if index in expected:
            # Copies, so that the runtime gets its memory back as it would from an application.
            result.kept[index] = {name: value.copy() for name, value in answer.items()}
        del answer
    return result
