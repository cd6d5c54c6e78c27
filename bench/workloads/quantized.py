"""MiniLM after onnxruntime.quantization's dynamic int8 quantisation."""

import logging
from pathlib import Path

from bench.artifacts import Artifact
from bench.exported import MINILM
from bench.workload import MODEL_FILE, Workload

# The reference is the CPU provider on the same int8 model. A last-bit difference flips some
# roundings of the activations and later layers flip more, so two correct runs differ by about
# the quantisation noise.
INT8_TOLERANCE = 2e-2


def _quantize(folder: Path, source: Path) -> None:
    # Slow to load, and only builders need them.
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    logging.disable(logging.WARNING)
    quantize_dynamic(onnx.load(source / MODEL_FILE), folder / MODEL_FILE)


MODEL = Artifact("minilm-b1-int8", _quantize, needs=(MINILM.model(1, "f32"),), cost=4)

WORKLOADS = [
    Workload(MODEL.name, MODEL, MINILM.case(MODEL.name, 1, "f32", MODEL), INT8_TOLERANCE, target=2)
]
