"""The cases, grouped by what they ask of a driver."""

from collections.abc import Callable, Iterator

from ..case import Case
from . import floats, integers, open_sizes, ordering, products, rows

FAMILIES: dict[str, Callable[[], Iterator[Case]]] = {
    "matrices": products.on_matrix_units,
    "tiles": products.in_plain_tiles,
    "subgroups": rows.in_subgroups,
    "dots": rows.in_packed_dots,
    "f16": floats.halves,
    "infinities": floats.infinities,
    "rounding": floats.rounding,
    "int64": integers.wide,
    "bytes": integers.narrow,
    "scatter": ordering.scatters,
    "sort": ordering.sorts,
    "scan": ordering.scans,
    "sizes": open_sizes.models,
}
