"""Measures rows for one contender, in a process of its own."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.contenders import Contender
from bench.measure import Outcome, measure
from bench.process import Child, Failure


class Worker:
    def __init__(
        self, contender: Contender, seconds: float, timeout: float, cores: int | None = None
    ) -> None:
        self._contender = contender
        self._seconds = seconds
        self._timeout = timeout
        self._cores = cores
        self._child: Child | None = None

    def measure(self, model: Path, case: Path) -> Outcome:
        """Measure with empty shader caches, then start once more with what that left in them."""
        if self._contender.keeps_process:
            return self._ask(model, case, self._seconds)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
            cold = self._ask(model, case, self._seconds, caches)
            if isinstance(cold, Failure):
                return cold
            warm = self._ask(model, case, 0, caches)
        if isinstance(warm, Failure):
            return warm
        return replace(cold, warm_startup_ms=warm.startup_ms, error=max(cold.error, warm.error))

    def _ask(self, model: Path, case: Path, seconds: float, caches: str = "") -> Outcome:
        self._child = self._child or Child(caches, self._cores)
        job = partial(measure, self._contender, model, case, seconds)
        outcome = self._child.call(job, self._timeout)
        if isinstance(outcome, Failure) or not self._contender.keeps_process:
            self.close()
        return outcome

    def close(self) -> None:
        if self._child is not None:
            self._child.close()
            self._child = None
