"""Concurrent runs give the serial results, and sessions leave nothing behind."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from runtime_support import check_affine, counters, create_session, in_child, register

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


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_sessions_leave_no_memory_behind():
    in_child(create_and_destroy_many, seconds=300)
