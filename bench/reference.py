"""Expected outputs, from ONNX Runtime's CPU provider."""

from pathlib import Path

import numpy as np
import onnxruntime as ort

from bench.artifacts import usable_cores
from bench.tensors import Tensors


def cpu_session(model: Path) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = min(usable_cores(), 8)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Without this, int8 products saturate on x86 processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_named(session: ort.InferenceSession, inputs: Tensors) -> Tensors:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def reference_outputs(model: Path, inputs: Tensors, batch: int) -> Tensors:
    """Run a batch-1 model on each sample, so that one export serves every batch size."""
    session = cpu_session(model)
    samples = [
        run_named(session, {name: np.split(value, batch)[i] for name, value in inputs.items()})
        for i in range(batch)
    ]
    return {name: np.concatenate([sample[name] for sample in samples]) for name in samples[0]}
