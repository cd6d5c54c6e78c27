"""Sorting, and the operators whose result's size depends on the data."""

import numpy as np
import pytest

from harness import SMALL_DEVICES, Session, assert_matches_cpu, check, make_model, node, random


@pytest.mark.parametrize(
    ("shape", "axis", "k"),
    [
        ((131, 8), 1, 2),
        ((3, 77, 2), 1, 77),
        ((2, 1025), 1, 1025),
        ((3000,), 0, 1500),
        ((2, 50257), 1, 40),
        ((3, 9), 1, 0),
    ],
)
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_is_stable(shape, axis, k, largest):
    x = np.round(random(*shape) * 20)
    check(node("TopK", "x,k", "y,i", axis=axis, largest=largest), {"x": x}, {"k": [k]}, "y,i")


@pytest.mark.parametrize("device", ["full", "minimal"])
def test_top_k_orders_all_64_bits(device):
    x = np.random.default_rng(0).integers(-(2**34), 2**34, (2, 1300))
    x[0, :3] = np.iinfo(np.int64).min
    inputs = {"x": x, "k": np.array([1300])}
    check(node("TopK", "x,k", "y,i"), inputs, outputs="y,i", **SMALL_DEVICES[device])


def test_top_k_follows_changing_sizes():
    example = {"x": random(2, 9), "k": np.array([1])}
    model = make_model(node("TopK", "x,k", "y,i"), example, None, "y,i", shapes={"x": [2, "n"]})
    session = Session(model)
    for length, k in [(9, 1), (15, 15), (2100, 3), (2500, 1100), (4000, 5)]:
        assert_matches_cpu(session, model, {"x": random(2, length), "k": np.array([k])})
    with pytest.raises(Exception, match="K is 10, but the axis has 9"):
        session.run({**example, "k": np.array([10])})


@pytest.mark.parametrize("shape", [(), (0, 3), (5, 31, 43)])
def test_non_zero_and_compress_follow_the_data(shape):
    x = random(*shape)
    nodes = [
        node("NonZero", "m"),
        node("Reshape", "m,flat", "f"),
        node("Reshape", "x,flat", "v"),
        node("Compress", "v,f", "z"),
    ]
    model = make_model(nodes, {"x": x, "m": np.array(x > 0)}, {"flat": [-1]}, "y,z")
    session = Session(model)
    for threshold in [0, 9, -9, 1, 2]:
        mask = np.array(x > threshold)
        positions, values = session.run({"x": x, "m": mask})
        np.testing.assert_array_equal(
            positions, np.array(np.nonzero(np.atleast_1d(mask))), strict=True
        )
        np.testing.assert_array_equal(values, x[mask], strict=True)


@pytest.mark.parametrize("ordered", [0, 1])
@pytest.mark.parametrize("axis", [{}, {"axis": 0}])
def test_unique(ordered, axis):
    x = np.round(random(1500, 3)) + 0.0
    check(node("Unique", "x", "y,i,j,n", sorted=ordered, **axis), {"x": x}, outputs="y,i,j,n")


@pytest.mark.parametrize(("centered", "device"), [(0, "full"), (1, "minimal")])
def test_non_max_suppression(centered, device):
    rng = np.random.default_rng(0)
    corners, sizes = rng.uniform(0, 30, (2, 1100, 2)), rng.uniform(3, 12, (2, 1100, 2))
    inputs = {
        "boxes": np.concatenate(
            [corners, sizes if centered else corners + sizes], 2, dtype=np.float32
        ),
        "scores": random(2, 3, 1100),
        "most": np.array([2**62]),
        "iou": np.array([0.3], np.float32),
        "least": np.array([-1], np.float32),
    }
    model = make_model(
        node("NonMaxSuppression", ",".join(inputs), center_point_box=centered), inputs
    )
    session = Session(model, **SMALL_DEVICES[device])
    for most in [2**62, 7, 0]:
        assert_matches_cpu(session, model, {**inputs, "most": np.array([most])})
