"""PyTorch replaying a CUDA graph of what torch.compile makes of the module."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.contenders import Loaded
from bench.contenders.cuda_graph import CudaGraph
from bench.tensors import Tensors

COMPILATIONS_OF_A_FUNCTION = 64  # Rows share code. Past its limit, PyTorch would run it eagerly.

_loaded: dict[Path, Loaded] = {}


@dataclass(frozen=True)
class CompiledGraph(CudaGraph):
    cache: Path | None = None  # For Inductor's kernels.

    def open(self) -> str:
        if self.cache:
            os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(self.cache.resolve()))
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # The rows fill the cores.
        import torch._dynamo

        warnings.simplefilter("ignore")  # Such as the advice to turn TF32 on.
        torch._dynamo.config.recompile_limit = COMPILATIONS_OF_A_FUNCTION
        return super().open()

    def load(self, model_folder: Path, inputs: Tensors) -> Loaded:
        """Only the first call for a model compiles it."""
        if model_folder not in _loaded:
            _loaded[model_folder] = super().load(model_folder, inputs)
        return _loaded[model_folder]

    def _runnable(self, network: Any) -> Any:  # noqa: ANN401 (PyTorch has no types here)
        import torch

        return torch.compile(network, dynamic=False)
