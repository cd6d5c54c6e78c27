"""`tools/dev.py diff-plans`. Everything that it makes is kept in build/plan-diff."""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import native
from plan_diff.compare import compare
from workspace import BUILD, CORES, ROOT, VENV, VirtualEnvironment, run

FOLDER = BUILD / "plan-diff"
CORPUS = FOLDER / "corpus"
DEVICES = ("lavapipe", "nvidia", "minimum")
TESTS = ["tests/operators", "tests/language", "tests/core", "-k", "not random_graphs"]
PATHS = {"PYTHONPATH": f"{ROOT}:{ROOT}/tools"}


def build_dry_library(source: Path, folder: Path) -> Path:
    native.configure(folder, source, FUSELAGE_CARGO_DIR=native.BUILD_FOLDER / "cargo")
    run("cmake", "--build", folder, "--target", "dry_library", "--parallel", str(CORES))
    return next(folder.glob("*dry_library.*"))


def _library_of(commit: str) -> Path:
    source = FOLDER / commit / "source"
    if not source.exists():
        run("git", "clone", "--quiet", "--shared", "--no-checkout", ROOT, source)
        run("git", "-C", source, "checkout", "--quiet", commit)
    return build_dry_library(source, FOLDER / commit / "build")


def record_networks(models: VirtualEnvironment) -> None:
    if not (CORPUS / "llama").exists():
        models.require("demo", "models")
        run(models.python, "-m", "plan_diff.record_networks", CORPUS, env=PATHS)


def record_corpus(library: Path, models: VirtualEnvironment | None) -> None:
    if not any(CORPUS.glob("test_*")):
        env = {"FUSELAGE_CORPUS": str(CORPUS), "FUSELAGE_LIBRARY": str(library)}
        env |= PATHS | {"FUSELAGE_DRY_DEVICE": "lavapipe"}
        quiet = ["-q", "--tb=no", "-rN", "-p", "plan_diff.record_tests"]
        with suppress(subprocess.CalledProcessError):  # Tests that count or compare fail here.
            run(VENV.python, "-m", "pytest", *quiet, *TESTS, env=env)
    if models:
        record_networks(models)


def generate(library: Path, corpus: Path, output: Path, devices: Iterable[str] = DEVICES) -> Path:
    def for_device(device: str) -> None:
        env = PATHS | {"FUSELAGE_DRY_DEVICE": device}
        run(VENV.python, "-m", "plan_diff.generate", library, corpus, output / device, env=env)

    shutil.rmtree(output, ignore_errors=True)
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(for_device, devices))
    return output


def diff_plans(arguments: list[str], models: VirtualEnvironment) -> None:
    parser = argparse.ArgumentParser(prog="tools/dev.py diff-plans")
    parser.add_argument(
        "commit", nargs="?", default="HEAD", help="to compare the working tree with"
    )
    parser.add_argument("--tests-only", action="store_true", help="export no networks (no PyTorch)")
    chosen = parser.parse_args(arguments)
    VENV.require("build", "demo", "test")
    command = ["git", "rev-parse", "--short", chosen.commit]
    commit = subprocess.check_output(command, cwd=ROOT, text=True).strip()
    ours = build_dry_library(ROOT, native.BUILD_FOLDER)
    record_corpus(ours, None if chosen.tests_only else models)
    before = generate(_library_of(commit), CORPUS, FOLDER / "before")
    if compare(before, generate(ours, CORPUS, FOLDER / "after"), FOLDER / "plans.diff"):
        sys.exit(1)
