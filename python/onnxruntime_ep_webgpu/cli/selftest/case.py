"""A small model with its inputs and known answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnx.parser

from .verdict import Array, Tolerance

Arrays = Mapping[str, Array]

_OPSETS = {"": 21, "com.microsoft": 1}
_IR_VERSION = 10


@dataclass(frozen=True)
class Case:
    name: str
    nodes: str  # In ONNX's text format.
    inputs: Arrays
    # Takes the inputs and then the weights, floats as float64. Gives an array for each output.
    answer: Callable[..., Any]
    tolerance: Tolerance | None = None  # By default, that of each output's type.
    weights: Arrays = field(default_factory=dict)
    outputs: str = "y"
    choices: tuple[str, ...] = ()  # Each `setting=candidate` that begins so is tried too.
    options: Mapping[str, str] = field(default_factory=dict)
    other_sizes: Sequence[Arrays] = ()  # The axes on which these differ are left open.

    def feeds(self) -> list[Arrays]:
        """Give at least two sets of inputs, so that the previous run's outputs are never right."""
        rotated = {name: np.roll(array, 1) for name, array in self.inputs.items()}
        return [self.inputs, *(self.other_sizes or [rotated])]

    def expected(self, feed: Arrays) -> list[Array]:
        arrays = [*feed.values(), *self.weights.values()]
        with np.errstate(all="ignore"):
            answer = self.answer(
                *(a.astype(np.float64) if a.dtype.kind == "f" else a for a in arrays)
            )
        return [np.asarray(a) for a in (answer if isinstance(answer, tuple) else [answer])]

    def model(self) -> bytes:
        graph = onnx.parser.parse_graph(f"selftest () => () {{ {self.nodes} }}")
        open_axes: dict[tuple[int, ...], str] = {}  # Axes whose sizes always agree share a name.
        feeds = self.feeds()
        for name, array in self.inputs.items():
            shape = [
                sizes[0] if len(set(sizes)) == 1 else open_axes.setdefault(sizes, f"{name}{axis}")
                for axis, sizes in enumerate(zip(*(f[name].shape for f in feeds), strict=True))
            ]
            graph.input.append(onnx.helper.make_tensor_value_info(name, type_code(array), shape))
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in self.outputs.split(","))
        graph.initializer.extend(
            onnx.numpy_helper.from_array(a, n) for n, a in self.weights.items()
        )
        opsets = [onnx.helper.make_opsetid(*opset) for opset in _OPSETS.items()]
        model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return bytes(model.SerializeToString())


def type_code(array: Array) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(array.dtype))
