"""The operator suite's results, as a table and as JSON."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property

from bench.operators.ours import total_microseconds
from bench.operators.row import Operator
from bench.operators.timing import Dispatch, Timing, sample_error
from bench.process import Failure
from bench.report import MESSAGE_LIMIT, format_ratio
from bench.tensors import Tensors

LISTED_DISPATCHES = 16  # Beyond so many, those of one name share a line.

HEADER = (
    f"{'operator':24}{'ours us':>9}{'profile':>9}{'wall':>9}{'disp':>6}{'TFLOP/s':>8}{'error':>8}"
    f"{'torch us':>9}{'ratio':>8}{'target':>8}"
)


@dataclass(frozen=True)
class Result:
    operator: Operator
    variant: str
    ours: Timing | Failure | None
    torch: Timing | Failure | None
    expected: Tensors | Failure

    def error(self, outcome: Timing | Failure | None) -> float:
        if not isinstance(outcome, Timing) or isinstance(self.expected, Failure):
            return math.inf
        return sample_error(outcome.sample, self.expected)

    @cached_property
    def is_correct(self) -> bool:
        return self.error(self.ours) <= self.operator.tolerance

    @property
    def ratio(self) -> float | None:
        """PyTorch's time over ours. A wrong result of ours earns no ratio."""
        if isinstance(self.ours, Timing) and isinstance(self.torch, Timing) and self.is_correct:
            return self.torch.microseconds / self.ours.microseconds
        return None

    @property
    def tflops(self) -> float | None:
        if isinstance(self.ours, Timing) and self.operator.flop:
            return self.operator.flop / self.ours.microseconds / 1e6
        return None

    @property
    def met(self) -> bool | None:
        rate = self.operator.target_tflops
        reached, target = (self.tflops, rate) if rate else (self.ratio, self.operator.target)
        return reached >= target if reached and target and self.is_correct else None


def format_result(result: Result, kernels: bool) -> str:
    ours, rate = result.ours, result.operator.target_tflops
    cells = f"{format_time(ours):>9}"
    if isinstance(ours, Timing):
        error = f"{result.error(ours):.0e}{' ' if result.is_correct else '!'}"
        tflops = "-" if result.tflops is None else f"{result.tflops:.0f}"
        cells += f"{total_microseconds(ours.dispatches):9.1f}{ours.wall_microseconds:9.1f}"
        cells += f"{len(ours.dispatches):6}{tflops:>8}{error:>8}"
    target = f"{rate:g} TF" if rate else format_ratio(result.operator.target)
    verdict = {None: "", True: "met", False: "short"}[result.met]
    line = (
        f"{result.operator.name:24}{cells:49}{format_time(result.torch):>9}"
        f"{format_ratio(result.ratio):>8}{target:>8} {verdict:5} {result.variant}"
    )
    lines = [line.rstrip(), *_notes(result)]
    if kernels and isinstance(ours, Timing):
        lines += format_dispatches(ours.dispatches)
    return "\n".join(lines)


def format_time(outcome: Timing | Failure | None) -> str:
    if isinstance(outcome, Timing):
        return f"{outcome.microseconds:.1f}"
    return "-" if outcome is None else "failed"


def format_note(subject: str, text: str) -> str:
    return f"    {subject}: {' '.join(text.split())[:MESSAGE_LIMIT]}"


def format_dispatches(dispatches: tuple[Dispatch, ...]) -> list[str]:
    if len(dispatches) <= LISTED_DISPATCHES:
        return [f"{each.microseconds:33.1f}  {each.kernel}" for each in dispatches]
    by_name = defaultdict(list)
    for dispatch in dispatches:
        by_name[dispatch.kernel].append(dispatch.microseconds)
    return [f"{sum(times):33.1f}  {name} (x{len(times)})" for name, times in by_name.items()]


def format_footer(results: list[Result], device: str) -> str:
    verdicts = [result.met for result in results if result.met is not None]
    return f"\nDevice: {device}\n{sum(verdicts)} of {len(verdicts)} targets met"


def format_json(results: list[Result], device: str) -> str:
    def cell(result: Result, outcome: Timing | Failure | None) -> dict[str, object] | None:
        if outcome is None:
            return None
        error = result.error(outcome)
        return outcome_json(outcome) | {"error": None if error == math.inf else error}

    rows = [
        {
            "operator": result.operator.name,
            "variant": result.variant,
            "tolerance": result.operator.tolerance,
            "correct": result.is_correct,
            "ratio": result.ratio,
            "target": result.operator.target,
            "tflops": result.tflops,
            "target_tflops": result.operator.target_tflops,
            "met": result.met,
            "ours": cell(result, result.ours),
            "torch": cell(result, result.torch),
        }
        for result in results
    ]
    return json.dumps({"device": device, "rows": rows}, indent=2)


def outcome_json(outcome: Timing | Failure) -> dict[str, object]:
    return {key: value for key, value in asdict(outcome).items() if key != "sample"}


def _notes(result: Result) -> Iterator[str]:
    outcomes = {"ours": result.ours, "torch": result.torch, "reference": result.expected}
    for name, outcome in outcomes.items():
        if isinstance(outcome, Failure):
            yield format_note(name, outcome.failure)
    if isinstance(result.torch, Timing):
        if result.torch.note:
            yield format_note("torch", result.torch.note)
        if (error := result.error(result.torch)) > result.operator.tolerance:
            yield format_note("torch", f"its own error is {error:.0e}")
