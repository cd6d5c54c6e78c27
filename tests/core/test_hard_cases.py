"""Inputs of the kinds that break GPU providers: number ranges, empty tensors, limits, memory."""

import math

import numpy as np
import onnxruntime as ort
import pytest

from harness import (
    SMALL_DEVICES,
    Session,
    assert_close,
    assert_matches_cpu,
    check,
    make_model,
    node,
    random,
)

F16, F32 = np.float16, np.float32


def run(nodes, inputs, weights=None, outputs="y", opset=21, **options):
    return Session(make_model(nodes, inputs, weights, outputs, opset), **options).run(inputs)[0]


@pytest.mark.parametrize("op", ["MatMul", "Gemm"])
@pytest.mark.parametrize("rows", [1, 8])
def test_f16_products_accumulate_in_f32(op, rows):
    y = run(node(op, "a,b"), {"a": np.ones((rows, 4096), F16), "b": np.ones((4096, 8), F16)})
    assert (y == 4096).all()


@pytest.mark.parametrize("op", ["ReduceMean", "GlobalAveragePool"])
def test_f16_means_do_not_overflow(op):
    assert run(node(op, "x"), {"x": np.full((1, 1, 64, 64), 100, F16)}).item() == 100


def test_f16_softmax_of_a_long_row():
    assert (run(node("Softmax", "x"), {"x": np.ones(70000, F16)}) == F16(1 / 70000)).all()


@pytest.mark.parametrize("dtype", [F32, F16])
def test_softmax_of_the_lowest_value(dtype):
    assert run(node("Softmax", "x"), {"x": np.full(2, np.finfo(dtype).min)}).tolist() == [0.5, 0.5]


@pytest.mark.parametrize("outlier", [800, 20000])
def test_f16_layer_norm_spelled_out(outlier):
    x = np.zeros((1, 4, 768), F16)
    x[..., 0] = outlier
    nodes = [
        node("ReduceMean", "x,last", "mean"),
        node("Sub", "x,mean", "d"),
        node("Pow", "d,two", "square"),
        node("ReduceMean", "square,last", "variance"),
        node("Add", "variance,epsilon", "padded"),
        node("Sqrt", "padded", "deviation"),
        node("Div", "d,deviation"),
    ]
    y = run(nodes, {"x": x}, {"last": np.array([-1]), "two": F16(2), "epsilon": F16(1e-5)})
    np.testing.assert_allclose(y[..., 0], 27.69, rtol=2e-3)
    np.testing.assert_allclose(y[..., 1:], -0.0361, rtol=2e-3)


def test_fused_intermediates_are_f32():
    nodes = [node("Add", "x,x", "sum"), node("RMSNormalization", "sum,scale")]
    y = run(nodes, {"x": np.full((2, 64), 40000, F16)}, {"scale": np.ones(64, F16)}, opset=23)
    assert (y == 1).all()


def test_layer_norm_with_a_large_mean():
    x = random(3, 768) + F32(10000)
    y = run(node("LayerNormalization", "x,scale"), {"x": x}, {"scale": np.ones(768, F32)})
    wide = x.astype(np.float64)
    np.testing.assert_allclose(y, (wide - wide.mean(1)[:, None]) / wide.std(1)[:, None], atol=1e-2)


@pytest.mark.parametrize(
    ("op", "attributes", "expected"),
    [
        ("Tanh", {}, [-1, -1, 0, 1, 1, 1]),
        ("Erf", {}, [-1, -1, 0, 1, 1, 1]),
        ("Gelu", {}, [0, 0, 0, 12, 90, 1000]),
        ("Gelu", {"approximate": "tanh"}, [0, 0, 0, 12, 90, 1000]),
    ],
)
def test_activations_saturate(op, attributes, expected):
    x = np.array([-1000, -90, 0, 12, 90, 1000], F32)
    np.testing.assert_allclose(run(node(op, "x", **attributes), {"x": x}), expected, atol=1e-6)


def test_erf_and_gelu_over_their_whole_range():
    x = F32([*np.linspace(-7, 7, 2801), *np.logspace(-30, 38, 69), *-np.logspace(-30, 38, 69)])
    exact = np.vectorize(math.erfc, [float])
    np.testing.assert_allclose(
        run(node("Erf", "x"), {"x": x}), np.vectorize(math.erf, [float])(x), 2e-6, 0
    )
    gelu = x / 2 * exact(-x.astype(np.float64) / math.sqrt(2))
    np.testing.assert_allclose(run(node("Gelu", "x"), {"x": x}), gelu, 4e-7, 2e-7)
    special = F32([np.inf, np.nan])
    np.testing.assert_array_equal(run(node("Gelu", "x"), {"x": special}), special)


def test_powers_and_logarithms():
    assert run(node("ReduceLogSumExp", "x"), {"x": F32([100, 100])}) == pytest.approx(
        100.693, abs=1e-3
    )
    assert run(node("Pow", "x,p"), {"x": F32([0, -2000]), "p": F32([-1, 2])}).tolist() == [
        np.inf,
        4e6,
    ]
    assert run(node("Pow", "x,p"), {"x": np.int32([3]), "p": np.int32([19])}) == 1162261467


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("Relu", "x"),
        ("Clip", "x,low,high"),
        ("Max", "x,low"),
        ("Softmax", "x"),
        ("IsNaN", "x"),
        ("IsInf", "x"),
    ],
)
def test_nan_and_infinity_pass_as_on_the_cpu(op, inputs):
    x = F32([[np.nan, 1], [np.inf, 1], [-np.inf, 1], [-2, 3]])
    check(node(op, inputs), {"x": x}, {"low": F32(-1), "high": F32(2)})


@pytest.mark.parametrize("device", ["full", "minimal"])
def test_int64_is_exact(device):
    nodes = [
        node("Sub", "a,b", "sub"),
        node("Equal", "a,b", "same"),
        node("Where", "same,b,a", "where"),
        node("Max", "a,b", "max"),
        node("ReduceSum", "a", "sum"),
        node("Cast", "a", "cast", to=1),
    ]
    inputs = {"a": np.array([4294967301, -5000000000]), "b": np.array([5, 1])}
    check(nodes, inputs, outputs="sub,same,where,max,sum,cast", **SMALL_DEVICES[device])


def test_same_upper_padding_goes_at_the_end():
    conv = node("Conv", "x,w", strides=[2, 2], auto_pad="SAME_UPPER")
    y = run(
        conv, {"x": np.arange(16, dtype=F32).reshape(1, 1, 4, 4)}, {"w": np.ones((1, 1, 3, 3), F32)}
    )
    assert y[0, 0].tolist() == [[45, 39], [66, 50]]


def test_slice_backwards_to_the_lowest_limit():
    limits = {"start": [-1], "end": [np.iinfo(np.int64).min], "axis": [0], "step": [-1]}
    y = run(node("Slice", "x,start,end,axis,step"), {"x": np.arange(6, dtype=F32)}, limits)
    assert y.tolist() == [5, 4, 3, 2, 1, 0]


@pytest.mark.parametrize(
    ("op", "shapes", "expected"),
    [
        ("MatMul", [(0, 8), (8, 4)], (0, 4)),
        ("MatMul", [(2, 0), (0, 3)], (2, 3)),
        ("Softmax", [(3, 0)], (3, 0)),
        ("Conv", [(0, 2, 5, 5), (4, 2, 3, 3)], (0, 4, 3, 3)),
    ],
)
def test_empty_tensors(op, shapes, expected):
    inputs = {f"x{i}": random(*shape) for i, shape in enumerate(shapes)}
    assert_close(run(node(op, ",".join(inputs)), inputs), np.zeros(expected, F32))


def test_many_inputs_and_outputs_with_few_bindings():
    inputs = {f"x{i}": random(2, 3, seed=i) for i in range(100)}
    check(node("Concat", ",".join(inputs), axis=1), inputs, maxStorageBuffers="8")
    outputs = ",".join(f"y{i}" for i in range(100))
    split = node("Split", "x", outputs, num_outputs=100)
    check(split, {"x": random(100, 3)}, outputs=outputs, maxStorageBuffers="8")


def test_tensors_larger_than_one_binding():
    table = np.arange(66000 * 1024, dtype=np.int32).reshape(66000, 1024)
    rows = np.array([0, 32767, 32768, 65535, 65536, -1])
    y = run(node("Gather", "table,rows"), {"table": table, "rows": rows}, minimumLimits="1")
    np.testing.assert_array_equal(y, table[rows])
    inputs = {"a": random(700, 500), "b": random(500, 600)}
    nodes = [node("MatMul", "a,b", "c"), node("Softmax", "c")]
    check(nodes, inputs, tolerance=2e-4, maxStorageBufferBindingSize=str(1 << 20))


def test_more_workgroups_than_one_dimension_holds():
    x = np.arange(16_777_220, dtype=np.int32)[:-1]
    for values in (x, np.append(x, np.int32(7))):
        np.testing.assert_array_equal(run(node("Add", "x,x"), {"x": values}), 2 * values)


@pytest.mark.parametrize("bad", [4, -5, 2**32 + 1])
@pytest.mark.parametrize(("op", "inputs"), [("Gather", "x,i"), ("ScatterND", "x,i,u")])
def test_a_bad_index_names_the_node_and_spares_the_session(op, inputs, bad):
    good = {"x": random(4), "i": np.array([[1]]), "u": random(1)}
    model = make_model(node(op, inputs, name="lookup"), good)
    session = Session(model)
    with pytest.raises(Exception, match=r'"lookup".*out of range'):
        session.run({**good, "i": np.array([[bad]])})
    assert_matches_cpu(session, model, good)


@pytest.mark.parametrize("op", ["Gather", "GatherElements", "GatherND", "ScatterND"])
def test_a_bad_index_into_an_axis_of_size_one(op):
    good = {"x": random(1, 3), "i": np.array([[0]])}
    good |= {"u": random(1, 3, seed=1)} if op == "ScatterND" else {}
    model = make_model(node(op, ",".join(good), name="lookup"), good)
    session = Session(model)
    with pytest.raises(Exception, match=r'"lookup".*out of range'):
        session.run({**good, "i": np.array([[1]])})
    assert_matches_cpu(session, model, good)


@pytest.mark.parametrize(("op", "reference"), [("Sin", np.sin), ("Cos", np.cos)])
def test_sines_of_huge_angles(op, reference):
    x = (np.geomspace(1e3, 3e38, 4000) * np.sign(random(4000))).astype(F32)
    np.testing.assert_allclose(run(node(op, "x"), {"x": x}), reference(x.astype("f8")), atol=3e-7)


def test_division_is_correctly_rounded():
    whole = np.arange(1, 20001, dtype=F32)
    scales = np.float32(10) ** np.clip(5 * random(20000), -15, 15)
    a = np.concatenate([whole * (whole % 97 + 1), random(20000) * scales, [0, 1, np.inf, 1]])
    b = np.concatenate([whole % 97 + 1, random(20000, seed=1) * scales[::-1], [3, 0, 2, np.inf]])
    a, b = a.astype(F32), b.astype(F32)
    with np.errstate(divide="ignore"):
        np.testing.assert_array_equal(run(node("Div", "a,b"), {"a": a, "b": b}), a / b)
    floored = [node("Div", "a,b", "q"), node("Floor", "q")]
    np.testing.assert_array_equal(run(floored, {"a": 41 * whole}, {"b": F32(41)}), whole)


def test_an_axis_may_be_reduced_twice():
    check(node("ReduceSum", "x,axes"), {"x": random(3, 4, 5)}, {"axes": np.array([1, -2])})


@pytest.mark.parametrize(
    ("op", "name", "value"), [("ArgMax", "keepdims", 5), ("Gelu", "approximate", "erf")]
)
def test_a_meaningless_attribute_is_not_guessed_at(op, name, value):
    model = make_model(node(op, "x", **{name: value}), {"x": random(3, 4)})
    (declined,) = Session(model, fallback=True).report()["declined"]
    assert declined["reason"] == f'its attribute {name} is not implemented for "{value}"'


def test_one_buffer_as_input_and_output_and_rewritten_between_runs():
    x = random(40, 40)
    session = Session(make_model([node("Transpose", "x", "t"), node("Sub", "x,t")], {"x": x}))
    value = ort.OrtValue.ortvalue_from_numpy(x, "webgpu", 0)
    binding = session.ort.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    for scale in (1, 3):
        value.update_inplace(x * scale)
        session.ort.run_with_iobinding(binding)
        assert_close(binding.copy_outputs_to_cpu()[0], (x - x.T) * scale)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ([1 << 20, 1 << 20], r"needs \d+ bytes.*limit"),
        ([1 << 40, 1 << 40], "overflow"),
        ([-2], "negative"),
    ],
)
def test_an_impossible_tensor_is_a_quick_error(shape, message):
    model = make_model(node("ConstantOfShape", "shape", name="huge"), {"shape": np.array(shape)})
    session = Session(model)
    with pytest.raises(Exception, match=f'"huge".*{message}'):
        session.run({"shape": np.array(shape)})
    assert session.run({"shape": np.full(len(shape), 2)})[0].size == 2 ** len(shape)


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "message"),
    [
        ("MatMul", [(2, 3), (4, 5)], {}, "cannot multiply"),
        ("Add", [(2, 3), (4, 3)], {}, "do not broadcast"),
        ("Conv", [(1, 4, 5, 5), (2, 3, 3, 3)], {}, "do not fit"),
        ("Conv", [(1, 4, 5, 5), (2, 4, 3, 3), (3,)], {}, "bias"),
        ("Conv", [(1, 4, 5, 5), (2, 4, 3, 3)], {"kernel_shape": [5, 5]}, "kernel_shape"),
        ("Concat", [(2, 3), (3, 2)], {"axis": 0}, "shape"),
        ("LayerNormalization", [(2, 8), (4,)], {}, "broadcast"),
    ],
)
def test_inconsistent_shapes_name_the_node(op, shapes, attributes, message):
    inputs = {f"x{i}": random(*shape) for i, shape in enumerate(shapes)}
    unknown = {name: [None] * array.ndim for name, array in inputs.items()}
    session = Session(
        make_model(node(op, ",".join(inputs), name="odd", **attributes), inputs, shapes=unknown)
    )
    with pytest.raises(Exception, match=f'"odd".*{message}'):
        session.run(inputs)


def test_memory_levels_off_and_returns():
    inputs = {"x": random(1, 3000, 8)}
    nodes = [node("MatMul", "x,w", "a"), node("Relu", "a", "b"), node("MatMul", "b,w")]
    model = make_model(nodes, inputs, {"w": random(8, 8)}, shapes={"x": [1, "length", 8]})
    witness = check(node("Relu", "x"), {"x": random(1)})
    before = witness.counters()["bytes_held"]
    session = Session(model, poisonBuffers="0")
    held = []
    for length in np.random.default_rng(0).integers(1, 3001, 2000):
        session.run({"x": inputs["x"][:, :length]})
        held.append(session.counters()["bytes_held"])
    assert held[-1] <= held[999] * 1.05
    del session
    witness.run({"x": random(1)})
    assert witness.counters()["bytes_held"] <= before + 4096


def test_a_growing_cache_rarely_allocates():
    inputs = {"past": random(1, 2, 2000, 16), "new": random(1, 2, 1, 16)}
    model = make_model(
        node("Concat", "past,new", axis=2), inputs, shapes={"past": [1, 2, "length", 16]}
    )
    session = Session(model, poisonBuffers="0")
    past = ort.OrtValue.ortvalue_from_numpy(inputs["past"], "webgpu", 0)
    before = session.counters()
    for _ in range(100):
        binding = session.ort.io_binding()
        binding.bind_ortvalue_input("past", past)
        binding.bind_cpu_input("new", inputs["new"])
        binding.bind_output("y", "webgpu")
        session.ort.run_with_iobinding(binding)
        (past,) = binding.get_outputs()
    after = session.counters()
    assert after["plans_built"] == 1
    assert after["buffers_created"] - before["buffers_created"] <= 10
    assert_close(
        binding.copy_outputs_to_cpu()[0],
        np.concatenate([inputs["past"], *[inputs["new"]] * 100], 2),
    )


def test_a_chain_of_convolutions_reuses_its_buffers():
    nodes = [node("Conv", f"x{i},w", f"x{i + 1}", pads=[1] * 4) for i in range(10)]
    inputs = {"x0": random(1, 8, 128, 128)}
    session = Session(
        make_model(nodes, inputs, {"w": random(8, 8, 3, 3) / 8}, "x10"), poisonBuffers="0"
    )
    before = session.counters()["bytes_held"]
    session.run(inputs)
    # Two working buffers, the input, the output, and staging each way.
    assert session.counters()["bytes_held"] - before <= 6.5 * inputs["x0"].nbytes
    assert session.cost_of(inputs)["buffers_created"] == 0
