"""Time single operators on the GPU beside PyTorch's CUDA kernels, checking their outputs."""

import argparse
import sys
import time
from contextlib import ExitStack, closing

from bench import command_line
from bench.contenders import cuda_graph
from bench.lineup import find_contender
from bench.operators import ours, pytorch, report, sweep
from bench.operators.rows import OPERATORS
from bench.operators.series import SERIES
from bench.operators.suite import Suite
from bench.station import Station

SWEEP_SHARE = 0.25  # Of --seconds, as a sweep has many points.
CONTENDERS = ("ours", "torch")
TORCH_TIMEOUT = 90  # Its first calls load large libraries, and a reference may be on the CPU.


def option_set(text: str) -> tuple[str, dict[str, str]]:
    return text, dict(map(command_line.key_and_value, text.split()))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.operators", description=__doc__)
    command_line.add_common_arguments(parser, CONTENDERS)
    parser.set_defaults(seconds=0.02, timeout=30)
    add = parser.add_argument
    add("--variant", type=option_set, action="append", default=[], metavar="'KEY=VALUE ...'",
        help="also time ours with these provider options")  # fmt: skip
    add("--sweep", action="store_true", help="instead, find where less work takes ours longer")
    add("--kernels", action="store_true", help="list our dispatches")
    add("--no-torch", dest="contenders", action="store_const", const=["ours"],
        help="the same as --contenders ours")  # fmt: skip
    arguments = parser.parse_args()
    if arguments.sweep and arguments.prepare:
        parser.error("--sweep caches nothing, so there is nothing to --prepare")
    return arguments


def variants(arguments: argparse.Namespace) -> dict[str, dict[str, str]]:
    common = dict(arguments.option)
    return {"": common} | {label: common | options for label, options in arguments.variant}


def device_name(*stations: Station | None) -> str:
    names = (station.device for station in stations if station)
    return next((name for name in names if name and isinstance(name, str)), "unknown")


def run_sweep(arguments: argparse.Namespace, stations: ExitStack) -> bool:
    chosen = command_line.select_rows({each.name: each for each in SERIES}, arguments.only)
    arguments.contenders = ["ours"]
    contender = command_line.available_contenders(arguments, CONTENDERS, find_contender)["ours"]
    station = Station(contender.open, ours.probe, arguments.timeout, arguments.cores)
    stations.enter_context(closing(station))
    table = command_line.table_output(arguments)
    curves = []
    for curve in sweep.curves(
        station, chosen, variants(arguments), arguments.seconds * SWEEP_SHARE
    ):
        curves.append(curve)
        print(sweep.format_curve(curve, arguments.kernels), file=table, flush=True)
    print(f"\nDevice: {device_name(station)}", file=table, flush=True)
    command_line.write_json(arguments, sweep.format_json(curves, device_name(station)))
    return all(curve.is_complete for curve in curves)


def run_suite(arguments: argparse.Namespace, stations: ExitStack) -> bool:
    started = time.perf_counter()
    operators = command_line.select_rows({each.name: each for each in OPERATORS}, arguments.only)
    contenders = (
        {}
        if arguments.prepare
        else command_line.available_contenders(arguments, CONTENDERS, find_contender)
    )
    fuselage = torch = None
    if "ours" in contenders:
        fuselage = Station(contenders["ours"].open, ours.probe, arguments.timeout, arguments.cores)
        stations.enter_context(closing(fuselage))
    cached = all(operator.expected_file(arguments.cache).is_file() for operator in operators)
    if "torch" in contenders or not cached:
        timeout = max(arguments.timeout, TORCH_TIMEOUT)
        torch = Station(pytorch.open_device, cuda_graph.probe, timeout, arguments.cores)
        stations.enter_context(closing(torch))
    suite = Suite(
        operators,
        variants(arguments),
        arguments.cache,
        arguments.seconds,
        fuselage,
        torch,
        times_torch="torch" in contenders,
    )
    complete = suite.prepare(arguments.jobs)
    print(f"Prepared in {time.perf_counter() - started:.1f} s", file=sys.stderr, flush=True)
    if arguments.prepare:
        return complete

    table = command_line.table_output(arguments)
    print(report.HEADER, file=table, flush=True)
    results = []
    for result in suite.results():
        results.append(result)
        print(report.format_result(result, arguments.kernels), file=table, flush=True)
    device = device_name(fuselage, torch)
    print(report.format_footer(results, device), file=table, flush=True)
    command_line.write_json(arguments, report.format_json(results, device))
    return fuselage is None or all(result.is_correct for result in results)


def main() -> int:
    arguments = parse_arguments()
    with ExitStack() as stations:
        run = run_sweep if arguments.sweep else run_suite
        return 0 if run(arguments, stations) else 1


if __name__ == "__main__":
    sys.exit(main())
