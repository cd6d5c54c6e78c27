"""Time Fuselage beside Microsoft's WebGPU provider (the peer) and PyTorch, checking all outputs."""

import argparse
import sys
from fnmatch import fnmatch
from pathlib import Path

from bench.artifacts import build_artifacts, usable_cores
from bench.lineup import CONTENDERS, UnavailableError, find_contender, nvidia_gpu_name
from bench.measure import Failure, Measurement, Outcome
from bench.report import Row, format_footer, format_header, format_json, format_row
from bench.worker import Worker
from bench.workload import TORCH_FILE, Workload
from bench.workloads import all_workloads

DEFAULT_CACHE = Path(__file__).resolve().parents[1] / "build" / "bench"


def comma_separated(text: str) -> list[str]:
    return text.split(",")


def key_and_value(text: str) -> tuple[str, str]:
    key, value = text.split("=", 1)
    return key, value


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("--only", type=comma_separated, action="extend", metavar="PATTERN",
        help="rows whose names contain a pattern, such as 'resnet,bert*f16'")  # fmt: skip
    add("--contenders", type=comma_separated, metavar=",".join(CONTENDERS),
        help="default: all that are available")  # fmt: skip
    add("--library", type=Path, help="ours; default: $FUSELAGE_LIBRARY, or the installed package's")
    add("--peer", type=Path, metavar="DIR", help="where the peer's wheel is installed or unzipped")
    add("--option", type=key_and_value, action="append", default=[], metavar="KEY=VALUE",
        help="a provider option for ours")  # fmt: skip
    add("--seconds", type=float, default=0.5, help="measuring time for each cell (%(default)s)")
    add("--timeout", type=float, default=60, help="seconds before a cell fails (%(default)s)")
    add("--cache", type=Path, default=DEFAULT_CACHE, help="folder for models and references")
    add("--jobs", type=int, default=usable_cores(), help="parallel exports (%(default)s)")
    add("--prepare", action="store_true", help="fill the cache and stop")
    add("--json", nargs="?", const="-", metavar="FILE", help="also write JSON (default: stdout)")
    arguments = parser.parse_args()
    if unknown := set(arguments.contenders or ()).difference(CONTENDERS):
        parser.error(f"unknown contenders: {', '.join(sorted(unknown))}")
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    return arguments


def select_workloads(patterns: list[str] | None) -> list[Workload]:
    known = all_workloads()
    chosen = [w for w in known if any(fnmatch(w.name, f"*{p}*") for p in patterns or [""])]
    if not chosen:
        sys.exit(f"No workload matches. They are: {', '.join(w.name for w in known)}")
    return chosen


def create_workers(arguments: argparse.Namespace) -> dict[str, Worker]:
    workers = {}
    for name in arguments.contenders or CONTENDERS:
        try:
            contender = find_contender(
                name, arguments.library, dict(arguments.option), arguments.peer
            )
            workers[name] = Worker(contender, arguments.seconds, arguments.timeout)
        except UnavailableError as error:
            if arguments.contenders or (name == "ours" and arguments.library):
                sys.exit(f"Cannot run {name}: {error}")
            print(f"Skipping {name}: {error}", file=sys.stderr)
    if not workers:
        sys.exit("There is nothing to measure.")
    return workers


def measure_row(workload: Workload, workers: dict[str, Worker], cache: Path) -> Row:
    model, case = cache / workload.model.name, cache / workload.case.name
    outcomes: dict[str, Outcome] = {}
    for name, worker in workers.items():
        if not (model.is_dir() and case.is_dir()):
            outcomes[name] = Failure("the model or its reference could not be built")
        elif name != "torch" or (model / TORCH_FILE).is_file():
            outcomes[name] = worker.measure(model, case)
    return Row(workload, outcomes)


def device_name(rows: list[Row]) -> str:
    outcomes = (outcome for row in rows for outcome in row.outcomes.values())
    names = {outcome.device for outcome in outcomes if isinstance(outcome, Measurement)} - {""}
    return ", ".join(sorted(names)) or nvidia_gpu_name() or "unknown"


def main() -> int:
    arguments = parse_arguments()
    workloads = select_workloads(arguments.only)
    workers = {} if arguments.prepare else create_workers(arguments)
    wanted = [artifact for w in workloads for artifact in (w.model, w.case)]
    unbuilt = build_artifacts(wanted, arguments.cache, arguments.jobs)
    if arguments.prepare:
        return 1 if unbuilt else 0

    table = sys.stderr if arguments.json == "-" else sys.stdout
    print(format_header(list(workers)), file=table, flush=True)
    rows = []
    for workload in workloads:
        rows.append(measure_row(workload, workers, arguments.cache))
        print(format_row(rows[-1], list(workers)), file=table, flush=True)
    for worker in workers.values():
        worker.close()
    device = device_name(rows)
    print(format_footer(rows, device), file=table)
    if arguments.json == "-":
        print(format_json(rows, device))
    elif arguments.json:
        Path(arguments.json).write_text(format_json(rows, device) + "\n")
    ours_failed = "ours" in workers and not all(row.is_correct("ours") for row in rows)
    return 1 if unbuilt or ours_failed else 0


if __name__ == "__main__":
    sys.exit(main())
