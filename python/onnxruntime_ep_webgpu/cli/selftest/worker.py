"""Runs models in another process, so that a driver's crash or hang costs only one case."""

import multiprocessing
import re
import signal
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import onnxruntime as ort

from ..._errors import one_line
from ..._session import session
from ..trial import FATAL_ONLY, read_report
from .case import Arrays
from .verdict import Array

PATIENCE_SECONDS = 120.0
_EXIT_SECONDS = 10.0


@dataclass(frozen=True)
class Job:
    model: bytes
    feeds: Sequence[Arrays]  # One for each run.
    options: Mapping[str, str]


@dataclass
class Outcome:
    outputs: list[list[Array]] = field(default_factory=list)  # For each run.
    error: str | None = None
    chosen: set[str] = field(default_factory=set)  # As `setting=candidate`.
    offered: set[str] = field(default_factory=set)
    distrusted: list[str] = field(default_factory=list)
    used_matrices: bool = False


def _configure(settings: "ort.SessionOptions") -> None:
    settings.log_severity_level = FATAL_ONLY
    settings.intra_op_num_threads = 1
    # The provider gets each graph as it is written, from any version of ONNX Runtime.
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL


def _perform(job: Job, device: int, folder: Path) -> Outcome:
    outcome = Outcome()
    report_path = folder / "report.json"
    options: dict[str, Any] = {**job.options, "reportFile": report_path, "dumpDirectory": folder}
    try:
        opened = session(job.model, device, allow_cpu_nodes=False, configure=_configure, **options)
        outcome.outputs = [opened.run(None, dict(feed)) for feed in job.feeds]
        report = read_report(report_path)
        outcome.distrusted = report["distrusted"]
        outcome.used_matrices = report["session"]["matrix_dispatches"] > 0
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        outcome.error = one_line(error)
    for path in folder.glob("plan*/choices.txt"):
        listing = path.read_text(encoding="utf-8")
        for setting, chosen, candidates in re.findall(r": (\S+)=(.*) of (.*)", listing):
            outcome.chosen.add(f"{setting}={chosen}")
            outcome.offered.update(f"{setting}={each}" for each in candidates.split("; "))
    return outcome


def _serve(connection: Connection, device: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
    with suppress(EOFError, ConnectionError):
        while True:
            job, folder = connection.recv()
            connection.send(_perform(job, device, folder))


class Worker:
    """A process that has the GPU open. It is replaced when it dies."""

    def __init__(self, device: int) -> None:
        self._device = device
        self._running: tuple[BaseProcess, Any] | None = None

    def perform(self, job: Job) -> Outcome:
        process, connection = self._running = self._running or self._start()
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            try:
                connection.send((job, Path(folder)))
                if connection.poll(PATIENCE_SECONDS):
                    outcome: Outcome = connection.recv()
                    return outcome
            except (EOFError, OSError):
                self.close()
                return Outcome(error=f"the process crashed, with status {process.exitcode}")
            process.kill()
            self.close()
            return Outcome(error=f"it did not finish in {PATIENCE_SECONDS:g} s")

    def close(self) -> None:
        if self._running:
            (process, connection), self._running = self._running, None
            connection.close()
            process.join(_EXIT_SECONDS)
            process.kill()
            process.join(_EXIT_SECONDS)

    def _start(self) -> tuple[BaseProcess, Any]:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, self._device), daemon=True)
        process.start()
        theirs.close()
        return process, ours
