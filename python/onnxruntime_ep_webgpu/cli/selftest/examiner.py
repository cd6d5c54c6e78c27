"""Tries a case with each of its kernels, and looks for the option that cures a failure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..._errors import FuselageError
from ..output import Result
from .case import Case
from .verdict import judge
from .worker import Job, Outcome, Worker

_ROUNDS = 3  # Each set of inputs runs this often, since a race may show only now and then.
# Those that cost least to do without come first; matrices go with subgroups or f16.
_FEATURES = ("immediates", "i64", "matrices", "subgroups", "f16")
_LISTS = ("disableFeatures", "forceChoices")


def _merged(*layers: Mapping[str, str]) -> dict[str, str]:
    """Later options replace earlier ones, but lists grow."""
    options: dict[str, str] = {}
    for key, value in (item for layer in layers for item in layer.items() if item[1]):
        options[key] = f"{options[key]},{value}" if key in _LISTS and key in options else value
    return options


@dataclass(frozen=True)
class _Attempt:
    outcome: Outcome
    error: str | None
    tolerance_used: float | None = None


class Examiner:
    def __init__(self, worker: Worker, features: Sequence[str], options: Mapping[str, str]) -> None:
        self.distrusted: set[str] = set()
        self._worker = worker
        self._options = {"poisonBuffers": "1", **options}
        disabled = options.get("disableFeatures", "").split(",")
        self._cures = [("disableFeatures", f) for f in _FEATURES if f in {*features} - {*disabled}]
        self._cures.append(("enableFusion", "0"))

    def open_device(self) -> None:
        """Raise what would fail every case alike: a bad option, or a GPU that does not open."""
        case = Case("open", "y = Neg(x)", {"x": np.ones(1, np.float32)}, np.negative)
        if error := self._worker.perform(Job(case.model(), [], self._options)).error:
            raise FuselageError(error)

    def examine(self, case: Case) -> Iterator[Result]:
        """Give a result for the provider's own choice of kernels, then for each other candidate."""
        waiting: list[tuple[str, ...]] = [()]
        seen: set[str] = set()
        for forced in waiting:  # A forced candidate can bring up other settings.
            choices = {"forceChoices": ",".join(forced)}
            attempt = self._attempt(case, choices)
            seen |= attempt.outcome.chosen
            fresh = {c for c in attempt.outcome.offered - seen if c.startswith(case.choices)}
            waiting += [(*forced, choice) for choice in sorted(fresh)]
            seen |= fresh
            result = {
                "forced": list(forced),
                "ok": attempt.error is None,
                "used_matrices": attempt.outcome.used_matrices,
                "tolerance_used": attempt.tolerance_used,
                "error": attempt.error,
            }
            yield result | (self._diagnose(case, choices) if attempt.error else {})

    def _diagnose(self, case: Case, choices: Mapping[str, str]) -> Result:
        # Any option would seem to cure a failure that does not come again.
        if self._attempt(case, choices).error is None:
            return {"repeats": False, "cure": None}
        for key, value in self._cures:
            if self._attempt(case, choices, {key: value}).error is None:
                return {"repeats": True, "cure": f"{key}={value}"}
        return {"repeats": True, "cure": None}

    def _attempt(self, case: Case, *options: Mapping[str, str]) -> _Attempt:
        feeds = case.feeds()
        outcome = self._worker.perform(
            Job(case.model(), feeds * _ROUNDS, _merged(self._options, case.options, *options))
        )
        self.distrusted.update(outcome.distrusted)
        if outcome.error is not None:
            return _Attempt(outcome, outcome.error)
        answers = [case.expected(feed) for feed in feeds] * _ROUNDS
        worst = 0.0
        for run, pair in enumerate(zip(outcome.outputs, answers, strict=True), 1):
            for name, actual, expected in zip(case.outputs.split(","), *pair, strict=True):
                share, fault = judge(actual, expected, case.tolerance)
                if fault:
                    return _Attempt(outcome, f"in {name} of run {run}, {fault}")
                worst = max(worst, share)
        return _Attempt(outcome, None, round(worst, 3))
