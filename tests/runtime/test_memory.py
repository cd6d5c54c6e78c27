"""What sessions keep in host and GPU memory."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from runtime_support import check_affine, counters, create_session, in_child, parse, register

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

NETWORK = """g (float[N, M, 16] x, float[16, 16] w) => (float[N, M, 16] y) {
    hidden = MatMul(x, w)
    weights = Softmax<axis = 1>(hidden)
    y = Add(weights, x)
}"""


def resident_mib():
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmRSS:")[1].split()[0]) / 1024


def create_and_destroy_many():
    devices = register()[:1]
    start = counters(devices[0])["bytes_held"]

    def cycles(count):
        for _ in range(count):
            check_affine(create_session(devices), 1 << 16)
        return resident_mib()

    warm = cycles(20)
    grown = cycles(200) - warm
    end = counters(devices[0])
    assert end["peak_bytes_held"] > start
    assert end["bytes_held"] == start
    assert grown < 4, f"resident memory grew by {grown:.1f} MiB"


def test_sessions_leave_no_memory_behind():
    in_child(create_and_destroy_many, seconds=300)


def serve_new_shapes():
    device = register()[0]
    session = create_session([device], NETWORK)
    generator = np.random.default_rng(0)

    def serve(count):
        for rows, columns in generator.integers(1, 64, (count, 2)):
            x = np.ones((rows, columns, 16), np.float32)
            [y] = session.run(None, {"x": x, "w": np.eye(16, dtype=np.float32)})
            np.testing.assert_allclose(y, 1 + 1 / columns, 1e-5)
        return np.array([resident_mib(), counters(device)["bytes_held"] / 2**20])

    warm = serve(1000)
    host, gpu = serve(2000) - warm
    assert host < 4, f"resident memory grew by {host:.1f} MiB"
    assert gpu < 1, f"GPU memory grew by {gpu:.1f} MiB"


def test_memory_levels_off_under_new_shapes():
    in_child(serve_new_shapes, seconds=300)


def hold_a_large_weight():
    mebibytes = 96
    devices = register()[:1]
    check_affine(create_session(devices))
    with tempfile.TemporaryDirectory() as folder:
        model = parse("g (int64[N] at) => (float[N, 256] y) { y = Gather(table, at) }")
        table = np.arange(mebibytes << 10, dtype=np.float32)[:, None].repeat(256, 1)
        model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
        onnx.save(model, path := Path(folder) / "model.onnx")
        before = resident_mib()
        session = create_session(devices, path)
    assert resident_mib() - before < mebibytes / 4
    at = np.array([0, 70_000, len(table) - 1])
    np.testing.assert_array_equal(session.run(None, {"at": at})[0], table[at])


def test_a_session_with_open_sizes_keeps_no_copy_of_its_weights_in_host_memory():
    in_child(hold_a_large_weight)
