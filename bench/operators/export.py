"""Writes an operator's module as ONNX."""

from pathlib import Path

from bench.networks.exporters import write_onnx
from bench.operators.modules import construct
from bench.operators.row import Operator
from bench.workload import MODEL_FILE

OPSET = 18


def export(operator: Operator, folder: Path) -> None:
    module = construct(operator, "cpu")
    write_onnx(module, operator.make_inputs(), folder / MODEL_FILE, OPSET, operator.torchscript)
