"""The kernels that know which thread holds which element of a matrix.

NVIDIA's GPUs run them on their matrix units; other devices imitate that layout.
"""

import numpy as np
import pytest

from choices import tile_choices
from harness import Session, assert_close, make_model, node, our_devices, random


@pytest.fixture(autouse=True)
def _needs_matrices():
    if "matrices" not in our_devices()[0].ep_metadata["features"]:
        pytest.skip("needs matrix units")


def run(nodes, inputs, weights=None, **options):
    model = make_model(nodes, inputs, weights, opset=23)
    session = Session(model, profile="1", imitateBackend="NVIDIA", **options)
    (y,) = session.run(inputs)
    return y, " ".join(dispatch["kernel"] for dispatch in session.report()["profile"])


def with_tile(form, which, inputs, weights=None):
    product = node("MatMul", "a,b")
    choices = tile_choices(form, make_model(product, inputs, weights), imitateBackend="NVIDIA")
    y, kernels = run(product, inputs, weights, forceChoices=choices[which])
    assert choices[which].removeprefix("product.tile=") in kernels
    return y


def first_and_slow(count):
    return [0, *(pytest.param(at, marks=pytest.mark.slow) for at in range(1, count))]


@pytest.mark.parametrize("which", first_and_slow(5))
def test_few_rows_by_packed_weights(which):
    a, b = random(19, 520, dtype=np.float16), random(520, 267, dtype=np.float16)
    y = with_tile("direct", which, {"a": a}, {"b": b})
    assert_close(y, a.astype(np.float64) @ b)


@pytest.mark.parametrize("which", first_and_slow(3))
def test_f32_in_thirds_is_as_accurate_as_the_plain_kernel(which):
    a = random(41, 200) * np.logspace(-20, 20, 41, dtype=np.float32)[:, None]
    b = random(200, 37) * np.logspace(-10, 10, 37, dtype=np.float32)
    a[3, 5], a[7, 199], b[0, 11], b[5, 2] = np.inf, np.nan, -np.inf, 0
    with np.errstate(invalid="ignore"):
        exact = a.astype(np.float64) @ b
    finite = np.isfinite(exact)
    left, right = (np.abs(np.where(np.isfinite(x), x, 0), dtype=np.float64) for x in (a, b))
    scale = left @ right

    def error(y):
        np.testing.assert_array_equal(y[~finite], exact[~finite])
        return np.sqrt(np.mean(((y[finite] - exact[finite]) / scale[finite]) ** 2))

    inputs = {"a": a, "b": b}
    plain, _ = run(node("MatMul", "a,b"), inputs, disableFeatures="matrices")
    assert error(with_tile("thirds", which, inputs)) <= 2 * error(plain)


@pytest.mark.parametrize(
    ("heads", "queries", "keys", "depth", "causal"),
    [
        (2, 37, 70, 20, 1),
        *(
            pytest.param(*sizes, marks=pytest.mark.slow)
            for sizes in [(6, 400, 131, 64, 0), (6, 400, 400, 80, 1), (6, 400, 77, 128, 0)]
        ),
    ],
)
def test_attention_in_registers(heads, queries, keys, depth, causal):
    q = random(1, heads, queries, depth, dtype=np.float16)
    k, v = (random(1, heads, keys, depth, dtype=np.float16, seed=seed) for seed in (1, 2))
    inputs = {"q": q, "k": k, "v": v}
    y, kernels = run(node("Attention", "q,k,v", is_causal=causal), inputs, assumeComputeUnits="1")
    assert "attention registers" in kernels
    scores = q.astype(np.float64) @ k.swapaxes(2, 3) / np.sqrt(depth)
    weights = np.exp(scores) * (np.tri(queries, keys) if causal else 1)
    assert_close(y, weights / weights.sum(-1, keepdims=True) @ v)
