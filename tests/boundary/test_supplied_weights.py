"""Every way of supplying or overriding a weight. The model's is ones, and the host's is fives."""

import gc
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from boundary_support import OnGpu, agree, agree_in_every_form, parse
from onnx import numpy_helper

from child_process import in_child
from harness import our_devices

SIDE = 16  # large enough for ONNX Runtime to treat it as a weight, and not as a size
ONES = np.ones((SIDE, SIDE), np.float32)
FIVES = 5 * ONES
FEED = {"x": ONES}
T = f"float[{SIDE},{SIDE}]"
PRODUCT = f"g ({T} x) => ({T} y) {{ y = MatMul(x, w) }}"
IN_A_LOOP = f"""g ({T} x) => ({T} y) <int64 n = {{1}}> {{
    y = Loop(n, , x) <body = b (int64 i, bool c, {T} a) => (bool c, {T} z) {{ z = MatMul(a, w) }}>
}}"""
CARRIED = IN_A_LOOP.replace("Loop(n, , x)", "Loop(n, , w)").replace("(a, w)", "(x, a)")
SHARED_WITH_THE_CPU = f"""g ({T} x) => ({T} y) {{
    ["cpu"] low = Min(x, w)
    high = Max(x, w)
    same = Abs(low)
    y = MatMul(same, high)
}}"""
SHARED_IN_A_BRANCH = f"""g ({T} x) => ({T} y) <int64 n = {{1}}> {{
    y = Loop(n, , x) <body = b (int64 i, bool c, {T} a) => (bool c, {T} z) {{
        ["cpu"] low = Min(a, w)
        high = Max(x, w)
        z = MatMul(low, high)
    }}>
}}"""
GRAPHS = [PRODUCT, IN_A_LOOP, CARRIED, SHARED_WITH_THE_CPU, SHARED_IN_A_BRANCH]


def with_weight(text, overridable=False):
    model = parse(text)
    model.graph.initializer.append(numpy_helper.from_array(ONES, "w"))
    if overridable:
        model.graph.input.append(onnx.helper.make_tensor_value_info("w", 1, ONES.shape))
    return model


def external(text, folder, values=ONES):
    """The path of a model whose weight is in the file "weights" beside it."""
    model = with_weight(text)
    onnx.external_data_helper.set_external_data(model.graph.initializer[-1], "weights")
    model.graph.initializer[-1].ClearField("raw_data")
    (Path(folder) / "weights").write_bytes(values.tobytes())
    (path := Path(folder) / "model.onnx").write_bytes(model.SerializeToString())
    return str(path)


def assert_fives(session, feed=FEED, options=None):
    np.testing.assert_array_equal(session.ort.run(None, feed, options)[0], SIDE * FIVES)
    assert session.dispatches() > 0


def assert_supplies_fives(source, configure):
    session = agree(source, FEED, configure=configure, forceCpuNodeNames="cpu")
    assert_fives(session)
    return session


def add_initializer():
    value = ort.OrtValue.ortvalue_from_numpy(FIVES)

    def configure(settings):
        settings.add_initializer("w", value)

    for text in GRAPHS:
        sessions = agree_in_every_form(
            with_weight(text), FEED, configure=configure, forceCpuNodeNames="cpu"
        )
        for session in sessions:
            assert_fives(session)
            assert text not in (PRODUCT, IN_A_LOOP) or session.declined() == []
    assert_supplies_fives(with_weight(SHARED_WITH_THE_CPU, True).SerializeToString(), configure)
    with tempfile.TemporaryDirectory() as folder:
        assert_supplies_fives(external(PRODUCT, folder), configure)


def add_initializer_without_cpu_fallback():
    our_devices()
    # The value must not own its memory, and a binding is Python's way to make one on a device.
    owner = ort.OrtValue.ortvalue_from_numpy(FIVES, "webgpu", 0)
    other = OnGpu(with_weight(PRODUCT).SerializeToString())
    binding = other.ort.io_binding()
    binding.bind_output("y", "webgpu", 0, np.float32, FIVES.shape, owner.data_ptr())
    for value in (ort.OrtValue.ortvalue_from_numpy(FIVES), binding.get_outputs()[0]):

        def configure(settings, value=value):
            settings.add_initializer("w", value)
            settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")

        changing = with_weight(PRODUCT.replace(T, f"float[N,{SIDE}]")).SerializeToString()
        sessions = [OnGpu(changing, configure) for _ in range(2)]
        gc.collect()
        for session in sessions:
            assert_fives(session)


def add_external_initializers():
    value = ort.OrtValue.ortvalue_from_numpy(FIVES)
    for text in GRAPHS:
        with tempfile.TemporaryDirectory() as folder:
            assert_supplies_fives(
                external(text, folder), lambda s: s.add_external_initializers(["w"], [value])
            )


def add_initializer_beside_external_initializers():
    ones, fives = map(ort.OrtValue.ortvalue_from_numpy, (ONES, FIVES))

    def configure(settings):
        settings.add_external_initializers(["w"], [ones])
        settings.add_initializer("v", fives)

    with tempfile.TemporaryDirectory() as folder:
        path = external(f"g ({T} x) => ({T} y) {{ a = Mul(x, v) y = MatMul(a, w) }}", folder)
        model = onnx.load(path, load_external_data=False)
        model.graph.initializer.append(numpy_helper.from_array(ONES, "v"))
        Path(path).write_bytes(model.SerializeToString())
        assert_supplies_fives(path, configure)


def files_in_memory():
    contents = np.frombuffer(FIVES.tobytes(), np.uint8)

    def configure(settings):
        settings.add_external_initializers_from_files_in_memory(
            ["weights"], [contents], [contents.size]
        )

    for text in GRAPHS:
        with tempfile.TemporaryDirectory() as folder:
            path = external(text, folder)
            assert_supplies_fives(path, configure)
            assert_supplies_fives(Path(path).read_bytes(), configure)


def folder_for_a_model_from_bytes():
    key = "session.model_external_initializers_file_folder_path"
    with tempfile.TemporaryDirectory() as folder:
        for text in GRAPHS:
            source = Path(external(text, folder, FIVES)).read_bytes()
            assert_supplies_fives(source, lambda s: s.add_session_config_entry(key, folder))


def overridable_initializer_fed_at_run():
    fed = FEED | {"w": FIVES}
    for text in GRAPHS:
        model = with_weight(text, overridable=True)
        for session in agree_in_every_form(model, FEED, fed, FEED, forceCpuNodeNames="cpu"):
            assert_fives(session, fed)


def lora_adapter():
    with tempfile.TemporaryDirectory() as folder:
        stored_adapter = ort.AdapterFormat()
        stored_adapter.set_parameters({"w": ort.OrtValue.ortvalue_from_numpy(FIVES)})
        stored_adapter.export_adapter(f"{folder}/adapter")
        adapter, options = ort.LoraAdapter(), ort.RunOptions()
        adapter.Load(f"{folder}/adapter")
        options.add_active_adapter(adapter)
        for text in GRAPHS:
            source = with_weight(text, overridable=True).SerializeToString()
            assert_fives(agree(source, FEED, forceCpuNodeNames="cpu"), options=options)


def sparse_initializer():
    values = numpy_helper.from_array(np.full(SIDE, 5 * SIDE, np.float32), "w")
    diagonal = numpy_helper.from_array(np.arange(SIDE) * (SIDE + 1))
    for text in (PRODUCT, IN_A_LOOP, CARRIED):
        model = parse(text)
        sparse = onnx.helper.make_sparse_tensor(values, diagonal, ONES.shape)
        model.graph.sparse_initializer.append(sparse)
        for session in agree_in_every_form(model, FEED):
            assert_fives(session)


def prepacked_by_a_cpu_session():
    with tempfile.TemporaryDirectory() as folder:
        settings = ort.SessionOptions()
        settings.optimized_model_filepath = f"{folder}/packed.onnx"
        for key, value in {
            "optimized_model_external_initializers_file_name": "packed",
            "optimized_model_external_initializers_min_size_in_bytes": "0",
            "save_external_prepacked_constant_initializers": "1",
        }.items():
            settings.add_session_config_entry(f"session.{key}", value)
        ort.InferenceSession(external(PRODUCT, folder, FIVES), settings, ["CPUExecutionProvider"])
        assert b"prepacked" in Path(settings.optimized_model_filepath).read_bytes()
        assert_supplies_fives(settings.optimized_model_filepath, None)


@pytest.mark.parametrize(
    "scenario",
    [
        add_initializer,
        add_initializer_without_cpu_fallback,
        add_external_initializers,
        add_initializer_beside_external_initializers,
        files_in_memory,
        folder_for_a_model_from_bytes,
        overridable_initializer_fed_at_run,
        lora_adapter,
        sparse_initializer,
        prepacked_by_a_cpu_session,
    ],
)
def test_weight(scenario):
    in_child(scenario)
