"""Tiny random models whose values cross between providers and scopes in every way.

All tensors are 2 by 3 and hold small whole numbers, so every provider's results are exact.
"""

import random

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from harness import ORT_VERSION

ELEMENTS = {
    "float": TensorProto.FLOAT,
    "int32": TensorProto.INT32,
    "bool": TensorProto.BOOL,
    "double": TensorProto.DOUBLE,
    "string": TensorProto.STRING,
}
KINDS = [*ELEMENTS, "sequence", "optional"]
DEEPEST = 2
# The CPU provider of 1.24 frees a Loop's stacked strings twice.
IS_RECENT = ORT_VERSION >= (1, 32)
STACKABLE = [kind for kind in ELEMENTS if IS_RECENT or kind != "string"]
FUNCTION = """<domain: "local", opset_import: ["": 21]>
    NAME (a) => (d) { b = Neg(a) c = Cast<to = 11>(b) e = Abs(c) d = Cast<to = 1>(e) }"""


class Scope:
    """One graph under construction."""

    def __init__(self, model, outer=None, may_return_inputs=False):
        # The CPU provider is wrong for a body that returns its input, but for a Loop's tensors.
        self.may_return_inputs = may_return_inputs
        self.model, self.random = model, model.random
        self.depth = outer.depth + 1 if outer else 0
        self.visible = list(outer.visible) if outer else []  # (name, kind)
        self.inputs, self.nodes, self.weights, self.local = [], [], [], set()

    def declare(self, name, kind, shape=None):
        shapes = [self.model.shape, ["?" + name, 3], None][: 3 if self.depth else 1]
        shape = self.random.choice(shapes) if shape is None else shape
        tensor = helper.make_tensor_type_proto(ELEMENTS.get(kind, TensorProto.FLOAT), shape)
        wrap = {
            "sequence": helper.make_sequence_type_proto,
            "optional": helper.make_optional_type_proto,
        }
        return helper.make_value_info(name, wrap[kind](tensor) if kind in wrap else tensor)

    def add_input(self, kind, shape=None):
        name = self.model.fresh_name()
        self.inputs.append(self.declare(name, kind, shape))
        if self.may_return_inputs and kind in ELEMENTS:
            self.local.add(name)
        return self.show(name, kind) if shape is None else name

    def show(self, name, kind):
        self.visible.append((name, kind))
        return name

    def add(self, op, *inputs, outputs=None, **attributes):
        names = [self.model.fresh_name() for _ in range(outputs or 1)]
        node_name = f"node_{names[0]}"
        if self.random.random() < self.model.share_forced_to_cpu:
            self.model.cpu_nodes.append(node_name)
        self.nodes.append(helper.make_node(op, inputs, names, node_name, **attributes))
        self.local.update(names)
        return names if outputs else names[0]

    def constant(self, value):
        name = self.model.fresh_name()
        self.weights.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def pick(self, kind):
        """Prefers recent values, so that few nodes are dead."""
        names = [name for name, other in self.visible if other == kind]
        if not names:
            return self.make(kind)
        return names[-1] if self.random.random() < 0.5 else self.random.choice(names)

    def any_kinds(self, fewest, allowed=None):
        allowed = allowed or self.model.kinds
        plain = self.random.random() < 0.5
        count = self.random.randint(fewest, 3)
        return self.random.choices(
            ["float", "float", "int32", "bool"] if plain else allowed, k=count
        )

    def make(self, kind):
        x = self.pick("float")
        if kind == "sequence":
            name = self.add("SequenceConstruct", x, self.pick("float"))
        elif kind == "optional" and self.random.random() < 0.3:
            name = self.add("Optional", type=self.declare("", "float", self.model.shape).type)
        elif kind == "optional":
            name = self.add("Optional", x)
        elif kind == "bool":
            name = self.add("Greater", x, self.pick("float"))
        elif kind == "string":
            name = self.add("Cast", self.pick("int32"), to=TensorProto.STRING)
        else:
            name = self.add("Cast", x, to=ELEMENTS[kind])
        return self.show(name, kind)

    def condition(self):
        if self.random.random() < 0.5:
            return self.random.choice(["flag", "flag", self.constant(self.random.random() < 0.5)])
        corner = self.add("Gather", self.pick("float"), self.constant(0))
        return self.add("Greater", self.add("Gather", corner, self.constant(1)), "zero")

    def grow(self, steps):
        plain = [self.compute] * 4 + [self.convert, self.consume, self.consume, self.add_weight]
        nested = [self.add_if, self.add_if, self.add_loop, self.add_scan, self.add_sequence_map]
        for _ in range(steps):
            is_nested = self.depth < DEEPEST and self.random.random() < 0.35 / (1 + self.depth)
            self.random.choice(nested if is_nested else plain)()

    def compute(self):
        op = self.random.choice(["Neg", "Abs", "Max", "Identity", "Reshape", "Where", "function"])
        x = self.pick("float")
        if op == "Max":
            y = self.add(op, x, self.pick("float"))
        elif op == "Reshape":
            y = self.add(op, x, self.add("Shape", self.pick("float")))
        elif op == "Where":
            y = self.add(op, self.pick("bool"), x, self.pick("float"))
        elif op == "function":
            y = self.add(self.model.new_function(), x, domain="local")
        else:
            y = self.add(op, x)
        self.show(y, "float")

    def convert(self):
        self.make(self.random.choice(self.model.kinds[1:]))

    def add_weight(self):
        self.show(self.constant(self.model.values("float")), "float")

    def consume(self):
        """Brings a value of another kind back among the floats."""
        kind = self.random.choice([kind for _, kind in self.visible[-4:]])
        value = self.pick(kind)
        if kind == "sequence":
            longer = self.show(self.add("SequenceInsert", value, self.pick("float")), kind)
            y = self.add("SequenceAt", longer, self.constant(self.random.choice([0, -2])))
        elif kind == "optional":
            full, empty = Scope(self.model, self), Scope(self.model, self)
            y = self.add(
                "If",
                self.add("OptionalHasElement", value),
                then_branch=full.graph([(full.add("OptionalGetElement", value), "float")]),
                else_branch=empty.graph(empty.results(["float"])),
            )
        else:
            y = self.add("Cast", value, to=TensorProto.FLOAT)
        self.show(y, "float")

    def results(self, kinds):
        """A subgraph may return its own input or weight, but no outer value, and nothing twice."""
        results = []
        for kind in kinds:
            name = self.pick(kind)
            is_own = name in self.local or any(weight.name == name for weight in self.weights)
            if not is_own or (name, kind) in results:
                name = self.add("Identity", name)
            results.append((name, kind))
        return results

    def graph(self, results, first=()):
        outputs = [*first, *(self.declare(name, kind) for name, kind in results)]
        name = self.model.fresh_name()
        return helper.make_graph(self.nodes, name, self.inputs, outputs, self.weights)

    def body(self, kinds, first=()):
        self.grow(self.random.randint(1, 3))
        return self.graph(self.results(kinds), first)

    def add_if(self):
        kinds = self.any_kinds(1)
        branches = {
            key: Scope(self.model, self).body(kinds) for key in ("then_branch", "else_branch")
        }
        self.show_results(
            self.add("If", self.condition(), outputs=len(kinds), **branches), kinds, []
        )

    def add_loop(self):
        trips = self.random.randint(0, 3)
        stops_early = self.random.random() < 0.3
        carried = self.any_kinds(1)
        stacked = self.any_kinds(0, STACKABLE)[: trips > 0]
        inner = Scope(self.model, self, may_return_inputs=True)
        inner.inputs.append(helper.make_tensor_value_info(self.model.fresh_name(), 7, []))
        going = inner.add_input("bool", [])
        for kind in carried:
            inner.add_input(kind)
        going = inner.add("Identity", inner.condition() if stops_early else going)
        body = inner.body(carried + stacked, [inner.declare(going, "bool", [])])
        count = "two" if trips == 2 else self.constant(trips)
        inputs = [count, self.constant(True), *map(self.pick, carried)]
        outputs = self.add("Loop", *inputs, outputs=len(carried + stacked), body=body)
        self.show_results(outputs, carried, stacked)

    def add_scan(self):
        carried, stacked = self.any_kinds(0, list(ELEMENTS)), self.any_kinds(1, list(ELEMENTS))[:1]
        inner = Scope(self.model, self)
        for kind in carried:
            inner.add_input(kind)
        inner.show(inner.add("Min", inner.add_input("float", [3]), inner.pick("float")), "float")
        outputs = self.add(
            "Scan",
            *map(self.pick, [*carried, "float"]),
            outputs=len(carried + stacked),
            body=inner.body(carried + stacked),
            num_scan_inputs=1,
            scan_input_directions=[self.random.randint(0, 1)],
        )
        self.show_results(outputs, carried, stacked)

    def add_sequence_map(self):
        inner = Scope(self.model, self)
        inner.add_input("float")
        body = inner.body(["float"])
        # Control flow in the body works only if SequenceMap is expanded early, with the functions.
        if any(node.op_type in ("If", "Loop", "Scan", "SequenceMap") for node in body.node):
            self.model.new_function()
        self.show(self.add("SequenceMap", self.pick("sequence"), body=body), "sequence")

    def show_results(self, names, carried, stacked):
        for name, kind in zip(names, carried, strict=False):
            self.show(name, kind)
        for name, kind in zip(names[len(carried) :], stacked, strict=True):
            self.show(self.add("Gather", name, self.constant(-1)), kind)


class RandomModel:
    def __init__(self, seed, optionals=True):
        self.kinds = KINDS if optionals else KINDS[:-1]
        self.functions = []
        self.random = random.Random(seed)
        self.shape = self.random.choice([[2, 3], ["rows", 3]])
        self.share_forced_to_cpu = self.random.choice([0, 0, 0.2])
        self.cpu_nodes, self._names = [], 0
        main = Scope(self)
        kinds = ["float", "float", *self.random.sample(self.kinds[1:], self.random.randint(0, 1))]
        inputs = {main.add_input(kind): kind for kind in kinds}
        main.inputs += [
            main.declare("flag", "bool", []),
            helper.make_tensor_value_info("two", 7, []),
        ]
        main.weights.append(numpy_helper.from_array(np.float32(0), "zero"))
        self.feeds = [
            {name: self.values(kind) for name, kind in inputs.items()}
            | {"flag": np.array(flag), "two": np.array(2)}
            for flag in (True, False)
        ]
        if self.random.random() < 0.3:
            overridable = main.add_input("float")
            main.weights.append(numpy_helper.from_array(self.values("float"), overridable))
            self.feeds[1][overridable] = self.values("float")
        main.grow(self.random.randint(3, 7))
        made = [entry for entry in main.visible if entry[0] not in inputs]
        results = dict.fromkeys([*made[-2:], *self.random.sample(made, min(len(made), 2))])
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
        self.proto = helper.make_model(main.graph(results), opset_imports=opsets, ir_version=10)
        self.proto.functions.extend(self.functions)

    def new_function(self):
        """One for each call: inlining one in two scopes can give two values the same name."""
        name = self.fresh_name()
        self.functions.append(onnx.parser.parse_function(FUNCTION.replace("NAME", name)))
        return name

    def fresh_name(self):
        self._names += 1
        return f"v{self._names}"

    def values(self, kind):
        numbers = np.int32(self.random.choices(range(-9, 10), k=6)).reshape(2, 3)
        if kind == "string":
            return numbers.astype(str).astype(object)
        array = numbers.astype(helper.tensor_dtype_to_np_dtype(ELEMENTS.get(kind, 1)))
        return [array, -array] if kind == "sequence" else array
