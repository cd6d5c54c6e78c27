"""Compares two folders of dumps by what reaches the GPU: shaders, their order and their sizes."""

import difflib
import re
from collections import Counter
from pathlib import Path


def _dispatches(plan: Path) -> list[tuple[str, str]]:
    """Give each step's kernel and workgroups, and its shader."""
    steps = re.findall(r"^step (\d+): (.*? \S*groups),", (plan / "plan.txt").read_text(), re.M)
    return [(line, (plan / f"step{number}.wgsl").read_text()) for number, line in steps]


def _contents(case: Path) -> list[tuple[str, str]]:
    plans = sorted(case.glob("plan*"), key=lambda plan: int(plan.name[4:]))
    errors = [("error", path.read_text()) for path in case.glob("error.txt")]
    return [entry for plan in plans for entry in [("plan", ""), *_dispatches(plan)]] + errors


def _kind_of_change(old: list[tuple[str, str]], new: list[tuple[str, str]]) -> str:
    if Counter(old) == Counter(new):
        return "the same dispatches in another order"
    if Counter(line for line, _ in old) == Counter(line for line, _ in new):
        return "the same kernels with other shader text"
    return "other kernels"


def compare(before: Path, after: Path, diff_file: Path) -> int:
    """Print the cases that differ, write how to `diff_file`, and return their count."""
    cases = sorted(path.relative_to(after) for path in after.glob("*/*"))
    changed = 0
    with diff_file.open("w") as diff:
        for case in cases:
            old, new = _contents(before / case), _contents(after / case)
            if old == new:
                continue
            changed += 1
            print(f"{case}: {_kind_of_change(old, new)}")
            lines = [
                "".join(f"== {line}\n{shader}" for line, shader in side).splitlines(keepends=True)
                for side in (old, new)
            ]
            diff.writelines(difflib.unified_diff(lines[0], lines[1], str(case), str(case), n=1))
    print(f"{changed} of {len(cases)} cases differ; see {diff_file}")
    return changed
