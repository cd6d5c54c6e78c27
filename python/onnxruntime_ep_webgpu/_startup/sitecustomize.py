"""Carries `enable()` into a child process, which finds this folder on its PYTHONPATH.

It waits for ONNX Runtime to be imported, so a process that never does that pays nothing.
"""

import importlib.machinery
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType


class _EnableOnImport:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != "onnxruntime":
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_enable(module: ModuleType) -> None:
            execute(module)
            # The child may be another installation of Python, which lacks the package.
            if module.__name__ == name and importlib.util.find_spec("onnxruntime_ep_webgpu"):
                importlib.import_module("onnxruntime_ep_webgpu._enable").enable_as_inherited()

        spec.loader.exec_module = execute_and_enable  # type: ignore[method-assign]
        return spec


def _run_the_hidden_sitecustomize() -> None:
    rest = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", rest)
    if spec and spec.loader:
        sys.modules[__name__] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


sys.meta_path.insert(0, _EnableOnImport())
_run_the_hidden_sitecustomize()
