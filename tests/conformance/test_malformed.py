"""A damaged node is refused by name or runs; it never crashes or hangs, and the session lives on.

FUSELAGE_MUTANTS=N tries N of them.
"""

import os

import pytest
from mutations import NODE_NAME, mutant

from harness import Session

COUNT = int(os.environ.get("FUSELAGE_MUTANTS", "320"))
BATCH = 80


@pytest.mark.parametrize("first", range(0, COUNT, BATCH))
def test_damaged_nodes(first):
    refusals = 0
    for seed in range(first, first + BATCH):
        model, inputs = mutant(seed)
        try:
            session = Session(model, checkShaders="1")
        except Exception as error:
            assert "WebGPU" not in str(error) or NODE_NAME in str(error), seed
            continue
        try:
            session.run(inputs)
        except Exception as error:
            refusals += 1
            assert f'"{NODE_NAME}"' in str(error), seed
            assert "shader" not in str(error), seed
    assert refusals > BATCH / 10
