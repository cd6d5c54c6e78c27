"""Checks that src/ keeps its layers, and that each of its files compiles alone."""

import graphlib
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workspace import CORES

# What each folder may include, beside itself and base.
LAYERS = {
    "base": set[str](),
    "gpu": set(),
    "graph": set(),
    "primitives": {"graph"},
    "onnx": {"graph", "primitives"},
    "passes": {"graph", "primitives"},
    "kernels": {"graph", "primitives"},
    "select": {"graph", "primitives", "kernels"},
    "compile": {"gpu", "graph", "onnx", "passes", "kernels", "select"},
    "runtime": {"gpu", "graph", "onnx", "select", "compile"},
    "ep": {"gpu", "onnx", "runtime"},
}
# These say what is computed, on any device.
BLIND_LAYERS = {"primitives", "onnx", "passes"}
DEVICE_HEADER = "base/target.h"
# Most files start by including this, and it takes longer to compile than they do.
COMMON_HEADER = "graph/graph.h"


def _includes(source: Path) -> dict[str, list[str]]:
    return {
        path.relative_to(source).as_posix(): re.findall(
            r'^#include "(.+)"', path.read_text(encoding="utf-8"), re.M
        )
        for path in sorted(source.rglob("*"))
        if path.suffix in {".h", ".cc"} and "target" not in path.relative_to(source).parts[:-1]
    }


def include_faults(source: Path) -> list[str]:
    includes = _includes(source)
    try:
        order = list(graphlib.TopologicalSorter(includes).static_order())
    except graphlib.CycleError as error:
        return [f"includes go in a circle: {' <- '.join(error.args[1])}"]
    faults = []
    sees_device = {DEVICE_HEADER}
    for name in order:
        layer = name.split("/")[0]
        allowed = LAYERS.get(layer, set()) | {layer, "base"}
        included = includes.get(name, [])
        faults += [f"{name} includes {h}" for h in included if h.split("/")[0] not in allowed]
        if sees_device.intersection(included):
            sees_device.add(name)
            if layer in BLIND_LAYERS:
                faults.append(f"{name} comes to include {DEVICE_HEADER}")
    return faults


def check_includes(source: Path) -> None:
    if faults := include_faults(source):
        sys.exit("\n".join(["The layers of docs/architecture.md are not kept:", *faults]))


def check_files_compile_alone(source: Path, build: Path) -> None:
    """The build compiles a folder as one file, which hides a missing include."""
    database = json.loads((build / "compile_commands.json").read_bytes())
    words = shlex.split(next(e["command"] for e in database if "embedded_" in e["file"]))
    command = [*words[: words.index("-o")], "-w"]
    prelude = build / "common.h"
    prelude.write_text(f'#include "{COMMON_HEADER}"\n')
    subprocess.run([*command, "-x", "c++-header", prelude, "-o", f"{prelude}.gch"], check=True)
    includes = _includes(source)
    # A header that some file includes first is checked with that file.
    covered = {included[0] for included in includes.values() if included}
    names = [name for name in includes if name not in covered]
    print(f"+ compile alone ({len(names)} files)", file=sys.stderr, flush=True)

    def reaches_common(name: str) -> bool:
        return name == COMMON_HEADER or any(map(reaches_common, includes.get(name, [])))

    def compile_alone(name: str) -> int:
        shortcut = ["-include", str(prelude)] * any(map(reaches_common, includes[name][:1]))
        return subprocess.call([*command, *shortcut, "-fsyntax-only", "-x", "c++", source / name])

    with ThreadPoolExecutor(CORES) as pool:
        codes = list(pool.map(compile_alone, names))
    if failed := [name for name, code in zip(names, codes, strict=True) if code != 0]:
        sys.exit(f"These do not compile alone: {', '.join(failed)}")
