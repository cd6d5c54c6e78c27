"""`fuselage selftest`."""

import argparse
import inspect
import time
from collections.abc import Sequence
from contextlib import closing

from ..._devices import pick_device
from ..._errors import FuselageError
from ..._session import session
from ..output import Result, progress
from .case import Case
from .examiner import Examiner
from .families import FAMILIES
from .report import environment, fit_to_publish, render
from .worker import Worker

__all__ = ["render", "run"]

_OWN_OPTIONS = {"reportFile", "dumpDirectory", "enableF16Products"}


def _selected(wanted: Sequence[str]) -> list[tuple[str, str, Case]]:
    """Give the family, full name and case of each model that --only asks for."""
    every = [(f, f"{f}/{case.name}", case) for f, cases in FAMILIES.items() for case in cases()]
    for start in wanted:
        if not any(name.startswith(start) for _, name, _ in every):
            raise FuselageError(
                f'--only: no name begins with "{start}"; the families are {", ".join(FAMILIES)}'
            )
    return [entry for entry in every if entry[1].startswith(tuple(wanted) or "")]


def run(arguments: argparse.Namespace) -> Result:
    models = _selected(arguments.only)
    if arguments.list:
        return {"ok": True, "models": [name for _, name, _ in models]}
    options = dict(arguments.option)
    for key in options.keys() & {*_OWN_OPTIONS, *inspect.signature(session).parameters}:
        raise FuselageError(f"--option: {key} cannot be set for selftest")
    gpu = pick_device(arguments.device, options.get("powerPreference") == "low-power")
    result = environment(gpu)
    started = time.monotonic()
    cases: list[Result] = []
    families = {family: {"passed": 0, "failed": 0} for family, _, _ in models}
    task = "Opening the GPU"
    with progress(lambda: task), closing(Worker(int(gpu.ep_metadata["id"]))) as worker:
        examiner = Examiner(worker, result["device"]["features"], options)
        examiner.open_device()
        for number, (family, name, case) in enumerate(models, 1):
            task = f"Model {number} of {len(models)}, {name}"
            for found in examiner.examine(case):
                families[family]["passed" if found["ok"] else "failed"] += 1
                error = found["error"] and fit_to_publish(found["error"])
                cases.append({"name": name, **found, "error": error})
    return {
        "ok": all(case["ok"] for case in cases),
        **result,
        "distrusted": sorted(examiner.distrusted),
        "options": [fit_to_publish(f"{key}={value}") for key, value in options.items()],
        "seconds": round(time.monotonic() - started, 1),
        "families": families,
        "cases": cases,
    }
