"""Concurrent runs give the serial results, and do not wait for each other's plans."""

import os
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from runtime_support import check_affine, create_session, in_child, register

THREADS = 8
RUNS = 1000
# Several dispatches with working buffers between them, and a size that varies.
NETWORK = """g (float[N, 16] x, float[16, 16] w) => (float[N, 16] y) {
    hidden = MatMul(x, w)
    weights = Softmax(hidden)
    mixed = MatMul(weights, w)
    y = Add(mixed, x)
}"""


def run_concurrently(session_count):
    devices = register()[:1]
    sessions = [create_session(devices, NETWORK) for _ in range(session_count)]
    random = np.random.default_rng(0)
    feeds = [
        {"x": random.random((rows, 16), np.float32), "w": random.random((16, 16), np.float32)}
        for rows in [4, 20, 24] * THREADS
    ]
    serial = [sessions[0].run(None, feed)[0] for feed in feeds]
    done = threading.Event()

    def run(thread):
        for index in range(RUNS):
            case = (3 * thread + index) % len(feeds)
            [result] = sessions[thread % session_count].run(None, feeds[case])
            assert np.array_equal(result, serial[case]), f"thread {thread}, run {index}"

    def create_and_destroy():
        cycles = 0
        while not done.wait(0.05):
            check_affine(create_session(devices))
            cycles += 1
        return cycles

    with ThreadPoolExecutor(THREADS + 1) as pool:
        churn = pool.submit(create_and_destroy)
        try:
            list(pool.map(run, range(THREADS)))
        finally:
            done.set()
        assert churn.result() > 0


@pytest.mark.parametrize("session_count", [THREADS, 1])
def test_threads_get_the_serial_results(session_count):
    in_child(run_concurrently, session_count, seconds=300)


def run_beside_a_compilation():
    """The other thread's empty tensor needs a plan, which blocks as it is dumped into a pipe."""
    with tempfile.TemporaryDirectory() as folder:
        session = create_session(register()[:1], NETWORK, dumpDirectory=folder)
        weights = np.eye(16, dtype=np.float32)
        session.run(None, {"x": np.ones((4, 16), np.float32), "w": weights})
        blocked = Path(folder) / f"plan{len(list(Path(folder).iterdir()))}"
        blocked.mkdir()
        for name in ("logical.txt", "plan.txt"):
            os.mkfifo(blocked / name)
        with ThreadPoolExecutor(1) as pool:
            empty = {"x": np.ones((0, 16), np.float32), "w": weights}
            compiling = pool.submit(session.run, None, empty)
            (blocked / "logical.txt").read_text()
            for rows in (4, 9, 50):
                [y] = session.run(None, {"x": np.ones((rows, 16), np.float32), "w": weights})
                np.testing.assert_allclose(y, 1 + 1 / 16, 1e-6)
            assert not compiling.done()
            (blocked / "plan.txt").read_text()
            assert compiling.result()[0].shape == (0, 16)


@pytest.mark.skipif(sys.platform == "win32", reason="needs named pipes")
def test_a_run_does_not_wait_for_another_thread_s_compilation():
    in_child(run_beside_a_compilation)
