"""Cached folders, built in parallel in dependency order."""

import multiprocessing
import os
import shutil
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

# Imported once and inherited by every builder, as importing costs about as much as an export.
PRELOADED_MODULE = "bench.networks.export"

# Builders run side by side, one core each, and must not open the GPU.
BUILDER_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


@dataclass(frozen=True)
class Artifact:
    """The folder `name` in the cache, which `build(folder, *folders_of_needs)` fills."""

    name: str
    build: Callable[..., None] = field(compare=False)
    needs: tuple["Artifact", ...] = field(default=(), compare=False)
    cost: float = field(default=1, compare=False)  # Rough seconds; only orders the work.


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def build_artifacts(
    wanted: Iterable[Artifact],
    cache: Path,
    jobs: int,
    preload: str = PRELOADED_MODULE,
    on_built: Callable[[Artifact], None] = lambda _: None,
) -> set[Artifact]:
    """Build what the cache lacks, and return the artifacts that could not be built."""
    cache.mkdir(parents=True, exist_ok=True)
    waiting = _missing_longest_chain_first(wanted, cache)
    running: dict[Artifact, BaseProcess] = {}
    failed: set[Artifact] = set()
    started = time.perf_counter()
    while waiting or running:
        for artifact in list(waiting):
            if failed.intersection(artifact.needs):
                waiting.remove(artifact)
                failed.add(artifact)
            elif len(running) < jobs and all((cache / n.name).is_dir() for n in artifact.needs):
                waiting.remove(artifact)
                running[artifact] = _start_builder(artifact, cache, preload)
        if running:
            wait([process.sentinel for process in running.values()])
        for artifact in [a for a, process in running.items() if not process.is_alive()]:
            del running[artifact]
            built = (cache / artifact.name).is_dir()
            if built:
                on_built(artifact)
            else:
                failed.add(artifact)
            outcome = "built" if built else "FAILED to build"
            elapsed = time.perf_counter() - started
            print(f"[{elapsed:5.1f} s] {outcome} {artifact.name}", file=sys.stderr, flush=True)
    return failed


def _missing_longest_chain_first(wanted: Iterable[Artifact], cache: Path) -> list[Artifact]:
    chain_cost: dict[Artifact, float] = {}

    def visit(artifact: Artifact, cost_of_dependents: float) -> None:
        if (cache / artifact.name).is_dir():
            return
        cost = artifact.cost + cost_of_dependents
        chain_cost[artifact] = max(cost, chain_cost.get(artifact, 0))
        for need in artifact.needs:
            visit(need, cost)

    for artifact in wanted:
        visit(artifact, 0)
    return sorted(chain_cost, key=lambda artifact: -chain_cost[artifact])


def _start_builder(artifact: Artifact, cache: Path, preload: str) -> BaseProcess:
    process: BaseProcess
    if sys.platform == "linux":
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([preload])
        process = context.Process(target=_build, args=(artifact, cache))
    else:
        process = multiprocessing.get_context("spawn").Process(
            target=_build, args=(artifact, cache)
        )
    with _environment(BUILDER_ENVIRONMENT):
        process.start()
    return process


def _build(artifact: Artifact, cache: Path) -> None:
    # The folder gets its name last, so an interrupted build never looks finished.
    scratch = Path(tempfile.mkdtemp(prefix=f".{artifact.name}.", dir=cache))
    try:
        artifact.build(scratch, *(cache / need.name for need in artifact.needs))
        scratch.rename(cache / artifact.name)
    except Exception:
        traceback.print_exc(limit=-4)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _environment(changes: dict[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(changes)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
