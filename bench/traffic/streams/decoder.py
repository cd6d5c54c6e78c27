"""GPT-2 as a plain export, whose cache grows by Concat."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.artifacts import Artifact
from bench.exported import TOLERANCES
from bench.tensors import Tensors
from bench.traffic.stream import Stream, log_uniform
from bench.traffic.streams.conversations import GrowingCache, conversation

VOCABULARY = 50257


def _export(folder: Path) -> None:
    from bench.networks.decoder import export_decoder  # A cached model needs no PyTorch.

    export_decoder(VOCABULARY, folder)


def _changing(random: np.random.Generator, _model: Path) -> Iterator[Tensors]:
    while True:
        prompt, reply = log_uniform(random, 4, 400), log_uniform(random, 8, 32)
        yield from conversation(random, VOCABULARY, prompt, reply)


def _fixed(random: np.random.Generator, _model: Path) -> Iterator[Tensors]:
    while True:
        yield from conversation(random, VOCABULARY, 64, 0)


MODEL = Artifact("traffic-decoder", _export, cost=15)
CHANGING = Stream("decoder", MODEL, _changing, TOLERANCES["f32"], GrowingCache, stateful=True)
STEADY = Stream("decoder-prompt-64", MODEL, _fixed, TOLERANCES["f32"], GrowingCache, stateful=True)
