"""The runtimes being timed."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from bench.tensors import Tensors

Run = Callable[[], Tensors]


@dataclass(frozen=True)
class Loaded:
    run: Run  # Host inputs to host outputs.
    note: str = ""


class Contender(Protocol):
    @property
    def keeps_process(self) -> bool:
        """Whether one process serves all rows, which makes its start-up times meaningless."""

    def open(self) -> str:
        """Load the runtime, untimed, and return the device's name if it is known."""

    def load(self, model_folder: Path, inputs: Tensors) -> Loaded:
        """Prepare a model for repeated runs."""
