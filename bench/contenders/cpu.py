"""ONNX Runtime's CPU provider, on every core that the process may use."""

from dataclasses import dataclass
from pathlib import Path

import onnxruntime as ort

from bench.artifacts import usable_cores


@dataclass(frozen=True)
class Cpu:
    def open(self) -> str:
        return ""

    def session(self, model: Path) -> ort.InferenceSession:
        options = ort.SessionOptions()
        options.intra_op_num_threads = usable_cores()  # The default ignores the process's affinity.
        return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
