"""A speech synthesiser, whose output's length depends on the text and on a float input."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.artifacts import Artifact
from bench.exported import TOLERANCES
from bench.lineup import Provider
from bench.tensors import Tensors
from bench.traffic.server import Server
from bench.traffic.stream import Stream, log_uniform

PHONEMES = 256
ROUNDING_MARGIN = 3e-5  # Relative. Durations are rounded up to whole frames.


class _Reference(Server):
    def answer(self, request: Tensors) -> Tensors:
        """Expect nothing where a duration is so near a whole number that either length is right."""
        answer = super().answer
        shorter, longer = (
            answer(request | {"scales": request["scales"] * np.float32(1 + margin)})
            for margin in (-ROUNDING_MARGIN, ROUNDING_MARGIN)
        )
        return shorter if shorter["output"].shape == longer["output"].shape else {}


def _server(provider: Provider | None) -> Server:
    return Server(provider) if provider else _Reference(None)


def _sentence(random: np.random.Generator, phonemes: int, slowness: float) -> Tensors:
    return {
        "input": random.integers(0, PHONEMES, (1, phonemes)),
        "input_lengths": np.array([phonemes], np.int64),
        "scales": np.array([0, slowness, 0], np.float32),  # Without noise, it can be checked.
    }


def _export(folder: Path) -> None:
    from bench.networks.speech import export_synthesiser  # A cached model needs no PyTorch.

    export_synthesiser(PHONEMES, _sentence(np.random.default_rng(0), 20, 1), folder)


def _changing(random: np.random.Generator, _model: Path) -> Iterator[Tensors]:
    while True:
        yield _sentence(random, log_uniform(random, 10, 200), random.uniform(0.8, 1.3))


def _fixed(random: np.random.Generator, _model: Path) -> Iterator[Tensors]:
    while True:
        yield _sentence(random, 64, 1)


MODEL = Artifact("traffic-speech", _export, cost=15)
CHANGING = Stream("speech", MODEL, _changing, TOLERANCES["f32"], _server)
STEADY = Stream("speech-64", MODEL, _fixed, TOLERANCES["f32"], _server)
