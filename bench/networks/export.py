"""Writes a network as ONNX, and as a module for PyTorch to time."""

from collections.abc import Callable
from pathlib import Path

import torch

from bench.networks import (
    dense_prediction,
    dit,
    encoders,
    matmul_chain,
    recurrent,
    unet,
    upscalers,
    vision,
)
from bench.networks.exporters import silence_exporter, write_onnx
from bench.tensors import Tensors
from bench.workload import MODEL_FILE, TORCH_FILE

OPSET = 20

CONSTRUCTORS: dict[str, Callable[[], torch.nn.Module]] = {
    "resnet50": vision.resnet50,
    "mobilenetv3": vision.mobilenet_v3,
    "inception": vision.inception_v3,
    "vit": vision.vit_b16,
    "convnext": vision.convnext_tiny,
    "swin": vision.swin_tiny,
    "minilm": encoders.minilm,
    "bert": encoders.bert,
    "bert-sdpa": encoders.bert_sdpa,
    "whisper": encoders.whisper_small,
    "unet": unet.UNet,
    "matmul": matmul_chain.MatMulChain,
    "matmul-reassociated": matmul_chain.ReassociatedChain,
    "lstm": recurrent.Tagger,
    "gru": recurrent.Denoiser,
    "dit": dit.DiffusionTransformer,
    "vit-large": vision.vit_l16,
    "modernbert": encoders.RotaryEncoder,
    "t5": encoders.RelativeEncoder,
    "esrgan": upscalers.esrgan,
    "vae": upscalers.vae_decoder,
    "wav2vec2": encoders.WaveformEncoder,
    "r3d": vision.r3d_18,
    "depth": dense_prediction.DepthAnything,
    "fcos": dense_prediction.fcos,
    "deeplab": dense_prediction.deeplab_v3,
}

# These use the older exporter. It runs the network, which in f16 is too slow on most CPUs.
TORCHSCRIPT = {"lstm", "gru", "fcos"}


def construct(name: str) -> torch.nn.Module:
    """Return the same f32 network in every process, with weights that are exact in f16."""
    torch.manual_seed(0)
    return CONSTRUCTORS[name]().eval().requires_grad_(False).half().float()


def export(name: str, inputs: Tensors, half: bool, folder: Path) -> None:
    network = construct(name).half() if half else construct(name)
    torch.save(network, folder / TORCH_FILE)
    write_onnx(network, inputs, folder / MODEL_FILE, OPSET, name in TORCHSCRIPT)


def export_dynamic(name: str, inputs: Tensors, axes: dict[int, str], folder: Path) -> None:
    """Export in f32, with the same named axes in every input."""
    silence_exporter()
    torch.onnx.export(
        construct(name),
        tuple(torch.from_numpy(value) for value in inputs.values()),
        folder / MODEL_FILE,
        input_names=list(inputs),
        output_names=["output"],
        dynamic_shapes=[axes] * len(inputs),
        opset_version=OPSET,
        verbose=False,
    )
