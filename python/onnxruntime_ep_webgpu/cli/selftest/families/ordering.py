"""Scatters, sorts and scans, whose threads depend on atomics and barriers."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..case import Case
from ..verdict import EXACT, Array
from .data import F16, F32, any_bits, between, generator, normal, sprinkled


def _combined(data: Array, places: Array, updates: Array, by: np.ufunc) -> Array:
    result = data.copy()
    by.at(result, places.reshape(-1), updates)
    return result


def scatters() -> Iterator[Case]:
    by: np.ufunc
    # About 80 updates collide in each place. Small whole numbers sum alike in any order.
    places = between("int64", -37, 37, 3001)
    for dtype in ("float32", "float16", "int32", "int64", "int8"):
        for reduction, by in (("add", np.add), ("max", np.maximum)):
            largest = 4 if reduction == "add" else 120
            inputs = {
                "data": between(dtype, -largest, largest, 37),
                "places": places,
                "updates": between(dtype, -largest, largest, places.size, seed=1),
            }
            nodes = f'y = ScatterElements<reduction="{reduction}">(data, places, updates)'
            yield Case(f"{reduction}-{dtype}", nodes, inputs, partial(_combined, by=by), EXACT)
    for reduction, by, updates in (
        ("min", np.minimum, normal(F32, 301, 13)),
        ("mul", np.multiply, any_bits("int32", 301, 13) | 1),
    ):
        inputs = {"data": updates[:37], "places": places[:301, None], "updates": updates}
        nodes = f'y = ScatterND<reduction="{reduction}">(data, places, updates)'
        yield Case(f"{reduction}-rows", nodes, inputs, partial(_combined, by=by), EXACT)


def _top(
    name: str, x: Array, count: int, largest: bool = True, choices: tuple[str, ...] = ()
) -> Case:
    def answer(x: Array, _: Array) -> tuple[Array, Array]:
        order = np.argsort(-x if largest else x, kind="stable")[:, :count]
        return np.take_along_axis(x, order, 1), order

    nodes = f"y, places = TopK<largest={int(largest)}>(x, k)"
    k = {"k": np.array([count], np.int64)}
    return Case(name, nodes, {"x": x}, answer, EXACT, k, "y,places", choices)


def sorts() -> Iterator[Case]:
    yield _top("top", normal(F32, 3, 301), 21, choices=("sort.tile",))
    yield _top("long", normal(F32, 1, 9001), 50, choices=("sort.chunks",))
    yield _top("whole", normal(F32, 2, 2053), 2053, largest=False, choices=("sort.merged_tiles",))
    yield _top("ties", between(F16, 1, 20, 5, 1201), 101)
    yield _top("infinite", sprinkled(normal(F32, 7, 45), 0.3, np.inf, -np.inf), 45)
    yield _top("int64", any_bits("int64", 3, 301), 33, largest=False)
    yield Case("unique", "y = Unique(x)", {"x": between(F32, -400, 400, 1501)}, np.unique, EXACT)


def _running_sum(name: str, x: Array, axis: int, choices: tuple[str, ...] = ()) -> Case:
    weights = {"axis": np.array(axis, np.int64)}
    return Case(name, "y = CumSum(x, axis)", {"x": x}, np.cumsum, EXACT, weights, choices=choices)


def scans() -> Iterator[Case]:
    yield _running_sum("lines", between(F32, -99, 100, 3, 2051), 1, ("scan.lanes",))
    yield _running_sum("long", between(F32, -99, 100, 2, 20_011), 1, ("scan.pieces",))
    yield _running_sum("across", any_bits("int32", 517, 7) >> 10, 0)
    yield _running_sum("f16", between(F16, -3, 4, 5, 1031), 1)
    yield _running_sum("int64", any_bits("int64", 3, 1031) >> 11, 1)
    yield Case(
        "reversed",
        "y = CumSum<exclusive=1, reverse=1>(x, axis)",
        {"x": between(F32, -99, 100, 3001)},
        lambda x, _: x.sum() - x.cumsum(),
        EXACT,
        {"axis": np.array(0, np.int64)},
    )
    flags = {"x": generator(0).random((53, 101)) < 0.3}
    yield Case("nonzero", "y = NonZero(x)", flags, lambda x: np.argwhere(x).T)
