"""PyTorch's two ONNX exporters."""

import logging
import warnings
from pathlib import Path

# The exporter would load these late, once in each builder.
import onnxscript.function_libs.torch_lib.ops
import onnxscript.optimizer  # noqa: F401
import torch
import torch.export._trace

from bench.tensors import Tensors


def write_onnx(
    network: torch.nn.Module, inputs: Tensors, path: Path, opset: int, torchscript: bool = False
) -> None:
    silence_exporter()
    torch.onnx.export(
        network,
        tuple(torch.from_numpy(value) for value in inputs.values()),
        path,
        input_names=list(inputs),
        output_names=["output"],
        opset_version=opset,
        dynamo=not torchscript,
        verbose=False,
    )


def silence_exporter() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
