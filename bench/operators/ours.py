"""Times models on Fuselage with inputs and outputs on the device. It runs in a Station's child."""

import json
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import onnxruntime as ort

from bench.artifacts import usable_cores
from bench.contenders.webgpu import create_session
from bench.operators.timing import Dispatch, Timing, readings, sample_key, sample_stride
from bench.tensors import Tensors


@dataclass(frozen=True)
class Subject:
    name: str  # Unique among the subjects of a run.
    model: Path | Callable[[], bytes] = field(compare=False)
    make_inputs: Callable[[], Tensors] = field(compare=False)
    options: dict[str, str] = field(compare=False)
    profile_only: bool = field(default=False, compare=False)  # No wall time, and no outputs.


_settings_seen: set[frozenset[tuple[str, str]]] = set()


class BoundSession:
    def __init__(
        self, model: Path | bytes, options: dict[str, str], inputs: dict[str, ort.OrtValue]
    ) -> None:
        # One session with each set of options may warn, as of an unknown key. More drown the table.
        settings = frozenset(options.items() - {("reportFile", options.get("reportFile"))})
        self._session = create_session(model, options, False, quiet=settings in _settings_seen)
        _settings_seen.add(settings)
        self._inputs = inputs
        self._binding = self._session.io_binding()
        for name, value in inputs.items():
            self._binding.bind_ortvalue_input(name, value)
        for output in self._session.get_outputs():
            self._binding.bind_output(output.name, "webgpu")
        self.run()

    def run(self) -> float:
        """Return the microseconds of a Run, which ends when the GPU has finished."""
        started = time.perf_counter()
        self._session.run_with_iobinding(self._binding)
        return 1e6 * (time.perf_counter() - started)

    def sample(self) -> Tensors:
        return {
            sample_key(index, output.shape): output.ravel()[:: sample_stride(output.size)].copy()
            for index, output in enumerate(self._binding.copy_outputs_to_cpu())
        }


class Prepared:
    def __init__(self, subject: Subject) -> None:
        model = subject.model if isinstance(subject.model, Path) else subject.model()
        inputs = {
            name: ort.OrtValue.ortvalue_from_numpy(value, "webgpu", 0)
            for name, value in subject.make_inputs().items()
        }
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._report = Path(self._folder.name) / "report.json"
        profiling = {"profile": "1", "reportFile": str(self._report)}
        self._profiled = BoundSession(model, subject.options | profiling, inputs)
        self._plain = None if subject.profile_only else BoundSession(model, subject.options, inputs)

    def time(self, seconds: float) -> Timing:
        # Unprofiled Runs come first, as they raise the clocks sooner.
        wall = self.run_for(seconds)
        profiles = sorted(readings(self._profile, seconds), key=total_microseconds)
        dispatches = profiles[len(profiles) // 2]
        # Each errs upwards: the wall time by the host's work, the profile by its timestamps.
        best = min(filter(None, [wall, total_microseconds(dispatches)]))
        return Timing(best, self._plain.sample() if self._plain else {}, wall, dispatches)

    def run_for(self, seconds: float) -> float | None:
        return statistics.median(readings(self._plain.run, seconds)) if self._plain else None

    def close(self) -> None:
        self._folder.cleanup()

    def _profile(self) -> tuple[Dispatch, ...]:
        self._profiled.run()
        profile = json.loads(self._report.read_bytes())["profile"]
        return tuple(Dispatch(entry["kernel"], entry["nanoseconds"] / 1000) for entry in profile)


def total_microseconds(dispatches: tuple[Dispatch, ...]) -> float:
    return sum(dispatch.microseconds for dispatch in dispatches)


_threads = ThreadPoolExecutor(usable_cores())
_started: dict[Subject, Future[Prepared]] = {}


def start(subject: Subject) -> None:
    """Compile in the background."""
    _started[subject] = _threads.submit(Prepared, subject)


def await_one() -> None:
    """Wait until one more subject is ready, so that a timeout means no progress at all."""
    wait([each for each in _started.values() if not each.done()], return_when=FIRST_COMPLETED)


def measure(subject: Subject, seconds: float) -> Timing:
    started = _started.pop(subject, None)
    # A failure in the background may have been another subject's doing, so try again alone.
    prepared = started.result() if started and not started.exception() else Prepared(subject)
    try:
        return prepared.time(seconds)
    finally:
        prepared.close()


@lru_cache(maxsize=1)
def _ballast(subject: Subject) -> Prepared:
    return Prepared(replace(subject, profile_only=False))


def keep_busy(subject: Subject, seconds: float) -> None:
    """Raise the clock, which falls fivefold while the GPU does nothing but profiled Runs."""
    _ballast(subject).run_for(seconds)


def probe() -> None:
    ort.OrtValue.ortvalue_from_numpy(np.zeros(1, np.float32), "webgpu", 0).numpy()
