"""Time streams of requests whose shapes keep changing, beside the peer and the CPU provider."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench import command_line
from bench.artifacts import build_artifacts
from bench.contenders.webgpu import Fuselage
from bench.lineup import PROVIDERS, Provider, find_provider, nvidia_gpu_name
from bench.process import Child, Failure, Result
from bench.traffic import report
from bench.traffic.fixed_shape import measure_steady, measure_threads
from bench.traffic.replay import count_builds, replay
from bench.traffic.report import Outcome, Row
from bench.traffic.stream import Stream
from bench.traffic.streams import changing_streams, steady_streams
from bench.traffic.streams.sentences import SHORT_SENTENCE


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.traffic", description=__doc__)
    command_line.add_common_arguments(parser, PROVIDERS)
    add = parser.add_argument
    add("--requests", type=int, default=150, metavar="N", help="in each stream (%(default)s)")
    add("--ocr-wheel", type=Path, metavar="FILE", help="the wheel of rapidocr-onnxruntime 1.4.4")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--counters", action="store_true", help="also count our plans and pipelines, untimed")
    mode("--steady", action="store_true", help="feed each model one shape and give the median")
    mode("--threads", action="store_true", help="MiniLM's runs a second on 1 to 8 threads")
    arguments = parser.parse_args()
    if arguments.requests < 2:
        parser.error("--requests must be at least 2")
    if arguments.ocr_wheel and not arguments.ocr_wheel.is_file():
        parser.error(f"{arguments.ocr_wheel} does not exist")
    if arguments.steady or arguments.threads:
        arguments.requests = 1
    return arguments


def streams_and_header(arguments: argparse.Namespace) -> tuple[list[Stream], str]:
    if arguments.threads:
        return [SHORT_SENTENCE], report.THREADS_HEADER
    if arguments.steady:
        return steady_streams(arguments.ocr_wheel), report.STEADY_HEADER
    return changing_streams(arguments.ocr_wheel), report.REPLAY_HEADER


def from_cold(job: Callable[[], Result], arguments: argparse.Namespace) -> Result | Failure:
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as shader_caches,
        closing(Child(shader_caches, arguments.cores)) as child,
    ):
        return child.call(job, arguments.timeout)


def measure(stream: Stream, provider: Provider, arguments: argparse.Namespace) -> Outcome:
    cache, count = arguments.cache, arguments.requests
    if not (cache / stream.case(count).name).is_dir():
        return Failure("the model or its reference could not be built")
    if arguments.steady or arguments.threads:
        repeat = measure_steady if arguments.steady else measure_threads
        job: Callable[[], Outcome] = partial(repeat, stream, provider, arguments.seconds, cache)
        return from_cold(job, arguments)
    timed = from_cold(partial(replay, stream, provider, count, cache), arguments)
    if isinstance(timed, Failure) or not (arguments.counters and isinstance(provider, Fuselage)):
        return timed
    counts = from_cold(partial(count_builds, stream, provider, count, cache), arguments)
    return counts if isinstance(counts, Failure) else replace(timed, counts=counts)


def device_name(rows: list[Row]) -> str:
    outcomes = (outcome for row in rows for outcome in row.outcomes.values())
    names = {outcome.device for outcome in outcomes if not isinstance(outcome, Failure)} - {""}
    return ", ".join(sorted(names)) or nvidia_gpu_name() or "unknown"


def main() -> int:
    arguments = parse_arguments()
    known, header = streams_and_header(arguments)
    streams = command_line.select_rows({stream.name: stream for stream in known}, arguments.only)
    providers: dict[str, Provider] = {}
    if not arguments.prepare:
        providers = command_line.available_contenders(arguments, PROVIDERS, find_provider)
    cases = [stream.case(arguments.requests) for stream in streams]
    models = [stream.model for stream in streams]
    unbuilt = build_artifacts([*models, *cases], arguments.cache, arguments.jobs)
    if arguments.prepare:
        return 1 if unbuilt else 0

    table = command_line.table_output(arguments)
    print(header, file=table, flush=True)
    rows = []
    for stream in streams:
        outcomes = {name: measure(stream, found, arguments) for name, found in providers.items()}
        rows.append(Row(stream, outcomes))
        print(report.format_row(rows[-1]), file=table, flush=True)
    device = device_name(rows)
    print(f"\nDevice: {device}", file=table)
    if header == report.REPLAY_HEADER:
        print(report.REPLAY_LEGEND, file=table)
    command_line.write_json(arguments, report.format_json(rows, device))
    ours_failed = "ours" in providers and not all(row.is_correct("ours") for row in rows)
    return 1 if unbuilt or ours_failed else 0


if __name__ == "__main__":
    sys.exit(main())
