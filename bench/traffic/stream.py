"""What a row of the traffic benchmark is."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from bench.artifacts import Artifact
from bench.lineup import Provider
from bench.tensors import Tensors, load_tensors, relative_l2, save_tensors
from bench.traffic.server import Server
from bench.workload import EXPECTED_FILE

SAMPLE_SIZE = 12

Answers = dict[int, Tensors]  # By the request's place in its stream.


@dataclass(frozen=True)
class Stream:
    name: str
    model: Artifact
    # Endless, so that a shorter stream is the start of a longer one. It gets the model's folder.
    source: Callable[[np.random.Generator, Path], Iterator[Tensors]]
    tolerance: float  # Bound on each checked output's relative L2 error.
    server: Callable[[Provider | None], Server] = Server
    stateful: bool = False  # Whether an answer depends on the requests before it.

    def requests(self, count: int, model: Path) -> list[Tensors]:
        return list(islice(self.source(np.random.default_rng(0), model), count))

    def case(self, count: int) -> Artifact:
        """Return the folder of expected answers for the first `count` requests."""
        build = partial(self._write_case, count)
        return Artifact(f"traffic-{self.name}-{count}-case", build, needs=(self.model,), cost=4)

    def _write_case(self, count: int, folder: Path, model: Path) -> None:
        requests = self.requests(count, model)
        sample = np.random.default_rng(0).permutation(count)[:SAMPLE_SIZE]
        server = self.server(None)
        server.load(model)
        expected = {
            f"{index}:{name}": value
            for index in (range(count) if self.stateful else sample)
            for name, value in server.answer(requests[index]).items()
        }
        save_tensors(folder / EXPECTED_FILE, expected)


def load_expected(case: Path) -> Answers:
    expected: Answers = {}
    for key, value in load_tensors(case / EXPECTED_FILE).items():
        index, name = key.split(":", 1)
        expected.setdefault(int(index), {})[name] = value
    return expected


def worst_error(answers: Answers, expected: Answers) -> float:
    return max(
        relative_l2(answers[index][name], value)
        for index, outputs in expected.items()
        for name, value in outputs.items()
    )


def log_uniform(random: np.random.Generator, least: int, most: int) -> int:
    """Draw a size that is more often small than large, as those of real requests are."""
    return int(math.exp(random.uniform(math.log(least), math.log(most + 1))))
