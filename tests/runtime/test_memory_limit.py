"""Limits on GPU memory, models that exceed them, and memory that lies idle."""

import json
import re
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from runtime_support import check_affine, counters, create_session, in_child, ramp, register

import onnxruntime_ep_webgpu as webgpu
from harness import ORT_VERSION, assert_close, cpu_session, make_model, node, random

MIB = 1 << 20
X = {"x": random(3, 1024)}
several_devices = pytest.mark.skipif(
    ORT_VERSION < (1, 30),
    reason="older runtimes refuse several devices with different memory",
)


def layers(count, seed=0, quantized=False):
    """Each has 4 MiB of weights, or 1 MiB, and the input skips over all of them."""
    weights, early, nodes = {"scale": np.float32(1 / 2048)}, [], []
    for i in range(count):
        if quantized:
            weights[f"q{i}"] = (random(1024, 1024, seed=i) * 32).clip(-127, 127).astype(np.int8)
            early.append(node("DequantizeLinear", f"q{i},scale", f"w{i}"))
        else:
            weights[f"w{i}"] = random(1024, 1024, seed=100 * seed + i) / 32
        nodes += [
            node("MatMul", f"{f'h{i - 1}' if i else 'x'},w{i}", f"p{i}"),
            node("Tanh", f"p{i}", f"h{i}"),
        ]
    nodes.append(node("Add", f"h{count - 1},x"))
    return make_model(early + nodes, X, weights, shapes={"x": ["rows", 1024]})


class Opened:
    def __init__(self, devices, model, optimize=True, **options):
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name) / "report.json"
        settings = ort.SessionOptions()
        if not optimize:
            settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.model = model
        self.session = create_session(
            devices,
            model.SerializeToString(),
            cpu_nodes=True,
            settings=settings,
            reportFile=self.path,
            **options,
        )

    def check(self):
        assert_close(self.session.run(None, X)[0], cpu_session(self.model).run(None, X)[0], 1e-4)
        return self

    def report(self):
        return json.loads(self.path.read_text())

    def on_cpu(self, op="MatMul"):
        declined = self.report()["declined"]
        assert all("do not fit in GPU memory" in entry["reason"] for entry in declined)
        return sum(entry["op"] == op for entry in declined)


def spread_over(gpus, limit_mib, used, left_over, key):
    devices = register()[:gpus]
    opened = Opened(devices, layers(8), **{key: limit_mib * MIB}).check().check()
    assert opened.report()["session"]["devices"] == list(range(used))
    assert opened.report()["session"]["partitions"] == used
    assert opened.on_cpu() == left_over
    for device in devices[:used]:
        assert counters(device)["dispatches"] > 0
        # Staging for uploads, of up to 8 MiB, is beside the limit.
        assert counters(device)["peak_bytes_held"] <= (limit_mib + 8) * MIB


@pytest.mark.parametrize(
    ("gpus", "limit_mib", "used", "left_over", "key"),
    [
        (1, 17, 1, 5, "gpu_mem_limit"),
        pytest.param(2, 48, 1, 0, "gpuMemoryLimit", marks=several_devices),
        pytest.param(2, 28, 2, 0, "gpu_mem_limit", marks=several_devices),
        pytest.param(2, 17, 2, 2, "gpuMemoryLimit", marks=several_devices),
    ],
)
def test_weights_go_to_the_next_gpu_and_then_to_the_cpu(
    twins, gpus, limit_mib, used, left_over, key
):
    log = in_child(spread_over, gpus, limit_mib, used, left_over, key, env=twins)
    assert log.count("do not fit") == (left_over > 0)
    assert not left_over or f"{4 * left_over}.0 MiB of the model's weights" in log


def dequantizing_follows_its_reader():
    opened = Opened(register(), layers(6, quantized=True), False, gpuMemoryLimit=3 * MIB)
    assert opened.on_cpu() == opened.on_cpu("DequantizeLinear") == 2
    assert opened.report()["session"]["partitions"] == 2


@several_devices
def test_a_weights_dequantizing_goes_where_it_is_read(twins):
    in_child(dequantizing_follows_its_reader, env=twins)


def one_giant():
    model = layers(1)
    table = onnx.numpy_helper.from_array(random(8192, 1024), "table")
    model.graph.initializer.append(table)
    model.graph.node.insert(0, node("Gather", "table,at", "rows"))
    model.graph.node.insert(0, node("ArgMax", "x", "at", axis=1, keepdims=0))
    model.graph.node[2].input[0] = "rows"
    opened = Opened(register(), model, gpuMemoryLimit=16 * MIB).check()
    assert (opened.on_cpu("Gather"), opened.on_cpu()) == (1, 0)


def test_one_giant_weight_leaves_alone():
    in_child(one_giant)


def compiled(devices, model, limit):
    settings = ort.SessionOptions()
    settings.add_provider_for_devices(devices, {"gpuMemoryLimit": str(limit)})
    source = model.SerializeToString()
    compiler = ort.ModelCompiler(settings, source, embed_compiled_data_into_model=True)
    return compiler.compile_to_bytes()


def check_with_and_without_compiling(devices, model, limit):
    """Gives the counts of nodes on the CPU, and the GPUs in use."""
    plain = Opened(devices, model, gpuMemoryLimit=limit).check()
    source = compiled(devices, model, limit)
    session = create_session(devices, source, cpu_nodes=True, gpuMemoryLimit=limit)
    assert_close(session.run(None, X)[0], cpu_session(model).run(None, X)[0], 1e-4)
    return plain.on_cpu(), plain.report()["session"]["devices"]


def overridable_layers(gpus, names, expected):
    model = layers(6)
    model.graph.input.extend(onnx.helper.make_tensor_value_info(n, 1, [1024] * 2) for n in names)
    assert check_with_and_without_compiling(register()[:gpus], model, 22 * MIB) == tuple(expected)


@pytest.mark.parametrize(
    ("gpus", "names", "expected"),
    [
        (1, [f"w{i}" for i in range(6)], (2, [0])),
        pytest.param(2, [f"w{i}" for i in range(6)], (2, [0]), marks=several_devices),
        pytest.param(2, ["w5"], (0, [0, 1]), marks=several_devices),
    ],
)
def test_overridable_initializers_take_room_on_the_first_gpu(twins, gpus, names, expected):
    in_child(overridable_layers, gpus, names, expected, env=twins)


def layers_in_loops():
    model = layers(8)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.int64(2), "turns"))
    for i in (1, 4, 7):
        body = onnx.parser.parse_graph(
            f"""body (int64 turn, bool go, float[rows, 1024] v) => (bool on, float[rows, 1024] u) {{
                on = Identity(go)
                u = MatMul(v, w{i})
            }}"""
        )
        model.graph.node[2 * i].CopyFrom(node("Loop", f"turns,,h{i - 1}", f"p{i}", body=body))
    assert check_with_and_without_compiling(register(), model, 22 * MIB)[0] == 4


def test_compiling_leaves_room_for_subgraphs():
    in_child(layers_in_loops)


def paged_attention_after_layers():
    """Gives the model, its caches, and its other inputs."""
    model = layers(4)
    inputs = {name: random(3, 1024, dtype=np.float16) for name in "kv"}
    inputs |= {"starts": np.int32([0, 3]), "pasts": np.int32([0]), "table": np.int32([[0]])}
    caches = {name: np.zeros((1, 16, 16, 64), np.float16) for name in ("k_cache", "v_cache")}
    heads = {"num_heads": 16, "kv_num_heads": 16, "domain": "com.microsoft"}
    nodes = [
        *model.graph.node[:-1],
        node("Cast", "h3", "q", to=onnx.TensorProto.FLOAT16),
        node("PagedAttention", "q,k,v,k_cache,v_cache,starts,pasts,table", **heads),
    ]
    weights = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
    return make_model(nodes, X | inputs | caches, weights), caches, X | inputs


def update_bound_caches(gpus, caches_on):
    model, caches, inputs = paged_attention_after_layers()
    session = create_session(
        register()[:gpus], model.SerializeToString(), cpu_nodes=True, gpuMemoryLimit=17 * MIB
    )
    held = {n: ort.OrtValue.ortvalue_from_numpy(a, "webgpu", caches_on) for n, a in caches.items()}
    binding = session.io_binding()
    binding.bind_output("y")
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for name, value in held.items():
        binding.bind_ortvalue_input(name, value)
    for _ in range(2):
        session.run_with_iobinding(binding)
    if caches_on == 0:
        np.testing.assert_array_equal(held["k_cache"].numpy().reshape(16, -1)[:3], inputs["k"])


@pytest.mark.parametrize(
    ("gpus", "caches_on"), [(1, 0), (1, 1), pytest.param(2, 0, marks=several_devices)]
)
def test_paged_caches_change_on_the_first_gpu_and_warn_on_another(twins, gpus, caches_on):
    log = in_child(update_bound_caches, gpus, caches_on, env=twins)
    assert log.count("the original is not updated") == caches_on


def no_cpu_kernel_after_the_cut():
    model = layers(4)
    model.graph.node[-1].output[0] = "sum"
    model.graph.node.extend(
        [
            node("Cast", "sum", "narrow", to=onnx.TensorProto.BFLOAT16),
            node("Tanh", "narrow", "bent"),
            node("Cast", "bent", to=onnx.TensorProto.FLOAT),
        ]
    )
    with pytest.raises(webgpu.NoProviderError, match=r"cannot run a Tanh.*gpuMemoryLimit"):
        webgpu.session(model.SerializeToString(), gpuMemoryLimit=17 * MIB)


def test_a_node_that_the_cpu_cannot_take_over_is_put_down_to_the_limit():
    log = in_child(no_cpu_kernel_after_the_cut)
    assert re.search("gpuMemoryLimit.*will refuse the model", log)


def too_large_a_request():
    devices = register()
    session = create_session(devices, gpuMemoryLimit=8 * MIB)
    with pytest.raises(
        Exception, match=r"out of GPU memory.*8388608 that the option gpuMemoryLimit"
    ):
        session.run(None, {"x": ramp(2 * MIB)})
    # Each size has buffers of its own, which together would be far over the limit.
    for size in range(300_000, 900_000, 50_000):
        check_affine(session, size)
        assert counters(devices[0])["bytes_held"] < 40 * MIB
    check_affine(create_session(devices, gpu_mem_limit=2**64 - 1), 2 * MIB)
    with pytest.raises(Exception, match='gpu_mem_limit is "2GB"; it must be an integer'):
        create_session(devices, gpu_mem_limit="2GB")


def test_a_request_over_the_limit_fails_and_the_session_goes_on():
    in_child(too_large_a_request)


def the_past_makes_way():
    devices = register()
    nodes = [
        node("Transpose", "a", "t"),
        node("MatMul", "a,t", "p"),
        node("Softmax", "p", "s"),
        node("MatMul", "s,p", "r"),
        node("ReduceSum", "r"),
        node("Transpose", "b", "u"),
        node("Add", "b,u", "z"),
    ]
    small = {"a": random(4, 1), "b": random(4, 1)}
    model = make_model(nodes, small, outputs="y,z", shapes={"a": ["n", 1], "b": ["m", 1]})
    session = create_session(devices, model.SerializeToString(), gpuMemoryLimit=6 * MIB)
    session.run(None, small | {"a": random(600, 1)})
    b = random(1100, 1)
    np.testing.assert_array_equal(session.run(None, small | {"b": b})[1], b + b.T)

    adapters = [random(512, 512, seed=seed) for seed in range(7)]
    inputs = {"x": random(1, 512), "lora_a": adapters[0]}
    model = make_model(node("MatMul", "x,lora_a"), inputs)
    session = create_session(devices, model.SerializeToString(), gpuMemoryLimit=4 * MIB)
    for adapter in adapters:
        assert_close(
            session.run(None, inputs | {"lora_a": adapter})[0], inputs["x"] @ adapter, 1e-4
        )


def test_earlier_requests_and_adapters_make_way_for_later_ones():
    in_child(the_past_makes_way)


def repacking_has_room():
    devices = register()
    inputs, w = {"x": random(1, 256, 4, 4)}, random(256, 256, 3, 3)
    model = make_model(node("Conv", "x,w"), inputs, {"w": w})
    (expected,) = cpu_session(model).run(None, inputs)
    for share, on_cpu in ((1.4, 1), (2.2, 0)):
        opened = Opened(devices, model, gpuMemoryLimit=int(share * w.nbytes))
        assert_close(opened.session.run(None, inputs)[0], expected, 1e-4)
        assert opened.on_cpu("Conv") == on_cpu


def test_a_weight_needs_room_to_change_its_layout():
    in_child(repacking_has_room)


def within_a_budget_of_64_mib():
    devices = register()
    first = Opened(devices, layers(10))
    assert first.report()["session"]["budget_bytes"] == 64 * MIB
    # The first has not run, but its weights are spoken for.
    other = Opened(devices, layers(10, seed=1))
    assert (first.on_cpu(), other.on_cpu()) == (0, 6)
    first.check()
    other.check()
    assert Opened(devices, layers(10)).check().on_cpu() == 0
    del first, other
    assert Opened(devices, layers(10, seed=2)).check().on_cpu() == 0


def test_the_default_is_the_drivers_budget_and_shared_weights_cost_nothing():
    log = in_child(within_a_budget_of_64_mib, env={"FUSELAGE_INJECT_FAULT": "small_budget"})
    assert log.count("do not fit in the driver's budget") == 1


def idle_memory_returns():
    devices = register()
    inputs = {"x": random(3000, 1)}
    nodes = [
        node("Transpose", "x", "t"),
        node("MatMul", "x,t", "p"),
        node("Softmax", "p", "s", axis=0),
        node("Add", "s,p"),
    ]
    model = make_model(nodes, {"x": random(8, 1)}, shapes={"x": ["n", 1]})
    opened = Opened(devices, model)
    assert opened.report()["session"]["budget_bytes"] > 64 * MIB

    def held():
        opened.session.run(None, {"x": inputs["x"][:8]})
        return opened.report()["device"]["bytes_held"]

    (expected,) = opened.session.run(None, inputs)
    assert held() > 64 * MIB
    deadline = time.monotonic() + 30
    while held() > 16 * MIB:
        assert time.monotonic() < deadline
        time.sleep(0.25)
    np.testing.assert_array_equal(opened.session.run(None, inputs)[0], expected)


def test_memory_that_one_large_request_took_goes_back():
    in_child(idle_memory_returns)
