"""What a row of the operator suite is."""

from dataclasses import dataclass
from pathlib import Path

from bench.artifacts import Artifact
from bench.exported import DTYPES, TOLERANCES, Precision
from bench.operators.values import Values
from bench.tensors import Tensors


@dataclass(frozen=True)
class Operator:
    name: str
    precision: Precision
    module: str  # A class or function in bench.operators.modules.
    sizes: tuple[int, ...]  # Its arguments.
    inputs: tuple[Values, ...]
    target: float | None = None  # PyTorch's time over ours.
    target_tflops: float | None = None
    flop: float | None = None
    exact: bool = False  # It only moves or selects values.
    captures: bool = True  # It never waits for the GPU, so it can be in a CUDA graph.
    torchscript: bool = False  # Use the older exporter.
    export_seconds: float = 2

    @property
    def tolerance(self) -> float:
        return 0 if self.exact else TOLERANCES[self.precision]

    @property
    def model(self) -> Artifact:
        return Artifact(f"operator-{self.name}", self._export, cost=self.export_seconds)

    def expected_file(self, cache: Path) -> Path:
        return cache / f"{self.model.name}.npz"

    def make_inputs(self) -> Tensors:
        dtype = DTYPES[self.precision]
        return {f"x{i}": values.draw(i, dtype) for i, values in enumerate(self.inputs)}

    def _export(self, folder: Path) -> None:
        from bench.operators.export import export  # Measuring a cached model needs no PyTorch.

        export(self, folder)
