"""Arithmetic on sizes wraps as its type does, also in a plan that was made for smaller sizes."""

import numpy as np
import pytest
from onnx import TensorProto

from harness import SMALL_DEVICES, Session, assert_matches_cpu, check, make_model, node

SIZES = [2, 3, 50000, 7, 46340, 46341, 70000, 5]
BIG = 6364136223846793005
INT64_MAX = 2**63 - 1


def to(name):
    return {"to": getattr(TensorProto, name)}


def squared_in(name):
    return [
        node("Cast", "n", "a", **to(name)),
        node("Mul", "a,a", "b"),
        node("Cast", "b", "r", **to("INT64")),
    ]


# Each computes `r` from the size `n` and the constant `k`.
GRAPHS = {
    **{name: (squared_in(name), 0) for name in ("INT32", "UINT32", "INT16", "UINT8")},
    "int32_compared": (
        [*squared_in("INT32")[:2], node("Less", "b,a", "c"), node("Cast", "c", "r", **to("INT64"))],
        0,
    ),
    "int32_divided": (
        [*squared_in("INT32")[:2], node("Div", "b,a", "c"), node("Cast", "c", "r", **to("INT64"))],
        0,
    ),
    "narrowed": (
        [
            node("Mul", "n,n", "a"),
            node("Cast", "a", "b", **to("INT32")),
            node("Cast", "b", "r", **to("INT64")),
        ],
        0,
    ),
    "hashed": ([node("Mul", "n,k", "r")], BIG),
    "wraps_when_large": ([node("Mul", "n,k", "r")], 2**48 + 1),
    "there_and_back": ([node("Mul", "n,k", "a"), node("Div", "a,k", "r")], 2**48 + 1),
    "past_the_top": ([node("Add", "n,k", "r")], INT64_MAX - 4),
    "past_the_bottom": ([node("Sub", "k,n", "r")], -INT64_MAX + 4),
    "fourth_power": ([node("Mul", "n,n", "a"), node("Mul", "a,a", "r")], 0),
    "above_32_bits": ([node("Mul", "n,n", "a"), node("Mul", "a,k", "r")], 1001),
}
USES = {
    "output": [node("Identity", "r")],
    "data": [node("Add", "r,x")],
    "size": [node("Mod", "r,seven", "end"), node("Slice", "x,zero,end")],
}


def model_of(nodes, **weights):
    used = {port for each in nodes for port in each.input}
    weights = {key: np.int64([value]) for key, value in weights.items() if key in used}
    return make_model(nodes, {"x": np.arange(2)}, weights, shapes={"x": ["n"]})


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("name", GRAPHS)
def test_it_wraps_as_on_the_cpu(name, use):
    nodes, k = GRAPHS[name]
    model = model_of([node("Shape", "x", "n"), *nodes, *USES[use]], k=k, seven=7, zero=0)
    session = Session(model)
    for size in SIZES:
        assert_matches_cpu(session, model, {"x": np.arange(size)})


@pytest.mark.parametrize("device", ["full", "minimal"])
@pytest.mark.parametrize(
    ("name", "expected"),
    [("INT32", -1794967296), ("hashed", (50000 * BIG + 2**63) % 2**64 - 2**63)],
)
def test_wrapped_values_need_no_plan_for_each_size(name, expected, device):
    nodes, k = GRAPHS[name]
    model = model_of([node("Shape", "x", "n"), *nodes, *USES["output"]], k=k)
    session = Session(model, **SMALL_DEVICES[device])
    assert session.run({"x": np.arange(50000)})[0].tolist() == [expected]
    assert session.cost_of({"x": np.arange(50001)})["plans_built"] == 0


# A table of n by n that is never stored.
OUTER_SUM = [node("Unsqueeze", "x,one", "column"), node("Add", "column,x", "table")]


def test_a_count_above_32_bits_as_data():
    nodes = [*OUTER_SUM, node("Size", "table", "count"), node("Add", "count,x")]
    session = Session(model_of(nodes, one=1))
    for size in SIZES:
        x = np.arange(size)
        np.testing.assert_array_equal(session.run({"x": x})[0], size * size + x)


@pytest.mark.parametrize("width", [1, 7])
def test_a_position_above_32_bits_is_an_error(width):
    nodes = [*OUTER_SUM, node("Reshape", "table,shape", "long"), node("Gather", "long,last")]
    weights = {"one": np.int64([1]), "shape": np.int64([-1, width]), "last": np.int64([-1])}
    session = Session(make_model(nodes, {"x": np.arange(2)}, weights, shapes={"x": ["n"]}))
    for size in (70, 7000):
        assert session.run({"x": np.arange(size)})[0][0, -1] == 2 * (size - 1)
        with pytest.raises(Exception, match=r"node.*limit"):
            session.run({"x": np.arange(70000)})


def test_a_range_longer_than_32_bits_is_an_error():
    nodes = [node("Range", "zero,x,one", "all"), node("Slice", "all,last,end")]
    weights = {
        "zero": np.int64(0),
        "one": np.int64(1),
        "last": np.int64([-1]),
        "end": np.int64([INT64_MAX]),
    }
    session = Session(make_model(nodes, {"x": np.array(5)}, weights))
    assert session.run({"x": np.array(5)})[0].tolist() == [4]
    with pytest.raises(Exception, match=r"node.*limit"):
        session.run({"x": np.array(2**33)})


def test_padding_that_shifts_by_more_than_32_bits():
    inputs = {"x": np.float32([1, 2, 3])}
    model = make_model(node("Pad", "x,pads"), inputs, {"pads": np.int64([2**32 + 1, -(2**32)])})
    assert Session(model).run(inputs)[0].tolist() == [0, 0, 0, 0]


@pytest.mark.parametrize(
    ("end", "dtype", "expected"),
    [
        (2**31 - 1, np.int32, [3, 2, 1, 0]),
        (2**31 - 1, np.int64, [3, 2, 1, 0]),
        (INT64_MAX, np.int64, [3, 2, 1, 0]),
        (2**31 - 2, np.int32, []),
        (2**31, np.int64, []),
    ],
)
@pytest.mark.parametrize("constant", [True, False])
def test_slicing_backwards_to_the_highest_limit(end, dtype, expected, constant):
    inputs = {"x": np.arange(5, dtype=np.float32)}
    weights = {"start": dtype([3]), "axes": dtype([0]), "step": dtype([-1])}
    (weights if constant else inputs)["end"] = dtype([end])
    session = check(node("Slice", "x,start,end,axes,step"), inputs, weights)
    assert session.run(inputs)[0].tolist() == expected
    if not constant:  # Once the end has changed, it is a symbol.
        for other in (1, 2, 9):
            session.run(inputs | {"end": dtype([other])})
        assert session.run(inputs)[0].tolist() == expected
