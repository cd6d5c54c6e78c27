"""Keeps a contender in its own process, so that a crash or a hang costs one cell."""

import multiprocessing
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from bench.contenders import Contender
from bench.measure import Failure, Outcome, measure

EXIT_GRACE_SECONDS = 3


class Worker:
    def __init__(self, contender: Contender, seconds: float, timeout: float) -> None:
        self._contender = contender
        self._seconds = seconds
        self._timeout = timeout
        self._child: tuple[BaseProcess, Connection] | None = None

    def measure(self, model: Path, case: Path) -> Outcome:
        process, pipe = self._child or self._start()
        outcome: Outcome
        try:
            pipe.send((model, case))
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
        process = context.Process(
            target=_serve, args=(self._contender, self._seconds, theirs), daemon=True
        )
        process.start()
        theirs.close()
        self._child = (process, ours)
        return self._child


def _serve(contender: Contender, seconds: float, pipe: Connection) -> None:
    device = None
    while True:
        try:
            model, case = pipe.recv()
        except EOFError:
            return
        try:
            device = contender.open() if device is None else device
            pipe.send(measure(contender, device, model, case, seconds))
        except Exception as error:
            pipe.send(Failure(f"{type(error).__name__}: {error}"))
