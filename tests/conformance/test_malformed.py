"""A damaged node is refused by name or gives the CPU provider's values; it never crashes or hangs.

FUSELAGE_MUTANTS=N tries N of them.
"""

import collections
import os

import numpy as np
import pytest
from differences import breaks_a_rule, may_differ
from guarded_cpu import GuardedCpu
from mutations import NODE_NAME, mutant

from harness import Session, assert_close, make_model, node
from ort_values import is_native, run_typed

COUNT = int(os.environ.get("FUSELAGE_MUTANTS", "320"))
BATCH = 80


@pytest.fixture(scope="module")
def cpu():
    guarded = GuardedCpu()
    yield guarded
    guarded.close()


def compare(actual, expected):
    assert actual.dtype == expected.dtype
    tolerance = 2**-6 if actual.dtype.name == "bfloat16" else None
    if not is_native(actual.dtype):
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    assert_close(actual, expected, tolerance)


def try_mutant(model, inputs, on_cpu):
    """Gives what became of it."""
    if on_cpu.loading_crashes:
        return "crashes ONNX Runtime"
    try:
        session = Session(model, checkShaders="1")
    except Exception as error:
        if not on_cpu.loads:
            return "does not load"
        # Shapes are open, so nothing is compiled yet: we may only decline it, and say why.
        assert "fallback to CPU EP has been explicitly disabled" in str(error)
        assert Session(model, fallback=True).report()["declined"][0]["reason"]
        return "declined"
    try:
        outputs = run_typed(session.ort, inputs)
    except Exception as error:
        assert f'"{NODE_NAME}"' in str(error)
        assert "shader" not in str(error)
        assert on_cpu.outputs is None or breaks_a_rule(str(error))
        return "refused"
    if on_cpu.outputs is None or may_differ(model.graph.node[0], inputs, on_cpu.outputs):
        return "runs"
    for actual, expected in zip(outputs, on_cpu.outputs, strict=True):
        compare(actual, expected)
    return "agrees"


@pytest.mark.parametrize("first", range(0, COUNT, BATCH))
def test_damaged_nodes(first, cpu):
    fates = collections.Counter()
    for seed in range(first, first + BATCH):
        model, inputs = mutant(seed)
        try:
            fates[try_mutant(model, inputs, cpu.run(model, inputs))] += 1
        except AssertionError as error:
            raise AssertionError(f"seed {seed}, {model.graph.node[0].op_type}") from error
    assert fates["refused"] > BATCH / 10, fates
    assert fates["agrees"] > BATCH / 5, fates


def test_a_reduction_over_a_negative_extent_is_refused():
    grams = {"ngram_counts": [0, 0], "ngram_indexes": [0], "pool_int64s": [1, 2], "mode": "TF"}
    lengths = {"min_gram_length": 2, "max_gram_length": 2, "max_skip_count": -3}
    inputs = {"x": np.int32([1, 2, 3])}
    with pytest.raises(Exception, match=r"TfIdfVectorizer.*negative size"):
        Session(make_model(node("TfIdfVectorizer", "x", **grams, **lengths), inputs)).run(inputs)
