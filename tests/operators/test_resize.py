"""Resize and Upsample."""

import numpy as np
import pytest

from harness import Session, assert_matches_cpu, check, make_model, node, random

TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]


def scales(*values):
    return {"s": np.float32(values)}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_modes(transform):
    modes = ["nearest", "linear", "cubic"]
    nodes = [
        node("Resize", "x,,s", mode, mode=mode, coordinate_transformation_mode=transform)
        for mode in modes
    ]
    check(nodes, {"x": random(2, 3, 14, 18)}, scales(1, 1, 2.5, 0.75), ",".join(modes))


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("exclude_outside", [0, 1])
def test_antialias(mode, exclude_outside):
    layer = node("Resize", "x,,,n", mode=mode, antialias=1, exclude_outside=exclude_outside)
    check(layer, {"x": random(1, 2, 67, 9)}, {"n": np.array([1, 2, 7, 20])})


def test_three_axes():
    layer = node("Resize", "x,,s", mode="linear")
    check(layer, {"x": random(1, 2, 4, 5, 6)}, scales(1, 1, 2, 1.7320508, 0.6))


@pytest.mark.parametrize(("op", "opset"), [("Upsample", 9), ("Resize", 10)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_forms(op, opset, mode):
    factors = scales(1, 1, 1.5, 3 if op == "Upsample" else 0.75)
    check(node(op, "x,s", mode=mode), {"x": random(1, 2, 7, 9)}, factors, opset=opset)


def test_a_tie_rounds_exactly():
    inputs = {"x": np.float32([[1, 2], [3, 4]])}
    layer = node("Resize", "x,,,n", nearest_mode="round_prefer_ceil")
    [y] = Session(make_model(layer, inputs, {"n": np.array([7, 8])})).run(inputs)
    np.testing.assert_array_equal(y, inputs["x"].repeat([3, 4], 0).repeat(4, 1))


def test_sizes_stay_symbolic():
    layer = node("Resize", "x,,s", mode="linear")
    example = {"x": random(1, 2, 8, 8)}
    model = make_model(layer, example, scales(1, 1, 2, 0.5), shapes={"x": [1, 2, "h", "w"]})
    session = Session(model)
    assert_matches_cpu(session, model, {"x": random(1, 2, 9, 11)})
    assert session.cost_of({"x": random(1, 2, 11, 15)})["pipelines_created"] == 0
    assert_matches_cpu(session, model, {"x": random(1, 2, 11, 15)})


def test_a_bad_scale_is_named():
    inputs = {"x": random(1, 1, 2, 2), **scales(1, 1, -1, 1)}
    with pytest.raises(Exception, match="scale -1 is out of range"):
        Session(make_model(node("Resize", "x,,s"), inputs)).run(inputs)


@pytest.mark.parametrize("computed", [False, True])
@pytest.mark.parametrize(
    ("mode", "antialias"), [("nearest", 0), ("cubic", 0), ("linear", 1), ("cubic", 1)]
)
def test_a_scale_that_adds_no_element(mode, antialias, computed):
    for height, width in [(1.04, 1.04), (1.04, 1.47), (0.7, 1.04), (1.04, 1)]:
        inputs, scales = {"x": random(1, 2, 17, 19)}, {"s": np.float32([1, 1, height, width])}
        resize = node("Resize", "x,,s", mode=mode, antialias=antialias)
        check(resize, *((inputs | scales,) if computed else (inputs, scales)))


def test_an_antialiased_axis_that_keeps_its_size_in_proportion():
    settings = {"axes": [2, 3], "keep_aspect_ratio_policy": "not_larger", "antialias": 1}
    resize = node("Resize", "x,,,sizes", mode="linear", **settings)
    check(resize, {"x": random(1, 2, 20, 4)}, {"sizes": [18, 17]})
