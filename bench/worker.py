"""Keeps a contender in its own process, so that a crash or a hang costs one cell."""

import multiprocessing
import os
import tempfile
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from bench.contenders import Contender
from bench.measure import Failure, Outcome, measure

EXIT_GRACE_SECONDS = 3
# Where NVIDIA's driver, Mesa and Fuselage keep compiled shaders.
CACHE_VARIABLES = ("__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR", "FUSELAGE_CACHE_DIR")


@dataclass(frozen=True)
class Job:
    model: Path
    case: Path
    seconds: float
    caches: str = ""


class Worker:
    def __init__(self, contender: Contender, seconds: float, timeout: float) -> None:
        self._contender = contender
        self._seconds = seconds
        self._timeout = timeout
        self._child: tuple[BaseProcess, Connection] | None = None

    def measure(self, model: Path, case: Path) -> Outcome:
        """Measure with empty shader caches, then start once more with what that left in them."""
        if self._contender.keeps_process:
            return self._ask(Job(model, case, self._seconds))
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
            cold = self._ask(Job(model, case, self._seconds, caches))
            if isinstance(cold, Failure):
                return cold
            warm = self._ask(Job(model, case, 0, caches))
        if isinstance(warm, Failure):
            return warm
        return replace(cold, warm_startup_ms=warm.startup_ms, error=max(cold.error, warm.error))

    def _ask(self, job: Job) -> Outcome:
        process, pipe = self._child or self._start()
        outcome: Outcome
        try:
            pipe.send(job)
            if pipe.poll(self._timeout):
                outcome = pipe.recv()
            else:
                process.kill()
                outcome = Failure(f"timed out after {self._timeout:g} s")
        except (EOFError, ConnectionError):
            process.join(EXIT_GRACE_SECONDS)
            outcome = Failure(f"crashed with exit code {process.exitcode}")
        if isinstance(outcome, Failure) or not self._contender.keeps_process:
            self.close()
        return outcome

    def close(self) -> None:
        if self._child is None:
            return
        process, pipe = self._child
        self._child = None
        pipe.close()
        process.join(EXIT_GRACE_SECONDS)
        process.kill()
        process.join()

    def _start(self) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(self._contender, theirs), daemon=True)
        process.start()
        theirs.close()
        self._child = (process, ours)
        return self._child


def _serve(contender: Contender, pipe: Connection) -> None:
    device = None
    while True:
        try:
            job = pipe.recv()
        except EOFError:
            return
        if job.caches:
            os.environ.update(dict.fromkeys(CACHE_VARIABLES, job.caches))
        try:
            device = contender.open() if device is None else device
            pipe.send(measure(contender, device, job.model, job.case, job.seconds))
        except Exception as error:
            pipe.send(Failure(f"{type(error).__name__}: {error}"))
