"""What the commands that run a model have in common."""

import argparse
import importlib.util
import inspect
import json
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnxruntime as ort

from .._errors import FallbackWarning, FuselageError, NoProviderError, one_line
from .._model_file import check_model_file, is_ort_format, load_without_data
from .._session import CPU, Configure, Session, session
from .dimensions import implied_sizes
from .inputs import Inputs
from .output import Result, progress
from .running import runner

FATAL_ONLY = 4


class Trial:
    """A model, opened on the GPU or the CPU as the command line asks."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.path: Path = arguments.model
        self.options: dict[str, Any] = dict(arguments.option)
        self._arguments = arguments
        self._notes: list[str] = []
        self._inputs: Inputs | None = None
        for key in self.options.keys() & inspect.signature(session).parameters.keys():
            raise FuselageError(f"--option: {key} is not a provider option")
        with progress("Reading the model"):
            check_model_file(self.path)

    def on_gpu(
        self,
        variant: bytes | None = None,
        configure: Configure | None = None,
        **options: str | Path,
    ) -> Session:
        """Open the model, or a variant of it that shares its external data."""
        merged: dict[str, Any] = self.options | options

        def configure_all(settings: "ort.SessionOptions") -> None:
            self._configure(settings, variant)
            if configure:
                configure(settings)

        with progress("Compiling for the GPU"), warnings.catch_warnings(record=True) as notices:
            warnings.simplefilter("always", FallbackWarning)
            try:
                opened = session(
                    variant or self.path,
                    self._arguments.device,
                    configure=configure_all,
                    **merged,
                )
            except NoProviderError as error:
                raise FuselageError(f"{self.path}: {error}") from error
        if not variant:
            self._notes = [str(n.message) for n in notices if n.category is FallbackWarning]
        return opened

    def on_cpu(self, variant: bytes | None = None, *, optimized: bool) -> "ort.InferenceSession":
        settings = ort.SessionOptions()
        self._configure(settings, variant)
        if not optimized:  # Some of the CPU's fusions trade accuracy for speed.
            settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        with self._step("Loading on the CPU provider"):
            return ort.InferenceSession(variant or str(self.path), settings, providers=[CPU])

    def inputs(self, opened: "ort.InferenceSession") -> Inputs:
        if self._inputs is None:
            readable = importlib.util.find_spec("onnx") and not is_ort_format(self.path)
            implied = implied_sizes(load_without_data(self.path).graph) if readable else {}
            self._inputs = Inputs(opened.get_inputs(), self._arguments, implied)
        return self._inputs

    def run(self, opened: "ort.InferenceSession", names: Sequence[str] | None = None) -> list[Any]:
        feeds = self.inputs(opened).arrays
        with self.running(opened):
            return runner(opened, feeds, names)()

    @contextmanager
    def running(self, opened: "ort.InferenceSession") -> Iterator[None]:
        """Puts a failure down to the inputs if the CPU provider refuses them."""
        on_gpu = isinstance(opened, Session)
        try:
            with self._step(f"Running on the {'GPU' if on_gpu else 'CPU'}"):
                yield
        except FuselageError as error:
            inputs = self.inputs(opened)
            if on_gpu and not self._cpu_refuses(inputs):
                raise
            raise FuselageError(
                f"the inputs do not suit the model, since the CPU provider refuses them "
                f"({inputs.advice()}). {error}"
            ) from error

    def _cpu_refuses(self, inputs: Inputs) -> bool:
        try:
            cpu = self.on_cpu(optimized=False)
        except FuselageError:
            return False
        try:
            with self._step("Trying the inputs on the CPU"):
                runner(cpu, inputs.arrays)()
        except FuselageError:
            return True
        return False

    def summary(self, gpu: Session, *, with_cpu_nodes: bool = True) -> Result:
        inputs = self.inputs(gpu)
        return {
            "ok": True,
            "model": str(self.path),
            "device": gpu.placement.device,
            "inputs": inputs.describe(),
            "notes": inputs.notes + (self._notes if with_cpu_nodes else []),
        }

    def _configure(self, settings: "ort.SessionOptions", variant: bytes | None) -> None:
        settings.log_severity_level = FATAL_ONLY  # Errors also arrive as exceptions.
        if variant:
            settings.add_session_config_entry(
                "session.model_external_initializers_file_folder_path",
                str(self.path.absolute().parent),
            )

    @contextmanager
    def _step(self, task: str) -> Iterator[None]:
        try:
            with progress(task):
                yield
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            lowered = task[0].lower() + task[1:]
            raise FuselageError(f"{self.path}: {lowered} failed: {one_line(error)}") from error


@contextmanager
def report_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "report.json"


def read_report(path: Path) -> Mapping[str, Any]:
    report: dict[str, Any] = json.loads(path.read_text(encoding="utf-8", errors="replace"))
    return report
