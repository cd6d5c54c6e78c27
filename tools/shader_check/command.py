"""`tools/dev.py check-shaders`. Everything that it makes is kept in build/shader-check."""

import argparse
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import debian
import native
from plan_diff.command import CORPUS, PATHS, build_dry_library, generate, record_corpus
from shader_check import compilers, dxc
from shader_check.coverage import unused_templates
from workspace import BUILD, CORES, ROOT, VENV, VirtualEnvironment, run

FOLDER = BUILD / "shader-check"
# The language that each of the dry library's devices is checked in.
LANGUAGES = {
    "d3d12": "cs_6_8",
    "minimum": "cs_6_2",
    "apple": "metal",
    "nvidia": "spv",
    "intel": "split.spv",
}
MORE_LANGUAGES = {"d3d12-nvidia": "cs_6_8"}
BATCH = 100


def write_samples() -> Path:
    corpus = FOLDER / "samples"
    shutil.rmtree(corpus, ignore_errors=True)
    run(VENV.python, "-m", "shader_check.samples", corpus, env=PATHS)
    return corpus


def _distinct_shaders(dumps: Path, known: set[str]) -> list[Path]:
    """Gather those that are not yet `known` in one folder, under their cases' names."""
    files = []
    for path in sorted(dumps.glob("*/*/*.wgsl")):
        text = path.read_text(encoding="utf-8")
        if text not in known:
            known.add(text)
            files.append(path.rename(dumps / "-".join(path.relative_to(dumps).parts)))
    return files


def _count_failures(shaders: list[Path], language: str) -> int:
    size = min(BATCH, len(shaders) // CORES + 1)
    batches = [shaders[start : start + size] for start in range(0, len(shaders), size)]
    with ThreadPoolExecutor(CORES) as pool:
        results = list(pool.map(lambda batch: compilers.check(batch, language), batches))
    failures = {shader: message for result in results for shader, message in result.items()}
    for shader, message in failures.items():
        print(f"{shader.relative_to(ROOT)}: {message.strip()[:600]}")
    return len(failures)


def check_shaders(arguments: list[str], models: VirtualEnvironment) -> None:
    parser = argparse.ArgumentParser(prog="tools/dev.py check-shaders")
    parser.add_argument("--tests", action="store_true", help="add the models of the tests")
    parser.add_argument("--all", action="store_true", help="and the benchmark's (needs PyTorch)")
    chosen = parser.parse_args(arguments)
    VENV.require("build", "demo", "test")
    library = build_dry_library(ROOT, native.BUILD_FOLDER)
    corpora, languages = [write_samples()], LANGUAGES
    if chosen.tests or chosen.all:
        record_corpus(library, models if chosen.all else None)
        corpora, languages = [*corpora, CORPUS], LANGUAGES | MORE_LANGUAGES
    shutil.rmtree(FOLDER / "dumps", ignore_errors=True)
    for corpus in corpora:
        generate(library, corpus, FOLDER / "dumps" / corpus.name, languages)
    for error in FOLDER.glob("dumps/samples/*/*/error.txt"):
        sys.exit(f"{error}: {error.read_text()}")

    compilers.translator()
    if debian.has_apt():
        dxc.runner()
    seen: dict[str, set[str]] = {language: set() for language in languages.values()}
    failures = 0
    for device, language in languages.items():
        for corpus in corpora:
            shaders = _distinct_shaders(FOLDER / "dumps" / corpus.name / device, seen[language])
            if language.startswith("cs_") and not debian.has_apt():
                print(f"{device}: skipped, as Wine comes from Debian's or Ubuntu's x64 packages")
                continue
            failed = _count_failures(shaders, language)
            print(
                f"{device}, {corpus.name}: {failed} of {len(shaders)} fail as {language}",
                flush=True,
            )
            failures += failed
    unused = unused_templates(ROOT / "src" / "kernels", set[str]().union(*seen.values()))
    for template in unused:
        print(f"{template.relative_to(ROOT)} needs a model in tools/shader_check/samples.py")
    if failures or unused:
        sys.exit(1)
