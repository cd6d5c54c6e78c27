"""Llama-3.2-1B's shape in int4: single tokens, a prompt, and a loop in which the mask grows."""

from functools import partial
from pathlib import Path

import numpy as np

from bench.artifacts import Artifact
from bench.llama import Llama
from bench.reference import cpu_session
from bench.tensors import Tensors, save_tensors
from bench.workload import EXPECTED_FILE, INPUTS_FILE, REFERENCE_FILE, Workload

TOLERANCE = 2e-2  # Against the same weights in f32 arithmetic.
SIZES = Llama()
MODEL = Artifact("llama-int4", SIZES.write, cost=5)


def write_case(sizes: Llama, past: int, steps: int, tokens: int, folder: Path, model: Path) -> None:
    """The inputs are those that bench.contenders.decoding reads."""
    random = np.random.default_rng(0)
    total = past + steps * tokens
    ids = random.integers(0, sizes.vocabulary, (steps, 1, tokens))
    shape = (1, sizes.kv_heads, total, sizes.depth)
    cache = {kind: random.standard_normal(shape).astype(np.float16) for kind in ("key", "value")}
    save_tensors(folder / INPUTS_FILE, {"steps": ids, **cache})

    # Attention is causal, so all the steps at once give the last step's logits.
    inputs: Tensors = {
        "input_ids": ids.reshape(1, -1),
        "attention_mask": np.ones((1, total), np.int64),
    }
    for kind, values in cache.items():
        filled = values[:, :, :past].astype(np.float32)
        inputs |= {f"past_key_values.{layer}.{kind}": filled for layer in range(sizes.layers)}
    (logits,) = cpu_session(model / REFERENCE_FILE).run(["logits"], inputs)
    save_tensors(folder / EXPECTED_FILE, {"logits": logits})


def _workload(name: str, past: int, steps: int, tokens: int, target: float) -> Workload:
    build = partial(write_case, SIZES, past, steps, tokens)
    case = Artifact(f"{name}-case", build, needs=(MODEL,), cost=5 + steps * tokens / 50)
    return Workload(name, MODEL, case, TOLERANCE, target)


WORKLOADS = [
    _workload("llama-token-512", past=511, steps=1, tokens=1, target=4),
    _workload("llama-token-4096", past=4095, steps=1, tokens=1, target=2),
    _workload("llama-prompt-512", past=0, steps=1, tokens=512, target=3),
    _workload("llama-loop-32", past=512, steps=32, tokens=1, target=2),
]
