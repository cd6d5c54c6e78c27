"""Watches how much memory the first NVIDIA GPU has in use, whoever allocated it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SECONDS_BETWEEN_SAMPLES = 0.005


class MemoryWatch:
    """`peak_mib` counts from the moment of construction, and is None where it cannot be read."""

    def __init__(self) -> None:
        self._used = _used_bytes_reader()
        self._before = self._used() if self._used else 0
        self.peak_mib: float | None = None

    @contextmanager
    def sampling(self) -> Iterator[None]:
        finished = threading.Event()

        def sample_until_finished() -> None:
            while not finished.wait(SECONDS_BETWEEN_SAMPLES):
                self.sample()

        thread = threading.Thread(target=sample_until_finished)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()

    def sample(self) -> None:
        if self._used:
            self.peak_mib = max(self.peak_mib or 0, (self._used() - self._before) / 2**20)


def _used_bytes_reader() -> Callable[[], int] | None:
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
        gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
        pynvml.nvmlDeviceGetMemoryInfo(gpu)
    except pynvml.NVMLError:
        return None
    return lambda: int(pynvml.nvmlDeviceGetMemoryInfo(gpu).used)
