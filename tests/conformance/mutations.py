"""Node cases with one thing changed: an attribute, an input's shape, or a number in an input."""

import functools
from random import Random

import numpy as np
import onnx
from node_suite import Outcome, cases
from onnx import AttributeProto, TensorProto, helper

NODE_NAME = "mutant"
INTEGERS = [-1000, -3, -2, -1, 0, 1, 2, 3, 5, 2**31 - 1, 2**31, 2**32 + 1, 2**62, -(2**63)]
REALS = [0.0, -1.0, 0.3, 2.5, 1e30, float("nan"), float("inf")]
LEFT_TO_THE_CPU = (TensorProto.STRING, TensorProto.DOUBLE)


@functools.cache
def cases_by_operator():
    groups = {}
    for case in cases():
        graph = case.model.graph
        numeric = all(
            port.type.tensor_type.elem_type not in LEFT_TO_THE_CPU
            for port in [*graph.input, *graph.output]
        )
        if len(graph.node) == 1 and graph.input and numeric:
            groups.setdefault(graph.node[0].op_type, []).append(case)
    # A loop that is told to run 2^62 times is no fault of the provider.
    return {op: group for op, group in groups.items() if op not in ("Loop", "Scan", "If")}


def change_attribute(random, node, _):
    attribute = random.choice(node.attribute)
    if attribute.type == AttributeProto.INT:
        attribute.i = random.choice(INTEGERS)
    elif attribute.type == AttributeProto.FLOAT:
        attribute.f = random.choice(REALS)
    elif attribute.type == AttributeProto.STRING:
        attribute.s = b"nonsense"
    elif attribute.ints and random.random() < 0.7:
        attribute.ints[random.randrange(len(attribute.ints))] = random.choice(INTEGERS)
    elif attribute.ints:
        attribute.ints[:] = random.choice([attribute.ints[1:], [*attribute.ints, 1]])


def change_shape(random, _, inputs):
    name = random.choice(list(inputs))
    shape = list(inputs[name].shape)
    axis = random.randrange(len(shape) + 1)
    if axis == len(shape):
        shape = random.choice([[1, *shape], [*shape, 2], shape[1:]])
    else:
        shape[axis] = random.choice([0, 1, shape[axis] + 1, shape[axis] // 2, shape[axis] * 2])
    inputs[name] = np.resize(inputs[name], shape)


def change_number(random, _, inputs):
    """Small inputs are the ones that hold sizes, axes and indices."""
    array = random.choice([array for array in inputs.values() if 0 < array.size <= 8])
    pool = REALS if "float" in array.dtype.name else INTEGERS
    with np.errstate(all="ignore"):
        value = np.array(random.choice(pool)).astype(array.dtype)
    array.flat[random.randrange(array.size)] = value


def mutant(seed):
    """Gives a model and its inputs. Shapes are left open, so that ONNX Runtime checks little."""
    random = Random(seed)
    groups = list(cases_by_operator().values())
    group = groups[seed % len(groups)]
    tried = random.sample(group, min(len(group), 4))
    case = next((case for case in tried if case.outcome_on_cpu() is Outcome.PASSES), tried[0])
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    (node,) = model.graph.node
    node.name = NODE_NAME
    arrays = case.data_sets()[0][0]
    inputs = {port.name: a.copy() for port, a in zip(model.graph.input, arrays, strict=False)}
    changes = [change_shape] + [change_attribute] * bool(node.attribute)
    changes += [change_number] * any(0 < array.size <= 8 for array in inputs.values())
    random.choice(changes)(random, node, inputs)
    for port in [*model.graph.input, *model.graph.output]:
        port.type.CopyFrom(helper.make_tensor_type_proto(port.type.tensor_type.elem_type, None))
    return model, inputs
