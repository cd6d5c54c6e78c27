"""GridSample, AffineGrid, RoiAlign and DeformConv."""

import numpy as np
import pytest

from harness import check, node, random


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_grid_sample(padding, corners):
    modes = ["nearest", "linear", "cubic"]
    nodes = [
        node("GridSample", "x,g", mode, mode=mode, padding_mode=padding, align_corners=corners)
        for mode in modes
    ]
    inputs = {"x": random(2, 3, 6, 7), "g": 1.5 * random(2, 9, 11, 2)}
    check(nodes, inputs, outputs=",".join(modes))


def test_an_affine_warp_of_a_volume():
    nodes = [node("AffineGrid", "theta,size", "g"), node("GridSample", "x,g")]
    inputs = {"x": random(2, 2, 4, 5, 6), "theta": random(2, 3, 4) / 2}
    check(nodes, inputs, {"size": np.array([2, 2, 3, 7, 9])})


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"sampling_ratio": 2, "mode": "max"},
        {"coordinate_transformation_mode": "output_half_pixel"},
    ],
)
def test_roi_align(attributes):
    rois = np.float32([[0, 0, 42, 36], [3.3, 5.1, 9.7, 30.2], [-9, -7, 60, 11], [8, 8, 8, 8]])
    inputs = {"x": random(2, 5, 19, 23), "rois": rois, "images": np.array([1, 0, 1, 0])}
    bins = {"output_height": 3, "output_width": 7, "spatial_scale": 0.5}
    session = check(node("RoiAlign", "x,rois,images", **bins, **attributes), inputs)
    with pytest.raises(Exception, match="RoiAlign"):
        session.run(inputs | {"images": np.array([1, 0, 2, 0])})


def test_deform_conv():
    layer = node("DeformConv", "x,w,o,b,m", group=2, offset_group=4, strides=[2, 1], pads=[1] * 4)
    inputs = {"x": random(2, 8, 9, 7), "o": 2 * random(2, 72, 5, 7), "m": random(2, 36, 5, 7)}
    check(layer, inputs, {"w": random(10, 4, 3, 3), "b": random(10)}, opset=22)
