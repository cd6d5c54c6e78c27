"""Runs the rows: everything is exported and compiled side by side, then timed one at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.artifacts import Artifact, build_artifacts
from bench.operators import ours, pytorch
from bench.operators.report import Result
from bench.operators.row import Operator
from bench.operators.timing import FIRST_WARM_UP_SECONDS, Timing
from bench.process import Failure
from bench.station import Station
from bench.tensors import Tensors, load_tensors
from bench.workload import MODEL_FILE


@dataclass(frozen=True)
class Suite:
    operators: list[Operator]
    variants: dict[str, dict[str, str]]  # Provider options, by their label.
    cache: Path
    seconds: float
    fuselage: Station | None
    torch: Station | None  # Needed for timing PyTorch, and for references that the cache lacks.
    times_torch: bool

    def prepare(self, jobs: int) -> bool:
        """Return whether every model and reference is in the cache."""
        self.cache.mkdir(parents=True, exist_ok=True)
        for operator in self.operators:
            self._start_torch(operator)
            if (self.cache / operator.model.name).is_dir():
                self._start_ours(operator.model)
        models = [operator.model for operator in self.operators]
        unbuilt = build_artifacts(
            models, self.cache, jobs, "bench.operators.export", self._start_ours
        )
        if self.fuselage:
            for _ in range(len(self.operators) * len(self.variants)):
                self.fuselage.ahead(ours.await_one)
        for station in filter(None, [self.fuselage, self.torch]):
            station.settle()
        return not unbuilt and all(o.expected_file(self.cache).is_file() for o in self.operators)

    def results(self) -> Iterator[Result]:
        seconds = max(self.seconds, FIRST_WARM_UP_SECONDS)
        for operator in self.operators:
            expected = self._expected(operator)
            torch = None
            if self.torch and self.times_torch:
                torch = self.torch.call(partial(pytorch.measure, operator, seconds))
                seconds = self.seconds
            for label, subject in self._subjects(operator).items():
                yield Result(operator, label, self._time(subject, seconds), torch, expected)
                seconds = self.seconds

    def _subjects(self, operator: Operator) -> dict[str, ours.Subject]:
        model = self.cache / operator.model.name / MODEL_FILE
        return {
            label: ours.Subject(f"{operator.name} {label}", model, operator.make_inputs, options)
            for label, options in self.variants.items()
        }

    def _start_ours(self, model: Artifact) -> None:
        if self.fuselage:
            operator = next(each for each in self.operators if each.model == model)
            for subject in self._subjects(operator).values():
                self.fuselage.ahead(partial(ours.start, subject))

    def _start_torch(self, operator: Operator) -> None:
        path = operator.expected_file(self.cache)
        if self.torch and not path.is_file():
            self.torch.ahead(partial(pytorch.write_reference, operator, path))
        if self.torch and self.times_torch:
            self.torch.ahead(partial(pytorch.prepare, operator))

    def _expected(self, operator: Operator) -> Tensors | Failure:
        path = operator.expected_file(self.cache)
        if self.torch and not path.is_file():
            failure = self.torch.call(partial(pytorch.write_reference, operator, path))
            if failure:
                return failure
        return load_tensors(path)

    def _time(self, subject: ours.Subject, seconds: float) -> Timing | Failure | None:
        if self.fuselage is None:
            return None
        return self.fuselage.call(partial(ours.measure, subject, seconds))
