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


@pytest.mark.parametrize("which", first_and_slow(13))
def test_rows_by_packed_weights(which):
    a, b = random(70, 520, dtype=np.float16), random(520, 267, dtype=np.float16)
    y = with_tile("direct", which, {"a": a}, {"b": b})
    assert_close(y, a.astype(np.float64) @ b)


def direct_tile(nodes, inputs, weights, columns):
    model = make_model(nodes, inputs, weights)
    choices = tile_choices("direct", model, imitateBackend="NVIDIA")
    return next(choice for choice in choices if f"x{columns}x64 " in choice)


@pytest.mark.parametrize(("columns", "splits"), [(256, 1), (32, 2)])
def test_a_transposed_left_operand_and_an_epilogue(columns, splits):
    nodes = [node("Gemm", "a,b,bias", "p", transA=1), node("Add", "p,skip")]
    inputs = {"a": random(136, 45, dtype=np.float16), "skip": random(45, 40, dtype=np.float16)}
    weights = {"b": random(136, 40, dtype=np.float16), "bias": random(40, dtype=np.float16)}
    forced = f"{direct_tile(nodes, inputs, weights, columns)},product.splits={splits}"
    y, kernels = run(nodes, inputs, weights, forceChoices=forced)
    assert "matmul direct" in kernels
    product = inputs["a"].T.astype(np.float64) @ weights["b"]
    assert_close(y, product + weights["bias"] + inputs["skip"])


def test_many_rows_repay_turning_a_right_operand_that_is_an_input():
    product = node("MatMul", "a,b")
    inputs = {"a": random(3072, 24, dtype=np.float16), "b": random(24, 19, dtype=np.float16)}
    y, kernels = run(product, inputs, forceChoices=direct_tile(product, inputs, None, 32))
    assert kernels.startswith("map")
    assert "matmul direct" in kernels
    assert_close(y, inputs["a"].astype(np.float64) @ inputs["b"])


@pytest.mark.parametrize(("channels", "filters", "columns"), [(16, 64, 64), (13, 21, 32)])
def test_convolution_in_narrow_tiles(channels, filters, columns):
    convolution = node("Conv", "x,w", pads=[1] * 4)
    inputs = {"x": random(1, channels, 9, 11, dtype=np.float16)}
    weights = {"w": random(filters, channels, 3, 3, dtype=np.float16)}
    forced = direct_tile(convolution, inputs, weights, columns)
    y, kernels = run(convolution, inputs, weights, forceChoices=forced)
    assert "matmul direct" in kernels
    padded = np.pad(inputs["x"].astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    assert_close(y, np.einsum("nchwij,fcij->nfhw", windows, weights["w"]))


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
        (1, 256, 40, 9, 0),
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
