"""RunOptions.terminate, set by another thread."""

import itertools
import json
import threading
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from runtime_support import create_session, growth, in_child, register

from harness import our_devices

SIDE = 256  # so that a Run spans many checks of the flag on a quick processor too
SHIFT = np.roll(np.eye(SIDE, dtype=np.float32), 1, axis=1)
MATRIX = f"float[{SIDE},{SIDE}]"
X = np.arange(SIDE * SIDE, dtype=np.float32).reshape(SIDE, SIDE)


def products(count, first, last):
    names = [first, *(f"t{i}" for i in range(1, count)), last]
    return "\n".join(f"{b} = MatMul({a}, w)" for a, b in itertools.pairwise(names))


STEPS = 150
PARTITION = f"g ({MATRIX} x, {MATRIX} w) => ({MATRIX} y) {{ {products(STEPS, 'x', 'y')} }}"
LOOP = f"""g ({MATRIX} x, {MATRIX} w) => ({MATRIX} y) <int64 n = {{{STEPS * 3}}}> {{
    y = Loop(n, , x) <body = b (int64 i, bool c, {MATRIX} a) => (bool c, {MATRIX} z) {{
        z = MatMul(a, w)
    }}>
}}"""


@pytest.fixture
def _slow_device():
    if our_devices()[0].ep_metadata["software"] != "1":
        pytest.skip("these Runs are long only on a software adapter")


def dispatches(report):
    return json.loads(Path(report).read_text())["device"]["dispatches"]


def cancel_after(seconds, session, options, inputs):
    timer = threading.Timer(seconds, setattr, (options, "terminate", True))
    timer.start()
    with pytest.raises(Exception, match="terminate flag"):
        session.run(None, inputs, options)
    timer.join()


def _cancel_a_long_run(folder, kind):
    report = f"{folder}/report.json"
    settings, options, inputs = ort.SessionOptions(), ort.RunOptions(), {"x": X, "w": SHIFT}
    if kind == "parallel":
        settings.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    if kind == "adapter":
        adapter = ort.AdapterFormat()
        adapter.set_parameters({"w": ort.OrtValue.ortvalue_from_numpy(SHIFT)})
        adapter.export_adapter(f"{folder}/adapter")
        lora = ort.LoraAdapter()
        lora.Load(f"{folder}/adapter")
        options.add_active_adapter(lora)
        del inputs["w"]
    graph, steps = (LOOP, STEPS * 3) if kind == "loop" else (PARTITION, STEPS)
    if kind == "adapter":
        graph = graph.replace(" y) {", f" y) <{MATRIX} w = {{{'0,' * (SIDE * SIDE - 1)}0}}> {{")
    session = create_session(register()[:1], graph, settings=settings, reportFile=report)

    # The first Run is cancelled too, when nothing is known of its length.
    cancel_after(0.02, session, options, inputs)
    first = dispatches(report)
    options.terminate = False
    start = time.perf_counter()
    (y,) = session.run(None, inputs, options)
    seconds = time.perf_counter() - start
    np.testing.assert_array_equal(y, np.roll(X, steps, axis=1))
    whole = dispatches(report) - first
    cancel_after(seconds / 10, session, options, inputs)
    assert first < whole / 2
    assert 0 < dispatches(report) - first - whole < whole / 2


@pytest.mark.usefixtures("_slow_device")
@pytest.mark.parametrize("kind", ["partition", "loop", "parallel", "adapter"])
def test_a_long_run_stops_soon_and_the_session_still_works(tmp_path, kind):
    in_child(_cancel_a_long_run, str(tmp_path), kind)


def _cancel_one_of_two():
    session = create_session(register()[:1], PARTITION)
    results = []
    other = threading.Thread(target=lambda: results.extend(session.run(None, {"x": X, "w": SHIFT})))
    other.start()
    cancel_after(0.02, session, ort.RunOptions(), {"x": X, "w": SHIFT})
    other.join()
    np.testing.assert_array_equal(results[0], np.roll(X, STEPS, axis=1))


@pytest.mark.usefixtures("_slow_device")
def test_another_run_of_the_session_goes_on():
    in_child(_cancel_one_of_two)


def _short_runs():
    devices = register()[:1]
    graph = f"g (float[4,4] x, float[4,4] w) => (float[4,4] y) {{ {products(100, 'x', 'y')} }}"
    session = create_session(devices, graph)
    inputs = {"x": X[:4, :4].copy(), "w": np.eye(4, dtype=np.float32)}
    for _ in range(3):
        (cost,) = growth(devices, lambda: session.run(None, inputs))
        assert (cost["dispatches"], cost["waits"]) == (100, 1)
        assert cost["submissions"] <= 5


def test_a_short_run_waits_once():
    in_child(_short_runs)
