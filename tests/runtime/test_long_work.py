"""Work that would keep the GPU for long goes in several submissions, even within one dispatch."""

import pytest

from harness import (
    SMALL_DEVICES,
    Session,
    assert_matches_cpu,
    make_model,
    node,
    our_devices,
    random,
)

# The inputs are broadcast, so that little has to be copied.
GRAPHS = {
    "map": [node("Add", "a,b", "sum"), node("Sin", "sum")],
    "product": [node("Add", "a,b", "sum"), node("MatMul", "sum,w")],
    "rows": [node("Add", "a,b", "sum"), node("Softmax", "sum")],
}


@pytest.mark.parametrize(("open_size", "device"), [(False, "full"), (True, "minimal")])
@pytest.mark.parametrize("kind", GRAPHS)
def test_a_long_dispatch_runs_in_pieces(kind, open_size, device):
    inputs, weights = {"a": random(2001, 1), "b": random(200)}, {"w": random(200, 200)}
    shapes = {"a": ["rows", 1]} if open_size else None
    model = make_model(GRAPHS[kind], inputs, weights, shapes=shapes)
    costs = []
    # With one compute unit assumed, the same work is expected to take a software adapter long.
    # The first session pays for the driver's checks.
    for units in ("4096", "4096", "1"):
        session = Session(model, assumeComputeUnits=units, **SMALL_DEVICES[device])
        before = session.counters()
        assert_matches_cpu(session, model, inputs, 1e-4)
        after = session.counters()
        costs.append(
            after["submissions"]
            - before["submissions"]
            - after["dispatches"]
            + before["dispatches"]
        )
    if our_devices()[0].ep_metadata["software"] == "1":
        assert costs[2] >= costs[1] + 3
