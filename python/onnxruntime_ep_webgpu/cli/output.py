"""Tables for standard output, and progress for standard error."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

Result = dict[str, Any]

_QUIET_SECONDS = 1.0  # Work that ends sooner is not announced.
_LOG_INTERVAL_SECONDS = 10.0


def table(header: Sequence[str], rows: Iterable[Sequence[object]], right: int = 0) -> str:
    """Lay out columns; those numbered 1 to `right` are aligned to the right."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if 1 <= column <= right else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    )


def heading(result: Result) -> str:
    """Describe the model, device and inputs of a result."""
    lines = [f"Model:  {result['model']}", f"Device: {result['device']}"]
    lines += [
        f"Input:  {entry['name']} {entry['type']}{entry['shape']}, {entry['source']}"
        for entry in result["inputs"]
    ]
    return "\n".join(lines + [f"Note:   {note}" for note in result["notes"]])


@contextmanager
def progress(task: str | Callable[[], str]) -> Iterator[None]:
    """Show a slow task's name and age: in place on a terminal, and else as occasional lines."""
    started = time.monotonic()
    finished = threading.Event()
    terminal = sys.stderr.isatty()

    def report() -> None:
        pause, line = _QUIET_SECONDS, ""
        while not finished.wait(pause):
            name = task if isinstance(task, str) else task()
            shown = f"{name}... {time.monotonic() - started:.0f} s"
            line = shown.ljust(len(line)) if terminal else shown
            print(line, end="\r" if terminal else "\n", file=sys.stderr, flush=True)
            pause = _QUIET_SECONDS if terminal else _LOG_INTERVAL_SECONDS
        if terminal and line:
            print(" " * len(line), end="\r", file=sys.stderr, flush=True)

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        yield
    finally:
        finished.set()
        reporter.join()
