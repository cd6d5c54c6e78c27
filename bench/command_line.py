"""What the benchmark's commands have in common."""

import argparse
import sys
from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import TextIO, TypeVar

from bench.artifacts import usable_cores
from bench.lineup import UnavailableError

Item = TypeVar("Item")

DEFAULT_CACHE = Path(__file__).resolve().parents[1] / "build" / "bench"


def comma_separated(text: str) -> list[str]:
    return text.split(",")


def key_and_value(text: str) -> tuple[str, str]:
    key, value = text.split("=", 1)
    return key, value


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def core_count(text: str) -> int:
    if sys.platform != "linux":
        raise argparse.ArgumentTypeError("needs Linux")
    if positive(text) > usable_cores():
        raise argparse.ArgumentTypeError(f"only {usable_cores()} cores are available")
    return int(text)


def add_common_arguments(parser: argparse.ArgumentParser, contenders: Sequence[str]) -> None:
    def contender_names(text: str) -> list[str]:
        if unknown := set(comma_separated(text)).difference(contenders):
            raise argparse.ArgumentTypeError(f"unknown contenders: {', '.join(sorted(unknown))}")
        return comma_separated(text)

    add = parser.add_argument
    add("--only", type=comma_separated, action="extend", metavar="PATTERN",
        help="rows whose names contain a pattern, such as 'minilm,bert*f16'")  # fmt: skip
    add("--contenders", type=contender_names, metavar=",".join(contenders),
        help="default: all that are available")  # fmt: skip
    add("--library", type=Path, help="ours; default: $FUSELAGE_LIBRARY, or the installed package's")
    parser.set_defaults(peer=None)
    if "peer" in contenders:
        add("--peer", type=Path, metavar="DIR", help="where its wheel is installed or unzipped")
    add("--option", type=key_and_value, action="append", default=[], metavar="KEY=VALUE",
        help="a provider option for ours")  # fmt: skip
    add("--cores", type=core_count, metavar="N", help="pin each contender's process to N cores")
    add("--seconds", type=float, default=0.5, help="measuring time for one shape (%(default)s)")
    add("--timeout", type=float, default=60, help="seconds before a cell fails (%(default)s)")
    add("--cache", type=Path, default=DEFAULT_CACHE, help="folder for models and references")
    add("--jobs", type=positive, default=usable_cores(), help="parallel exports (%(default)s)")
    add("--prepare", action="store_true", help="fill the cache and stop")
    add("--json", nargs="?", const="-", metavar="FILE", help="also write JSON (default: stdout)")


def select_rows(known: dict[str, Item], patterns: list[str] | None) -> list[Item]:
    names = [name for name in known if any(fnmatch(name, f"*{p}*") for p in patterns or [""])]
    if not names:
        sys.exit(f"No row matches. They are: {', '.join(known)}")
    return [known[name] for name in names]


def available_contenders(
    arguments: argparse.Namespace,
    names: Sequence[str],
    find: Callable[[str, Path | None, dict[str, str], Path | None], Item],
) -> dict[str, Item]:
    found = {}
    for name in arguments.contenders or names:
        try:
            found[name] = find(name, arguments.library, dict(arguments.option), arguments.peer)
        except UnavailableError as error:
            if arguments.contenders or (name == "ours" and arguments.library):
                sys.exit(f"Cannot run {name}: {error}")
            print(f"Skipping {name}: {error}", file=sys.stderr)
    if not found:
        sys.exit("There is nothing to measure.")
    return found


def table_output(arguments: argparse.Namespace) -> TextIO:
    return sys.stderr if arguments.json == "-" else sys.stdout


def write_json(arguments: argparse.Namespace, text: str) -> None:
    if arguments.json == "-":
        print(text)
    elif arguments.json:
        Path(arguments.json).write_text(text + "\n")
