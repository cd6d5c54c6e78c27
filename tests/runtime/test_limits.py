"""Models at and past the documented limits, in processes with capped memory and time."""

import sys
import time

import numpy as np
import pytest
from onnx import TensorProto, helper
from runtime_support import in_child

from harness import ORT_VERSION, Session, check, make_model, node, random

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_DATA")


def cap_memory():
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))


def refused(nodes, inputs, message):
    session = Session(make_model(nodes, inputs, shapes=dict.fromkeys(inputs)))
    with pytest.raises(Exception, match=f'"beyond".*{message}'):
        session.run(inputs)


def past_the_limits():
    cap_memory()
    check(node("Neg", "x"), {"x": random(*[1] * 21, 2, 3, 2)})
    refused(node("Neg", "x", name="beyond"), {"x": random(*[1] * 25)}, "rank 25; the limit is 24")
    huge = {"x": np.ones(1, np.uint8), "shape": np.array([1 << 16, 1 << 15])}
    refused(node("Expand", "x,shape", name="beyond"), huge, "limit")
    summed = [node("Expand", "x,shape", "wide"), node("ReduceMax", "wide", name="beyond")]
    refused(summed, huge, "exceeds the limit")
    listed = {"x": random(1), "shape": np.ones(5000, np.int64)}
    refused(node("Reshape", "x,shape", name="beyond"), listed, "the limit is 4096")


def test_past_a_limit_the_node_is_named():
    in_child(past_the_limits, seconds=30)


def creation_seconds(length):
    nodes = []
    for n in range(length // 2):
        nodes += [node("Neg", f"x{n}", f"n{n}"), node("Max", f"n{n},x{n}", f"x{n + 1}")]
    x = random(5)
    model = make_model(nodes, {"x0": x}, outputs=f"x{length // 2}")
    started = time.process_time()
    # ONNX Runtime's own optimiser takes quadratic time on this graph, with any provider.
    session = Session(model, optimize=False)
    seconds = time.process_time() - started
    np.testing.assert_array_equal(session.run({"x0": x})[0], np.abs(x))
    assert session.cost_of({"x0": x})["dispatches"] < length / 20
    return seconds


def long_chains():
    cap_memory()
    check(node("Neg", "x"), {"x": random(5)})
    # A shorter chain fits the processor's cache, which makes it look too quick.
    short, long = creation_seconds(9000), creation_seconds(90000)
    print(f"{short:.2f} s, then {long:.2f} s", file=sys.stderr)
    # Quadratic growth would give 100.
    assert long < 20 * short


def test_session_creation_grows_linearly():
    print(in_child(long_chains, seconds=120))


def nested_branches(depth):
    cap_memory()
    nodes = [node("Neg", "x", "y0")]
    for level in range(depth):
        branches = {}
        for kind, body in [("then", nodes), ("else", [node("Abs", "x", f"else{level}")])]:
            output = helper.make_tensor_value_info(body[-1].output[0], TensorProto.FLOAT, [5])
            branches[f"{kind}_branch"] = helper.make_graph(body, f"{kind}{level}", [], [output])
        nodes = [node("If", "taken", f"y{level + 1}", **branches)]
    check(nodes, {"x": random(5), "taken": np.array(True)}, outputs=f"y{depth}")


def test_deeply_nested_subgraphs():
    # Older runtimes take time that doubles with each level, with any provider.
    recent = ORT_VERSION >= (1, 30)
    in_child(nested_branches, 24 if recent else 12)
