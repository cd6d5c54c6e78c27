"""Workloads made from the networks in bench/networks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from bench import inputs
from bench.artifacts import Artifact
from bench.reference import reference_outputs
from bench.tensors import Tensors, cast_floats, save_tensors
from bench.workload import EXPECTED_FILE, INPUTS_FILE, MODEL_FILE, Workload

Precision: TypeAlias = Literal["f32", "f16"]

DTYPES = {"f32": np.float32, "f16": np.float16}
TOLERANCES = {"f32": 1e-4, "f16": 1e-2}


@dataclass(frozen=True)
class Network:
    name: str  # A key of bench.networks.export.CONSTRUCTORS.
    make_inputs: Callable[[int], Tensors]
    export_seconds: float
    same_function_as: "Network | None" = None  # Supplies the reference in this network's place.

    def model(self, batch: int, precision: Precision) -> Artifact:
        build = partial(self._export, batch, precision)
        return Artifact(f"{self.name}-b{batch}-{precision}", build, cost=self.export_seconds)

    def case(self, name: str, batch: int, precision: Precision, reference: Artifact) -> Artifact:
        """Return inputs, and the outputs that the batch-1 model `reference` gives for them."""
        build = partial(self._write_case, batch, precision)
        return Artifact(f"{name}-case", build, needs=(reference,), cost=2 + batch / 4)

    def workload(self, batch: int, precision: Precision, target: float | None = None) -> Workload:
        model = self.model(batch, precision)
        reference = (self.same_function_as or self).model(1, "f32")
        case = self.case(model.name, batch, precision, reference)
        return Workload(model.name, model, case, TOLERANCES[precision], target)

    def _export(self, batch: int, precision: Precision, folder: Path) -> None:
        from bench.networks.export import export  # Measuring a cached model needs no PyTorch.

        example = cast_floats(self.make_inputs(batch), DTYPES[precision])
        export(self.name, example, precision == "f16", folder)

    def _write_case(self, batch: int, precision: Precision, folder: Path, reference: Path) -> None:
        values = self.make_inputs(batch)
        save_tensors(folder / INPUTS_FILE, cast_floats(values, DTYPES[precision]))
        expected = reference_outputs(reference / MODEL_FILE, values, batch)
        save_tensors(folder / EXPECTED_FILE, expected)


RESNET50 = Network("resnet50", inputs.images, 8)
MOBILENET_V3 = Network("mobilenetv3", inputs.images, 8)
INCEPTION = Network("inception", inputs.images, 12)
VIT = Network("vit", inputs.images, 12)
CONVNEXT = Network("convnext", inputs.images, 8)
SWIN = Network("swin", inputs.images, 30)
MINILM = Network("minilm", inputs.sentences, 6)
BERT = Network("bert", inputs.sentences, 12)
BERT_SDPA = Network("bert-sdpa", inputs.sentences, 12, same_function_as=BERT)
WHISPER = Network("whisper", inputs.spectrograms, 12)
UNET = Network("unet", inputs.noisy_latents, 12)
MATMUL_CHAIN = Network(
    "matmul",
    inputs.matrix_factors,
    3,
    same_function_as=Network("matmul-reassociated", inputs.matrix_factors, 3),
)
