"""What the compiler promises, shown from the provider's counters."""

import numpy as np
import pytest
from small_networks import encoder, tokens

from harness import Session, assert_matches_cpu, check, make_model, node, random


def test_a_repeated_run_creates_nothing_and_waits_once():
    session = Session(encoder(2), poisonBuffers="0")
    for _ in range(2):
        session.run(tokens(2, 24))
    cost = session.cost_of(tokens(2, 24))
    assert cost["dispatches"] > 0
    assert cost["waits"] == 1
    for counter in ["plans_built", "pipelines_created", "buffers_created", "bind_groups_created"]:
        assert cost[counter] == 0, counter


def test_an_encoder_layer_takes_at_most_ten_dispatches():
    dispatches = []
    for layers in (1, 2):
        model = encoder(layers)
        session = Session(model)
        assert_matches_cpu(session, model, tokens(2, 24))
        dispatches.append(session.cost_of(tokens(2, 24))["dispatches"])
    assert 0 < dispatches[1] - dispatches[0] <= 10


def test_shape_arithmetic_costs_no_dispatch_or_readback():
    nodes, x = [], "x"
    for n in range(12):
        nodes += [
            node("Shape", x, f"s{n}"),
            node("Gather", f"s{n},one", f"l{n}"),
            node("Concat", f"one,l{n},rest", f"t{n}", axis=0),
            node("Reshape", f"{x},t{n}", f"r{n}"),
            node("MatMul", f"r{n},w", x := f"x{n}"),
        ]
    weights = {"one": np.array([1]), "rest": np.array([-1]), "w": random(16, 16) / 4}
    model = make_model(nodes, {"x": random(1, 1, 16)}, weights, x, shapes={"x": [1, "length", 16]})
    session = Session(model)
    for length in (1, 2, 5, 33):
        assert_matches_cpu(session, model, {"x": random(1, length, 16)})
    for length in range(1, 65):
        cost = session.cost_of({"x": random(1, length, 16)})
        assert (cost["dispatches"], cost["readbacks"], cost["pipelines_created"]) == (12, 1, 0)


def test_a_size_computed_on_the_gpu_cuts_the_plan():
    nodes = [
        node("ReduceSum", "counts", "total", keepdims=0),
        node("Range", "zero,total,one", "steps"),
        node("Add", "steps,total"),
    ]
    model = make_model(nodes, {"counts": np.zeros(5, np.int64)}, {"zero": 0, "one": 1})
    session = Session(model)
    for top in (3, 9, 4, 0, 17):
        assert_matches_cpu(session, model, {"counts": np.arange(5) * top})
    assert session.counters()["plans_built"] <= 4


def test_a_residual_block_is_two_dispatches_between_layout_changes():
    nodes = [node("Conv", "x,w", "h0", pads=[1] * 4)]
    for n in range(3):
        nodes += [
            node("Conv", f"h{n},w", f"a{n}", pads=[1] * 4),
            node("HardSwish", f"a{n}", f"b{n}"),
            node("Conv", f"b{n},w", f"c{n}", pads=[1] * 4),
            node("Add", f"c{n},h{n}", f"d{n}"),
            node("Relu", f"d{n}", f"h{n + 1}"),
        ]
    inputs = {"x": random(1, 8, 12, 12)}
    session = check(nodes, inputs, {"w": random(8, 8, 3, 3) / 8}, "h3")
    assert session.cost_of(inputs)["dispatches"] == 1 + 3 * 2 + 2


@pytest.mark.parametrize(("axis", "dispatches"), [(-1, 1), (1, 2)])
def test_a_spelled_out_rms_norm_is_one_dispatch_along_the_last_axis(axis, dispatches):
    nodes = [
        node("Mul", "x,x", "square"),
        node("ReduceMean", "square,axis", "mean"),
        node("Add", "mean,epsilon", "padded"),
        node("Sqrt", "padded", "root"),
        node("Reciprocal", "root", "factor"),
        node("Mul", "x,factor", "normal"),
        node("Mul", "normal,scale"),
    ]
    inputs = {"x": random(2, 36, 36)}
    weights = {"axis": [axis], "epsilon": np.float32(1e-5), "scale": random(36)}
    assert check(nodes, inputs, weights).cost_of(inputs)["dispatches"] == dispatches


@pytest.mark.parametrize("centred", [False, True])
def test_a_norm_of_halves_spelled_out_in_f32_is_one_dispatch(centred):
    nodes = [node("Reshape", "x,heads", "split"), node("Cast", "split", "wide", to=1)]
    if centred:
        nodes += [node("ReduceMean", "wide,axis", "mean"), node("Sub", "wide,mean", "centred")]
    terms = nodes[-1].output[0]
    nodes += [
        node("Pow", f"{terms},two", "square"),
        node("ReduceMean", "square,axis", "variance"),
        node("Add", "variance,epsilon", "padded"),
        node("Sqrt", "padded", "root"),
        node("Div", f"{terms},root", "normal"),
        node("Cast", "normal", "narrow", to=10),
        node("Mul", "gain,narrow"),
    ]
    inputs = {"x": random(5, 72, dtype=np.float16) + 3}
    weights = {"heads": [5, 2, 36], "axis": [-1], "two": np.float32(2), "epsilon": np.float32(1e-5)}
    weights["gain"] = random(36, dtype=np.float16)
    assert check(nodes, inputs, weights, optimize=False).cost_of(inputs)["dispatches"] == 1


def test_nodes_that_are_declined_run_on_another_provider():
    nodes = [
        node("Relu", "x", "a"),
        node("Cast", "a", "wide", to=11),
        node("Sqrt", "wide", "root"),
        node("Cast", "root", "b", to=1),
        node("Add", "a,b"),
    ]
    report = check(nodes, {"x": random(5, 7)}, fallback=True).report()
    assert report["session"]["partitions"] == 2
    assert all("f64" in declined["reason"] for declined in report["declined"])


def test_dumps_hold_the_graph_the_plan_and_the_shaders_but_no_names(tmp_path):
    name = 'x"; } fn main() {} /* é'
    relu = node("Relu", "x", name="odd */ node")
    relu.input[0] = name
    check(relu, {name: random(9)}, dumpDirectory=str(tmp_path))
    assert "map" in (tmp_path / "plan0" / "graph.txt").read_text()
    assert "step 0: map" in (tmp_path / "plan0" / "plan.txt").read_text()
    shader = (tmp_path / "plan0" / "step0.wgsl").read_text()
    assert "@compute" in shader
    assert "odd" not in shader and "é" not in shader


def test_f16_products_are_opt_in():
    inputs = {"a": random(40, 64), "b": random(64, 40)}
    assert check(node("MatMul", "a,b"), inputs).counters()["matrix_dispatches"] == 0
    opted = check(node("MatMul", "a,b"), inputs, tolerance=2e-3, enableF16Products="1")
    assert opted.counters()["matrix_dispatches"] == 1


def test_ten_times_the_batch_takes_at_most_ten_times_the_working_memory():
    nodes = [node("Sum", "x,rows,columns", "a"), node("Softmax", "a", "b")]
    nodes += [node("Softmax", "b", "c", axis=1), node("ReduceMax", "c")]
    weights = {"rows": random(512, 1), "columns": random(64)}
    witness = check(node("Relu", "x"), {"x": random(1)})
    held = []
    for batch in (1, 10):
        witness.run({"x": random(1)})
        before = witness.counters()["bytes_held"]
        session = check(nodes, {"x": random(batch, 1, 1)}, weights, poisonBuffers="0")
        held.append(session.counters()["bytes_held"] - before)
        del session
    assert 512 * 64 * 4 <= held[0] < held[1] <= 10 * held[0]


@pytest.mark.parametrize(("rows", "dispatches"), [(8, 1), (2048, 2)])
def test_a_sum_that_a_product_would_reread_often_is_stored(rows, dispatches):
    nodes = [node("Add", "a,b", "sum"), node("MatMul", "sum,w")]
    inputs = {"a": random(rows, 64), "b": random(rows, 64, seed=1)}
    session = check(nodes, inputs, {"w": random(64, 1024)})
    assert session.cost_of(inputs)["dispatches"] == dispatches


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("outputs", ["q,k,v", "q,k,v,q.m", "q,k,v,v.r"])
@pytest.mark.parametrize("value_bias", [(24,), (1,), (9, 1), (2, 9, 24)])
def test_merged_projections_take_only_the_biases_that_are_rows(value_bias, outputs, dtype):
    nodes = [node("MatMul", "x,wq", "q.m"), node("Add", "bq,q.m", "q"), node("MatMul", "x,wk", "k")]
    nodes += [node("MatMul", "x,wv", "v.m"), node("Relu", "v.m", "v.r"), node("Add", "v.m,bv", "v")]
    if "v.r" not in outputs:
        del nodes[-2]
    sizes = {"wq": (16, 8), "wk": (16, 16), "wv": (16, 24), "bq": (8,), "bv": value_bias}
    weights = {name: random(*shape, dtype=dtype) for name, shape in sizes.items()}
    check(nodes, {"x": random(2, 9, 16, dtype=dtype)}, weights, outputs, optimize=False)


def test_attention_finds_the_biases_of_merged_projections_added(tmp_path):
    model, inputs = encoder(1), tokens(2, 80)
    Session(model, dumpDirectory=str(tmp_path)).run(inputs)
    shaders = [path.read_text() for path in tmp_path.glob("plan*/*.wgsl")]
    bindings = {shader.count("@binding") for shader in shaders if "fn load_key" in shader}
    assert bindings == {3}  # the projections, the mask and the result


def test_a_merged_projection_can_be_scattered_into():
    nodes = [node("MatMul", f"x,w{i}", f"p{i}") for i in range(3)]
    nodes += [node("Add", "p1,b", "biased"), node("ScatterND", "biased,at,row", "z")]
    nodes.append(node("ScatterND", "p0,at,row"))
    weights = {f"w{i}": random(16, 8, seed=i) for i in range(3)} | {"b": random(8)}
    check(
        nodes, {"x": random(9, 16), "at": np.array([[2]]), "row": random(1, 8)}, weights, "y,z,p2"
    )


def test_layers_that_share_a_shader_each_take_their_own_blame():
    nodes = [node("Gather", f"table,i{n}", f"y{n}", name=f"layer{n}") for n in range(3)]
    inputs = {f"i{n}": np.array([1, 2]) for n in range(3)}
    session = Session(make_model(nodes, inputs, {"table": random(5, 4)}, "y0,y1,y2"))
    for n in range(3):
        with pytest.raises(Exception, match=f"layer{n}.*out of range"):
            session.run(inputs | {f"i{n}": np.array([1, 5])})
