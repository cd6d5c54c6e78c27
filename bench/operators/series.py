"""The sweep's models: one operator at growing sizes, in which more size is more work."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from bench.exported import DTYPES, Precision
from bench.operators.values import Normal
from bench.tensors import Tensors

OPSET = 18
IR_VERSION = 8
WIDTH = 4096
IMAGE_SIDE = 256
FIXED_CHANNELS = 64

# Around the powers of two, where the choice of kernel tends to change, and between them.
COUNTS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 96, 127, 128,
          129, 192, 255, 256, 257, 384, 511, 512)  # fmt: skip
DEPTHS = (32, 33, 36, 40, 48, 56, 63, 64, 65, 72, 80, 88, 96, 104, 112, 127, 128, 129, 144, 160,
          192, 224, 255, 256)  # fmt: skip


@dataclass(frozen=True)
class Graph:
    nodes: list[NodeProto]  # The last one writes y.
    inputs: dict[str, Normal]
    weights: dict[str, Normal]


def _product(rows: int) -> Graph:
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    return Graph([node], {"x": Normal((rows, WIDTH))}, {"w": Normal((WIDTH, WIDTH), WIDTH**-0.5)})


def _attention(depth: int) -> Graph:
    nodes = [
        helper.make_node("Transpose", ["key"], ["columns"], perm=[0, 1, 3, 2]),
        helper.make_node("MatMul", ["query", "columns"], ["scores"]),
        helper.make_node("Mul", ["scores", "scale"], ["scaled"]),
        helper.make_node("Softmax", ["scaled"], ["shares"]),
        helper.make_node("MatMul", ["shares", "value"], ["y"]),
    ]
    inputs = dict.fromkeys(["query", "key", "value"], Normal((4, 16, 1024, depth)))
    return Graph(nodes, inputs, {"scale": Normal((), depth**-0.5)})


def _convolution(inputs: int = FIXED_CHANNELS, outputs: int = FIXED_CHANNELS) -> Graph:
    node = helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)
    weight = Normal((outputs, inputs, 3, 3), (9 * inputs) ** -0.5)
    return Graph([node], {"x": Normal((1, inputs, IMAGE_SIDE, IMAGE_SIDE))}, {"w": weight})


@dataclass(frozen=True)
class Series:
    name: str
    precision: Precision
    graph: Callable[[int], Graph]
    sizes: tuple[int, ...]

    def make_inputs(self, size: int) -> Tensors:
        return self._draw(self.graph(size).inputs, first_seed=0)

    def model(self, size: int) -> bytes:
        graph = self.graph(size)
        element = helper.np_dtype_to_tensor_dtype(np.dtype(DTYPES[self.precision]))
        weights = self._draw(graph.weights, first_seed=len(graph.inputs))
        proto = helper.make_graph(
            graph.nodes,
            self.name,
            [helper.make_tensor_value_info(n, element, x.shape) for n, x in graph.inputs.items()],
            [helper.make_tensor_value_info("y", element, None)],
            [numpy_helper.from_array(value, name) for name, value in weights.items()],
        )
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(proto, opset_imports=opsets, ir_version=IR_VERSION)
        return bytes(model.SerializeToString())

    def _draw(self, tensors: dict[str, Normal], first_seed: int) -> Tensors:
        return {
            name: values.draw(seed, DTYPES[self.precision])
            for seed, (name, values) in enumerate(tensors.items(), first_seed)
        }


SERIES = [
    Series("product-rows-f16", "f16", _product, COUNTS),
    Series("product-rows-f32", "f32", _product, COUNTS),
    Series("attention-depth-f16", "f16", _attention, DEPTHS),
    Series("conv-inputs-f16", "f16", _convolution, COUNTS),
    Series("conv-outputs-f16", "f16", partial(_convolution, FIXED_CHANNELS), COUNTS),
    Series("conv-inputs-f32", "f32", _convolution, COUNTS),
    Series("conv-outputs-f32", "f32", partial(_convolution, FIXED_CHANNELS), COUNTS),
]
