"""A run that can be foreseen is encoded during the one before it. A wrong guess changes nothing."""

import gc

import numpy as np
import pytest

from harness import SMALL_DEVICES, Session, assert_close, make_model, node, random

LAYERS = 20
TABLE = random(50, 8)


def lookup_and_softmaxes():
    nodes = [node("Gather", "table,ids", "t0")]
    nodes += [node("LogSoftmax", f"t{n}", f"t{n + 1}", axis=n % 2) for n in range(LAYERS)]
    inputs = {"ids": np.zeros(3, np.int64)}
    return make_model(nodes, inputs, {"table": TABLE}, f"t{LAYERS}", shapes={"ids": ["count"]})


def expected(ids):
    x = TABLE[ids].astype(np.float64)
    for n in range(LAYERS):
        x = x - np.log(np.exp(x).sum(n % 2, keepdims=True))
    return x


def run_counts(session, counts):
    """Checks each run, on new values, and tells which were encoded ahead."""
    foreseen = []
    for seed, count in enumerate(counts):
        ids = np.random.default_rng(seed).integers(0, len(TABLE), count)
        before = session.counters()
        assert_close(session.run({"ids": ids})[0], expected(ids))
        after = session.counters()
        foreseen.append(after["dispatches_recorded_ahead"] > before["dispatches_recorded_ahead"])
    return foreseen


def new_session(**options):
    session = Session(lookup_and_softmaxes(), **options)
    run_counts(session, [8])  # The device's counters now stand in this session's report.
    return session


@pytest.mark.parametrize(
    "options", [{}, SMALL_DEVICES["minimal"], {"maxNumPendingDispatches": "3"}], ids=str
)
def test_steady_and_growing_sizes_are_foreseen(options):
    session = new_session(**options)
    assert all(run_counts(session, [16] * 8)[5:])
    assert all(run_counts(session, range(9, 17))[5:])


def test_wrong_guesses_are_dropped():
    session = new_session()
    counts = [16] * 6 + [15, 16, 16, 16, 16, 200, 16] + list(range(8, 0, -1)) + [2, 2]
    foreseen = run_counts(session, counts)
    assert foreseen[5]
    assert not foreseen[6]


def test_nothing_is_encoded_twice():
    session = new_session()
    inputs = {"ids": np.arange(8)}
    costs = [session.cost_of(inputs) for _ in range(6)]
    assert costs[-1]["dispatches_recorded_ahead"] == costs[-1]["dispatches"]
    assert costs[-1]["dispatches"] == costs[0]["dispatches"]
    assert costs[-1]["waits"] == 1


def test_a_foreseen_run_reports_a_bad_index():
    session = new_session()
    assert run_counts(session, [8] * 6)[-1]
    with pytest.raises(Exception, match="index is out of range"):
        session.run({"ids": np.full(8, len(TABLE))})
    run_counts(session, [8] * 3)


def test_buffers_may_be_freed_after_they_were_encoded():
    session = new_session()
    for _ in range(2):
        assert run_counts(session, [8] * 6)[-1]
        new_session()  # Closing a session frees the device's idle buffers.
        gc.collect()


def test_rebound_inputs_are_foreseen():
    inputs = {name: random(2000) for name in "abc"}
    session = Session(make_model(node("Sum", "a,b,c"), inputs))
    binding = session.ort.io_binding()
    binding.bind_output("y")
    recorded = []
    for seed in range(16):
        values = random(3, 2000, seed=seed)
        for name, value in zip("abc", values, strict=True):
            binding.bind_cpu_input(name, value)
        session.ort.run_with_iobinding(binding)
        assert_close(binding.copy_outputs_to_cpu()[0], values.sum(0))
        recorded.append(session.counters()["dispatches_recorded_ahead"])
    assert recorded[-1] - recorded[-5] == 4
