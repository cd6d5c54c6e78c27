"""A child process that runs measurements, so that a crash or a hang costs one of them."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import TypeVar

Result = TypeVar("Result")

EXIT_GRACE_SECONDS = 3
# Where NVIDIA's driver, Mesa and Fuselage keep compiled shaders.
CACHE_VARIABLES = ("__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR", "FUSELAGE_CACHE_DIR")


@dataclass(frozen=True)
class Failure:
    failure: str


class Child:
    def __init__(self, shader_caches: str = "", cores: int | None = None) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, shader_caches), daemon=True)
        with _pinned(cores):
            self._process.start()
        theirs.close()

    def call(self, function: Callable[[], Result], timeout: float) -> Result | Failure:
        try:
            self._pipe.send(function)
            if not self._pipe.poll(timeout):
                self._process.kill()
                return Failure(f"timed out after {timeout:g} s")
            outcome: Result | Failure = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join(EXIT_GRACE_SECONDS)
            return Failure(f"crashed with exit code {self._process.exitcode}")
        return outcome

    def close(self) -> None:
        self._pipe.close()
        self._process.join(EXIT_GRACE_SECONDS)
        self._process.kill()
        self._process.join()


@contextmanager
def _pinned(cores: int | None) -> Iterator[None]:
    """A child inherits the affinity, so it holds even for the threads that its imports start."""
    if sys.platform == "linux" and cores:
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, sorted(allowed)[:cores])
        try:
            yield
        finally:
            os.sched_setaffinity(0, allowed)
    else:
        yield


def _serve(pipe: Connection, shader_caches: str) -> None:
    if shader_caches:
        os.environ.update(dict.fromkeys(CACHE_VARIABLES, shader_caches))
    while True:
        try:
            function = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send(function())
        except Exception as error:
            pipe.send(Failure(f"{type(error).__name__}: {error}"))
