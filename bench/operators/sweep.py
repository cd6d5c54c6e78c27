"""Times ours along each series, to find the sizes at which less work takes longer."""

import json
import textwrap
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial

from bench.operators import ours
from bench.operators.report import format_dispatches, format_note, format_time, outcome_json
from bench.operators.series import Series
from bench.operators.timing import FIRST_WARM_UP_SECONDS, Timing
from bench.process import Failure
from bench.station import Station

LONGEST_RATIO = 1.3


@dataclass(frozen=True)
class Cliff:
    size: int
    larger_size: int
    ratio: float  # The smaller size's time over the larger's.


def find_cliffs(times: dict[int, float]) -> list[Cliff]:
    """Compare each size with the quickest larger one, so that a slow stretch shows in full."""
    cliffs = []
    for size in sorted(times)[:-1]:
        quickest = min((other for other in times if other > size), key=times.__getitem__)
        if times[size] > LONGEST_RATIO * times[quickest]:
            cliffs.append(Cliff(size, quickest, times[size] / times[quickest]))
    return cliffs


@dataclass(frozen=True)
class Curve:
    series: str
    variant: str
    outcomes: dict[int, Timing | Failure]

    @property
    def times(self) -> dict[int, float]:
        return {size: x.microseconds for size, x in self.outcomes.items() if isinstance(x, Timing)}

    @property
    def is_complete(self) -> bool:
        return len(self.times) == len(self.outcomes)


def curves(
    station: Station, chosen: list[Series], variants: dict[str, dict[str, str]], seconds: float
) -> Iterator[Curve]:
    # A series at a time, which bounds the memory and prints the first results early.
    for series in chosen:
        for label, options in variants.items():
            subjects = {size: _subject(series, size, label, options) for size in series.sizes}
            for subject in subjects.values():
                station.ahead(partial(ours.start, subject))
            for _ in subjects:
                station.ahead(ours.await_one)
            outcomes: dict[int, Timing | Failure] = {}
            for size, subject in subjects.items():
                duration = seconds if outcomes else max(seconds, FIRST_WARM_UP_SECONDS)
                station.call(partial(ours.keep_busy, subjects[max(subjects)], duration))
                outcomes[size] = station.call(partial(ours.measure, subject, seconds))
            yield Curve(series.name, label, outcomes)


def _subject(series: Series, size: int, label: str, options: dict[str, str]) -> ours.Subject:
    model, inputs = partial(series.model, size), partial(series.make_inputs, size)
    return ours.Subject(f"{series.name} {size} {label}", model, inputs, options, profile_only=True)


def format_curve(curve: Curve, kernels: bool) -> str:
    lines = [f"{curve.series} {curve.variant}".rstrip() + " (size:microseconds)"]
    cells = " ".join(f"{size}:{format_time(outcome)}" for size, outcome in curve.outcomes.items())
    lines += textwrap.wrap(cells, 100, initial_indent="  ", subsequent_indent="  ")
    for cliff in find_cliffs(curve.times):
        lines.append(f"  ! {cliff.size} takes {cliff.ratio:.2f}x as long as {cliff.larger_size}")
        outcome = curve.outcomes[cliff.size]
        if kernels and isinstance(outcome, Timing):
            lines += format_dispatches(outcome.dispatches)
    for size, outcome in curve.outcomes.items():
        if isinstance(outcome, Failure):
            lines.append(format_note(str(size), outcome.failure))
    return "\n".join(lines)


def format_json(results: list[Curve], device: str) -> str:
    entries = [
        {
            "series": curve.series,
            "variant": curve.variant,
            "points": [{"size": size} | outcome_json(x) for size, x in curve.outcomes.items()],
            "cliffs": [asdict(cliff) for cliff in find_cliffs(curve.times)],
        }
        for curve in results
    ]
    return json.dumps({"device": device, "sweeps": entries}, indent=2)
