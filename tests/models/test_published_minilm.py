"""The published MiniLM file, wholly on the GPU, at changing batch sizes and lengths."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from bench.contenders.webgpu import create_session
from bench.inputs import VOCABULARY
from bench.lineup import find_contender
from bench.reference import cpu_session, run_named
from bench.tensors import relative_l2

REPOSITORY = "Xenova/all-MiniLM-L6-v2"

# Sentence lengths for each run. Shapes grow, shrink and come back with another mask.
BATCHES = [[1], [7], [16, 9], [33, 1, 20], [128], [5, 2, 3, 4, 1], [4, 16], [64, 63], [7]]


def padded_batch(lengths, random):
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    return {
        "input_ids": random.integers(1, VOCABULARY, mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": random.integers(0, 2, mask.shape) * mask,
    }


def run_in_one_gpu_session(model, batches):
    find_contender("ours", None, {}, None).open()
    session = create_session(model, {}, allow_cpu_nodes=False)
    return [run_named(session, batch) for batch in batches]


@pytest.fixture
def model():
    try:
        return Path(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    except OSError as error:
        pytest.skip(f"cannot download {REPOSITORY}: {type(error).__name__}")


def test_one_session_matches_the_cpu_as_shapes_and_masks_change(model):
    random = np.random.default_rng(0)
    batches = [padded_batch(lengths, random) for lengths in BATCHES]

    # A new process, as a user's would be: this one may have registered the library already.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        results = process.submit(run_in_one_gpu_session, model, batches).result()

    reference = cpu_session(model)
    for lengths, batch, result in zip(BATCHES, batches, results, strict=True):
        for name, expected in run_named(reference, batch).items():
            assert relative_l2(result[name], expected) < 1e-4, f"{name} at lengths {lengths}"
