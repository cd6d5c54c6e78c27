"""`fuselage tune`."""

import argparse
from typing import Any

from .._session import session
from .output import Result, progress, table
from .trial import read_report, report_file

# `y = Neg(x)` on one float. Tuning happens as a session opens, whatever its model.
_ANY_MODEL = bytes.fromhex(
    "08083a320a0b0a017812017922034e65671201675a0f0a0178120a0a08080112"
    "040a020801620f0a0179120a0a08080112040a0208014202100d"
)


def run(arguments: argparse.Namespace) -> Result:
    with report_file() as path, progress("Timing the kernels"):
        options: dict[str, Any] = dict(arguments.option) | {"tune": "again", "reportFile": path}
        gpu = session(_ANY_MODEL, arguments.device, **options)
        tuning = read_report(path)["tuning"]
    return {"ok": True, "device": gpu.placement.device, **tuning}


def render(result: Result) -> str:
    summary = [
        f"Device:        {result['device']}",
        f"Compute units: {result['compute_units']}",
        f"One dispatch:  {result['dispatch_microseconds']:.1f} us",
        f"Memory:        {result['gigabytes_a_second']:.0f} GB/s",
        f"Matrix units:  {'used' if result['matrix_units'] else 'absent, or no quicker'}",
    ]
    rows = [
        (
            tile["tile"],
            f"{tile['gflops']:.0f}",
            f"{tile['slab_microseconds']:.2f}",
            tile["resident"],
        )
        for tile in sorted(result["tiles"], key=lambda tile: -tile["gflops"])
    ]
    header = ("Tile", "Peak GFLOP/s", "Slab, us", "At once")
    return "\n".join([*summary, "", table(header, rows, right=3)])
