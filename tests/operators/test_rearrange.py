"""Padding, tiling and scatters."""

import numpy as np
import pytest

from harness import SMALL_DEVICES, Session, assert_close, check, make_model, node, random

REDUCTIONS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_pads_longer_than_the_axis(mode, dtype):
    x = np.arange(1, 202).astype(dtype).reshape(1, 3, 67)
    model = make_model(node("Pad", "x,p", mode=mode), {"x": x}, {"p": [2, 5, 3, 0, 8, 70]})
    assert_close(Session(model).run({"x": x})[0], np.pad(x, [(2, 0), (5, 8), (3, 70)], mode))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_negative_pads_crop(mode):
    check(
        node("Pad", "x,p,v", mode=mode),
        {"x": random(9, 13)},
        {"p": [-2, 3, 2, -4], "v": np.float32(7)},
    )


def test_pad_of_opset_2_and_of_an_empty_tensor():
    check(node("Pad", "x", pads=[1, 2, 0, 1], value=1.5), {"x": random(3, 5)}, opset=7)
    check(node("Pad", "x,p"), {"x": random(0, 5)}, {"p": [1, 2, 0, 1]})


def test_tile_then_trilu():
    nodes = [node("Tile", "x,r", "t"), node("Trilu", "t,k", upper=0)]
    check(nodes, {"x": random(2, 7, 5), "k": np.array(-3)}, {"r": [2, 5, 9]})


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_depth_to_space_and_back(mode):
    nodes = [
        node("DepthToSpace", "x", blocksize=3, mode=mode),
        node("SpaceToDepth", "y", "z", blocksize=3),
    ]
    check(nodes, {"x": random(2, 18, 5, 7)}, outputs="y,z")


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int64, np.uint64])
def test_scatter_reduces_colliding_updates(reduction, dtype):
    rng = np.random.default_rng(0)
    if dtype == np.float32:
        x, updates = 1 + random(7, 13) / 8, 1 + random(300, 13) / 8
    else:
        limits = np.iinfo(dtype)
        x, updates = (rng.integers(limits.min, limits.max, (n, 13), dtype) for n in (7, 300))
        updates[:, :4] >>= dtype(limits.bits // 2 - 1)
    rows = rng.integers(-7, 6, (300, 1))
    inputs = {"x": x, "i": rows, "u": updates}
    model = make_model(node("ScatterND", "x,i,u", reduction=reduction), inputs)
    expected = x.copy()
    REDUCTIONS[reduction].at(expected, rows[:, 0], updates)
    if reduction == "mul" and x.itemsize == 8:
        session = Session(model, fallback=True)
        assert "64-bit" in session.report()["declined"][0]["reason"]
    else:
        assert_close(Session(model, **SMALL_DEVICES["minimal"]).run(inputs)[0], expected)


def test_half_scatter_sums_accumulate_in_f32():
    inputs = {
        "x": np.zeros(1, np.float16),
        "i": np.zeros(4096, np.int32),
        "u": np.ones(4096, np.float16),
    }
    model = make_model(node("ScatterElements", "x,i,u", reduction="add"), inputs)
    assert Session(model).run(inputs)[0].tolist() == [4096]


def test_scatter_with_no_indices_changes_nothing():
    check(
        node("ScatterND", "x,i,u"),
        {"x": random(4, 3), "i": np.zeros((0, 1), np.int64), "u": random(0, 3)},
    )


@pytest.mark.parametrize("device", ["full", "minimal"])
@pytest.mark.parametrize("index", [4, -5, 2**32 + 1])
def test_a_bad_scatter_index_fails_the_run_and_not_the_session(index, device):
    good = {"x": random(4, 3), "i": np.array([[1]]), "u": random(1, 3)}
    session = check(node("ScatterND", "x,i,u", name="write"), good, **SMALL_DEVICES[device])
    before = session.run(good)[0]
    with pytest.raises(Exception, match=r"write.*out of range"):
        session.run({**good, "i": np.array([[index]])})
    assert_close(session.run(good)[0], before)


def test_tensor_scatter_rejects_a_write_past_the_end():
    inputs = {"c": random(2, 9, 4), "u": random(2, 3, 4), "at": np.array([0, 6])}
    session = check(node("TensorScatter", "c,u,at"), inputs, opset=24)
    with pytest.raises(Exception, match="out of range"):
        session.run({**inputs, "at": np.array([0, 7])})
