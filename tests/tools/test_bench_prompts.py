"""The benchmark of prompts, on small layers."""

import pytest

from bench.prompts.__main__ import TOLERANCE, format_row
from bench.prompts.layers import Experts, LinearAttention, PagedAttention
from bench.prompts.timing import measure
from harness import ORT_VERSION, our_devices


@pytest.mark.parametrize(
    "layer",
    [
        pytest.param(
            LinearAttention(key_heads=1, heads=2, depth=16),
            marks=pytest.mark.skipif(ORT_VERSION < (1, 30), reason="older runtimes lack it"),
        ),
        pytest.param(Experts(experts=4, chosen=2, width=64, inner=32), marks=pytest.mark.slow),
        pytest.param(
            PagedAttention(heads=4, kv_heads=2, depth=16, page=16), marks=pytest.mark.slow
        ),
    ],
)
def test_a_layer_is_timed_and_agrees_with_its_reference(layer):
    our_devices()
    token, prompt = measure(layer, 20, {}, seconds=0)
    for cost in (token, prompt):
        assert 0 < cost.error < TOLERANCE
        assert min(cost.gpu_microseconds, cost.wall_microseconds) > 0
    assert prompt.dispatches[0].kernel in format_row("small", token, prompt, kernels=True)
