"""MiniLM on padded batches of sentences."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from bench import inputs
from bench.artifacts import Artifact
from bench.exported import TOLERANCES
from bench.tensors import Tensors
from bench.traffic.stream import Stream, log_uniform

SHORTEST = 3


def _export(folder: Path) -> None:
    from bench.networks.export import export_dynamic  # Measuring a cached model needs no PyTorch.

    export_dynamic("minilm", inputs.sentences(2), {0: "batch", 1: "tokens"}, folder)


def _batch(random: np.random.Generator, batch: int, tokens: int) -> Tensors:
    lengths = random.integers(SHORTEST, tokens + 1, (batch, 1))
    lengths[0] = tokens
    mask = (np.arange(tokens) < lengths).astype(np.int64)
    ids = random.integers(1, inputs.VOCABULARY, mask.shape)
    return {"input_ids": ids * mask, "attention_mask": mask}


def _changing(random: np.random.Generator, _model: Path) -> Iterator[Tensors]:
    while True:
        yield _batch(random, log_uniform(random, 1, 32), log_uniform(random, SHORTEST, 256))


def _fixed(batch: int, tokens: int, random: np.random.Generator, _model: Path) -> Iterator[Tensors]:
    while True:
        yield _batch(random, batch, tokens)


MODEL = Artifact("traffic-minilm", _export, cost=10)
CHANGING = Stream("minilm", MODEL, _changing, TOLERANCES["f32"])
STEADY = Stream("minilm-8x128", MODEL, partial(_fixed, 8, 128), TOLERANCES["f32"])
SHORT_SENTENCE = Stream("minilm-1x32", MODEL, partial(_fixed, 1, 32), TOLERANCES["f32"])
