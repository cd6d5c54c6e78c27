"""The CPU provider in a process of its own, since a damaged node can crash or hang it."""

import multiprocessing
import resource
import signal
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass

import onnxruntime as ort

from ort_values import run_typed

SECONDS = 10
MEMORY_BYTES = 2 << 30


@dataclass(frozen=True)
class CpuResult:
    loads: bool
    outputs: list | None = None
    loading_crashes: bool = False


def _attempt(source, inputs):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    settings = ort.SessionOptions()
    settings.log_severity_level = 4
    settings.intra_op_num_threads = 1
    session = None
    signal.alarm(SECONDS)
    try:
        session = ort.InferenceSession(source, settings, ["CPUExecutionProvider"])
        return CpuResult(True, inputs and run_typed(session, inputs))
    except Exception:
        return CpuResult(session is not None)
    finally:
        signal.alarm(0)


class GuardedCpu:
    def __init__(self):
        self._pool = None

    def run(self, model, inputs):
        """Without inputs it only loads the model."""
        self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            return self._pool.submit(_attempt, model.SerializeToString(), inputs).result()
        except BrokenProcessPool:
            self.close()
            return self.run(model, None) if inputs else CpuResult(False, loading_crashes=True)

    def close(self):
        if self._pool:
            self._pool.shutdown()
        self._pool = None
