"""A Hypothesis strategy for small graphs whose sizes are symbols."""

import math

import numpy as np
from hypothesis import strategies as st
from onnx import helper

from harness import make_model, node

SYMBOLS = ["n", "m"]
SIZES = [0, 1, 2, 3, 4, 5, 7, 8, 13, 16, 33]
FIXED = [1, 2, 3, 4, 5, 8, 12]
INTEGERS = [np.int32, np.int64]
STORED = [np.float32, np.float16, np.int8, np.uint8, np.int16, *INTEGERS, np.bool_]
F32 = np.float32


class GraphBuilder:
    """Tracks each value's type and sizes; a size is a number or a name, equal only to itself.

    Inputs hold small whole numbers. Steps that jump, such as comparisons and casts, take only
    values that are still exact, so that a rounding difference cannot pass for a fault.
    """

    def __init__(self, draw):
        self.draw = draw
        self.nodes, self.weights, self.inputs = [], {}, {}
        self.values = []

    def pick(self, options):
        return self.draw(st.sampled_from(list(options)))

    def fresh(self, dtype, shape):
        name = f"x{len(self.inputs) + len(self.weights)}"
        if (
            all(isinstance(size, int) for size in shape)
            and self.inputs
            and self.draw(st.booleans())
        ):
            self.weights[name] = whole_numbers(dtype, shape, len(self.weights))
        else:
            self.inputs[name] = (dtype, shape)
        return name

    def constant(self, values, dtype=np.int64):
        name = f"c{len(self.weights)}"
        self.weights[name] = np.array(values, dtype)
        return name

    def emit(self, op, inputs, dtype, shape, bound, **attributes):
        """`bound` limits the magnitude of exact values, and is infinite for the others."""
        name = f"v{len(self.nodes)}"
        self.nodes.append(node(op, ",".join(inputs), name, **attributes))
        self.values.append((name, dtype, list(shape), bound))
        return name

    def derived(self):
        return f"size{len(self.nodes)}"

    def partner(self, dtype, shape):
        """A value that broadcasts to `shape`: an earlier one, for diamonds, or a new input."""
        fits = [
            (name, bound)
            for name, other, sizes, bound in self.values
            if other == dtype and len(sizes) <= len(shape)
            if all(a in (1, b) for a, b in zip(sizes[::-1], shape[::-1], strict=False))
        ]
        if fits and self.draw(st.booleans()):
            return self.pick(fits)
        sizes = [self.pick([size, size, 1]) if is_free(size) else 1 for size in shape]
        return self.fresh(dtype, sizes[self.pick(range(len(shape) + 1)) :]), 3

    def step(self):
        name, dtype, shape, bound = self.pick(self.values[-3:] + self.values[-1:] + self.values)
        steps = [self.transpose, self.slice, self.concat, self.merge, self.unsqueeze, self.gather]
        steps += [self.repeat, self.split]
        if dtype in (F32, *INTEGERS):
            steps += [self.arithmetic, self.arithmetic, self.where, self.reduce, self.pad]
            steps += [self.accumulate]
        if dtype == F32:
            steps += [self.activation, self.matmul, self.softmax, self.convolve]
            steps += [self.normalize, self.window, self.arg_max, self.attend]
        if bound <= 100:
            steps += [self.cast]
        self.pick(steps if shape else [self.unsqueeze])(name, dtype, shape, bound)

    def axis(self, shape):
        return self.pick(range(len(shape)))

    def transpose(self, x, dtype, shape, bound):
        perm = self.draw(st.permutations(range(len(shape))))
        self.emit("Transpose", [x], dtype, [shape[axis] for axis in perm], bound, perm=perm)

    def slice(self, x, dtype, shape, bound):
        axis = self.axis(shape)
        start, end, step = (
            self.pick([0, 1, -1, -3, 4]),
            self.pick([99, -1, 2, -99]),
            self.pick([1, 2, -1]),
        )
        limits = [self.constant([value]) for value in (start, end, axis, step)]
        self.emit("Slice", [x, *limits], dtype, replaced(shape, axis, self.derived()), bound)

    def concat(self, x, dtype, shape, bound):
        axis = self.axis(shape)
        parts = [x, x]
        if all(map(is_free, shape)):
            parts.insert(1, self.fresh(dtype, replaced(shape, axis, self.pick(FIXED + SYMBOLS))))
        self.emit(
            "Concat", parts, dtype, replaced(shape, axis, self.derived()), max(bound, 3), axis=axis
        )

    def repeat(self, x, dtype, shape, bound):
        axis = self.axis(shape)
        counts = self.constant(replaced([1] * len(shape), axis, 2))
        if shape[axis] == 1:
            self.emit("Expand", [x, counts], dtype, replaced(shape, axis, 2), bound)
        elif dtype != np.float16:
            self.emit("Tile", [x, counts], dtype, replaced(shape, axis, self.derived()), bound)

    def split(self, x, dtype, shape, bound):
        axis = self.axis(shape)
        if isinstance(shape[axis], int) and shape[axis] > 1:
            first = self.pick(range(1, shape[axis]))
            sizes = [first, shape[axis] - first]
            name = self.emit(
                "Split", [x, self.constant(sizes)], dtype, replaced(shape, axis, first), bound
            )
            self.nodes[-1].attribute.append(helper.make_attribute("axis", axis))
            self.nodes[-1].output.append(f"{name}b")
            self.values.append((f"{name}b", dtype, replaced(shape, axis, sizes[1]), bound))

    def merge(self, x, dtype, shape, bound):
        """Flattens, works on the flat form, and restores the shape by shape arithmetic."""
        flat = self.emit(
            "Flatten",
            [x],
            dtype,
            [self.derived(), "rest" + self.derived()],
            bound,
            axis=self.axis(shape),
        )
        if dtype == F32:
            flat = self.emit("Neg", [flat], *self.values[-1][1:])
        self.nodes.append(node("Shape", x, sizes := f"s{len(self.nodes)}"))
        self.emit("Reshape", [flat, sizes], dtype, shape, bound, allowzero=1)

    def unsqueeze(self, x, dtype, shape, bound):
        if len(shape) < 5:
            axis = self.pick(range(len(shape) + 1))
            self.emit(
                "Unsqueeze",
                [x, self.constant([axis])],
                dtype,
                [*shape[:axis], 1, *shape[axis:]],
                bound,
            )

    def gather(self, x, dtype, shape, bound):
        axis = self.axis(shape)
        if isinstance(shape[axis], int):
            picks = self.draw(
                st.lists(st.integers(-shape[axis], shape[axis] - 1), min_size=1, max_size=5)
            )
            self.emit(
                "Gather",
                [x, self.constant(picks)],
                dtype,
                replaced(shape, axis, len(picks)),
                bound,
                axis=axis,
            )

    def pad(self, x, dtype, shape, bound):
        axis = self.axis(shape)
        pads = replaced(
            replaced([0] * 2 * len(shape), axis, self.pick([0, 1, 4])), axis + len(shape), 2
        )
        self.emit(
            "Pad", [x, self.constant(pads)], dtype, replaced(shape, axis, self.derived()), bound
        )

    def arithmetic(self, x, dtype, shape, bound):
        other, limit = self.partner(dtype, shape)
        op = self.pick(["Add", "Sub", "Max", "Min"] + ["Mul"] * (bound * limit < 1e4))
        self.emit(op, [x, other], dtype, shape, bound * limit if op == "Mul" else bound + limit)

    def where(self, x, dtype, shape, bound):
        other, limit = self.partner(dtype, shape)
        if max(bound, limit) < 1e6:
            test = self.emit(self.pick(["Less", "Equal"]), [x, other], np.bool_, shape, 1)
            self.emit("Where", [test, other, x], dtype, shape, max(bound, limit))

    def cast(self, x, dtype, shape, bound):
        to = self.pick(
            other for other in STORED if other != np.uint8 or np.dtype(dtype).kind != "f"
        )
        code = helper.np_dtype_to_tensor_dtype(np.dtype(to))
        self.emit("Cast", [x], to, shape, 255 if to == np.uint8 else bound, to=code)

    def activation(self, x, dtype, shape, bound):
        op = self.pick(["Relu", "Abs"] + ["Tanh", "Sigmoid"] * (bound < 1e6))
        self.emit(op, [x], dtype, shape, bound if op in ("Relu", "Abs") else math.inf)

    def softmax(self, x, dtype, shape, bound):
        if bound < 1e6:
            self.emit("Softmax", [x], dtype, shape, math.inf, axis=self.axis(shape))

    def reduce(self, x, dtype, shape, bound):
        axis, keep = self.axis(shape), self.pick([0, 1])
        result = replaced(shape, axis, 1) if keep else shape[:axis] + shape[axis + 1 :]
        op = self.pick(["ReduceSum"] + ["ReduceMax"] * isinstance(shape[axis], int))
        if dtype == F32 or bound < 1e5:
            self.emit(op, [x, self.constant([axis])], dtype, result, bound * 1000, keepdims=keep)

    def accumulate(self, x, dtype, shape, bound):
        if bound < 1e4:
            flags = {"exclusive": self.pick([0, 1]), "reverse": self.pick([0, 1])}
            axis = self.constant(self.axis(shape))
            self.emit("CumSum", [x, axis], dtype, shape, bound * 1000, **flags)

    def arg_max(self, x, dtype, shape, bound):
        axis = self.axis(shape)
        if bound < 1e6 and isinstance(shape[axis], int):
            attributes = {"axis": axis, "select_last_index": self.pick([0, 1])}
            self.emit("ArgMax", [x], np.int64, replaced(shape, axis, 1), 100, **attributes)

    def normalize(self, x, dtype, shape, bound):
        if bound < 100 and isinstance(shape[-1], int):
            gain = self.fresh(dtype, shape[-1:])
            self.emit("LayerNormalization", [x, gain], dtype, shape, math.inf, epsilon=0.1)

    def window(self, x, dtype, shape, bound):
        if len(shape) in (3, 4):
            spatial, op = len(shape) - 2, self.pick(["MaxPool", "AveragePool", "Resize"])
            result = [*shape[:2], *(f"{self.derived()}_{axis}" for axis in range(spatial))]
            if op == "Resize":
                scales = self.constant([1, 1, *[self.pick([2, 4])] * spatial], F32)
                self.emit(op, [x, "", scales], dtype, result, bound)
                return
            window = {"kernel_shape": [3] * spatial, "pads": [1] * 2 * spatial}
            # On an empty axis the CPU provider rounds a strided size the wrong way.
            strides = [self.pick([1, 2]) if isinstance(size, int) else 1 for size in shape[2:]]
            bound = bound if op == "MaxPool" else math.inf
            self.emit(op, [x], dtype, result, bound, strides=strides, **window)

    def attend(self, x, dtype, shape, bound):
        if len(shape) >= 2 and bound < 5 and is_free(shape[-1]):
            keys = self.pick(FIXED + SYMBOLS)
            scores = [*shape[:-1], keys]
            key = self.fresh(dtype, [shape[-1], keys])
            product = self.emit("MatMul", [x, key], dtype, scores, bound * 100)
            weights = self.emit("Softmax", [product], dtype, scores, math.inf)
            value = self.fresh(dtype, [keys, shape[-1]])
            self.emit("MatMul", [weights, value], dtype, shape, math.inf)

    def matmul(self, x, dtype, shape, bound):
        if len(shape) >= 2 and is_free(shape[-1]):
            columns = self.pick(FIXED + SYMBOLS)
            right = self.fresh(dtype, [shape[-1], columns])
            self.emit("MatMul", [x, right], dtype, [*shape[:-1], columns], bound * 100)

    def convolve(self, x, dtype, shape, bound):
        if len(shape) in (3, 4) and all(isinstance(size, int) for size in shape[1:]):
            groups, spatial = self.pick([1, shape[1]]), len(shape) - 2
            filters = groups * self.pick([1, 4] if groups > 1 else FIXED)
            weights = self.fresh(dtype, [filters, shape[1] // groups, *[3] * spatial])
            result = [shape[0], filters, *shape[2:]]
            self.emit(
                "Conv",
                [x, weights],
                dtype,
                result,
                bound * 2000,
                group=groups,
                pads=[1] * 2 * spatial,
            )


def is_free(size):
    """Whether a new input can be given this size."""
    return isinstance(size, int) or size in SYMBOLS


def replaced(values, index, value):
    return [*values[:index], value, *values[index + 1 :]]


def whole_numbers(dtype, shape, seed):
    lowest = 0 if dtype in (np.uint8, np.bool_) else -3
    return np.random.default_rng(seed).integers(lowest, 4, shape).astype(dtype)


@st.composite
def graphs(draw):
    """Gives a model and inputs at several shapes."""
    graph = GraphBuilder(draw)
    dtype = graph.pick([F32] * 8 + STORED)
    shape = draw(st.lists(st.sampled_from(FIXED + SYMBOLS * 2), min_size=1, max_size=4))
    graph.emit("Identity", [graph.fresh(dtype, shape)], dtype, shape, 3)
    for _ in range(draw(st.integers(2, 12))):
        graph.step()
    names = [value[0] for value in graph.values]
    outputs = {names[-1], *draw(st.lists(st.sampled_from(names), max_size=3))}
    feeds = []
    for _ in range(3):
        sizes = {symbol: graph.pick(SIZES[: 14 - 2 * len(shape)]) for symbol in SYMBOLS}
        feeds.append(
            {
                name: whole_numbers(
                    kind, [sizes.get(size, size) for size in dims], seed + len(feeds)
                )
                for seed, (name, (kind, dims)) in enumerate(graph.inputs.items())
            }
        )
    shapes = {name: dims for name, (_, dims) in graph.inputs.items()}
    return make_model(
        graph.nodes, feeds[0], graph.weights, ",".join(sorted(outputs)), shapes=shapes
    ), feeds
