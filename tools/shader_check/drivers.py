"""`tools/dev.py check-drivers`: Mesa's drivers compile our shaders for GPUs that are not there.

Mesa's drm-shim stands in for the kernel's side of the driver. Nothing executes.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import native
from debian import debian_prefix
from plan_diff.command import CORPUS, PATHS, record_networks
from shader_check.command import FOLDER, write_samples
from workspace import ROOT, VENV, VirtualEnvironment


@dataclass(frozen=True)
class Chip:
    driver: str
    shim: str
    environment: dict[str, str]
    features: frozenset[str]


def _radeon(name: str, *features: str) -> Chip:
    environment = {"AMDGPU_GPU_ID": name, "RADV_DEBUG": "shaderstats,asm"}
    return Chip("radeon", "amdgpu", environment, frozenset({"f16", "subgroups", *features}))


CHIPS = {
    "navi21": _radeon("navi21"),
    "navi31": _radeon("navi31", "matrices"),
    "gfx1201": _radeon("gfx1201", "matrices"),
    "adreno740": Chip(
        "freedreno", "freedreno", {"FD_GPU_ID": "740"}, frozenset({"f16", "subgroups"})
    ),
}


def _start(chip: Chip, output: Path, corpora: list[Path]) -> subprocess.Popen[str]:
    packages = ("mesa-vulkan-drivers", "mesa-drm-shim")
    mesa = debian_prefix("mesa", *packages, suites=("trixie", "trixie-backports")) / "usr"
    libraries = mesa / "lib" / "x86_64-linux-gnu"
    # This Mesa may need a newer C library than the system's, so its own loader starts Python.
    command: list[str | Path] = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries]
    command += ["--preload", libraries / f"lib{chip.shim}_noop_drm_shim.so"]
    command += ["--argv0", VENV.python, VENV.python, "-m", "shader_check.on_shim"]
    command += [native.library_environment()["FUSELAGE_LIBRARY"], output, *corpora]
    manifest = next((mesa / "share/vulkan/icd.d").glob(f"{chip.driver}_icd*.json"))
    env = {"VK_DRIVER_FILES": str(manifest), "MESA_SHADER_CACHE_DISABLE": "true"}
    env |= {"FUSELAGE_CACHE_DIR": ""} | PATHS | chip.environment
    return subprocess.Popen(
        command, cwd=ROOT, env=os.environ | env, stderr=subprocess.PIPE, text=True, errors="replace"
    )


def _read_report(lines: Iterable[str]) -> tuple[set[str], dict[str, Counter[str]]]:
    """Give the device's features, and what RADV says of each case's shaders."""
    features: set[str] = set()
    cases: dict[str, Counter[str]] = {}
    counts: Counter[str] = Counter()
    for line in lines:
        if line.startswith("features: "):
            features = set(line.split()[1].split(","))
        elif line.startswith("case: "):
            counts = cases.setdefault(line.split()[1], Counter())
        elif "v_wmma" in line:
            counts["matrix instructions"] += 1
        elif spilled := re.match(r"Spilled ([SV]GPRs): (\d+)", line):
            counts["shaders"] += spilled[1] == "VGPRs"
            counts[f"spilled {spilled[1]}"] += int(spilled[2])
    return features, cases


def _faults(name: str, corpora: list[Path]) -> list[str]:
    chip, output = CHIPS[name], FOLDER / name
    shutil.rmtree(output, ignore_errors=True)
    with _start(chip, output, corpora) as process:
        features, cases = _read_report(process.stderr or ())
    faults = [f"has no {feature}" for feature in chip.features - features]
    if process.returncode != 0:
        faults.append(f"ended with {process.returncode} after {len(cases)} cases")
    for case, counts in cases.items():
        faults += [f"{case}: {error.read_text()}" for error in (output / case).glob("error.txt")]
        if counts["spilled VGPRs"]:
            faults.append(f"{case} spills {counts['spilled VGPRs']} vector registers")
        plans = "".join(plan.read_text() for plan in (output / case).glob("*/plan.txt"))
        if re.search("(matmul|attention) matrix", plans) and not counts["matrix instructions"]:
            faults.append(f"{case} plans matrix kernels, but has no matrix instruction")
    totals = sum(cases.values(), Counter[str]())
    if "matrices" in chip.features and not totals["matrix instructions"]:
        faults.append("has no matrix instruction")
    if chip.driver == "radeon" and not totals["shaders"]:
        faults.append("reported on no shader")
    print(f"{name}: {','.join(sorted(features))}; {len(cases)} models", end="")
    print("".join(f", {count} {what}" for what, count in sorted(totals.items())), flush=True)
    return [f"{name} {fault}" for fault in faults]


def check_drivers(arguments: list[str], models: VirtualEnvironment) -> None:
    parser = argparse.ArgumentParser(prog="tools/dev.py check-drivers")
    parser.add_argument("--chip", action="append", choices=CHIPS, help="default: all of them")
    parser.add_argument("--all", action="store_true", help="add the benchmark (needs PyTorch)")
    chosen = parser.parse_args(arguments)
    VENV.require("build", "demo", "test")
    native.build(native.LIBRARY_TARGET)
    corpora = [write_samples()]
    if chosen.all:
        record_networks(models)
        corpora.append(CORPUS)
    if faults := [fault for name in chosen.chip or CHIPS for fault in _faults(name, corpora)]:
        sys.exit("\n".join(faults))
