"""One child process that serves every row of a contender, and is replaced when it breaks."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from bench.process import Child, Failure, Result

OPENING_SECONDS = 120
PROBE_SECONDS = 5


class Station:
    """`open_device` runs first in each child. `probe` raises if the child's device is broken."""

    def __init__(
        self,
        open_device: Callable[[], str],
        probe: Callable[[], None],
        timeout: float,
        cores: int | None = None,
    ) -> None:
        self._open_device, self._probe = open_device, probe
        self._timeout, self._cores = timeout, cores
        self._child: Child | None = Child(cores=cores)
        self.device: str | Failure = ""
        self._background = ThreadPoolExecutor(1)
        self._background.submit(self._open, self._child)

    def ahead(self, job: Callable[[], object]) -> None:
        """Queue work that `call` can do without. It is dropped if the child has broken."""
        self._background.submit(self._ask, job)

    def settle(self) -> None:
        self._background.submit(lambda: None).result()

    def call(self, job: Callable[[], Result]) -> Result | Failure:
        self.settle()
        if self._child is None and not isinstance(self.device, Failure):
            self._child = Child(cores=self._cores)
            self._open(self._child)
        return self._ask(job)

    def close(self) -> None:
        self._background.shutdown(cancel_futures=True)
        self._discard_child()

    def _open(self, child: Child) -> None:
        self.device = child.call(self._open_device, OPENING_SECONDS)
        if isinstance(self.device, Failure):
            self._discard_child()

    def _ask(self, job: Callable[[], Result]) -> Result | Failure:
        if self._child is None:
            return self.device if isinstance(self.device, Failure) else Failure("no process")
        outcome = self._child.call(job, self._timeout)
        if isinstance(outcome, Failure):
            probed = self._child.call(self._probe, PROBE_SECONDS)
            if isinstance(probed, Failure):
                self._discard_child()
        return outcome

    def _discard_child(self) -> None:
        if self._child is not None:
            self._child.close()
            self._child = None
