"""RNN, GRU and LSTM."""

import numpy as np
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

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FEATURES = 6


def parameters(op, hidden, directions=1):
    width = GATES[op] * hidden
    return {
        "w": random(directions, width, FEATURES) / 3,
        "r": random(directions, width, hidden, seed=1) / np.float32(2 * hidden**0.5),
        "b": random(directions, 2 * width) / 3,
    }


@pytest.mark.parametrize("hidden", [5, 261])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {})],
)
def test_both_directions_with_ragged_lengths(op, attributes, hidden):
    inputs = {"x": random(4, 3, FEATURES), "n": np.int32([4, 0, 2]), "h": random(2, 3, hidden)}
    outputs = "y,last"
    if op == "LSTM":
        inputs |= {"c": random(2, 3, hidden, seed=1), "p": random(2, 3 * hidden)}
        outputs += ",cell"
    ports = ",".join(["x", "w", "r", "b", *list(inputs)[1:]])
    layer = node(op, ports, outputs, hidden_size=hidden, direction="bidirectional", **attributes)
    check(layer, inputs, parameters(op, hidden, 2), outputs, **SMALL_DEVICES["minimal"])


@pytest.mark.parametrize("profile", ["0", "1"])
def test_a_wide_layer_takes_any_length_and_batch_in_one_plan(profile):
    layer = node("GRU", "x,w,r,b", "y,last", hidden_size=160, linear_before_reset=1)
    shapes = {"x": ["steps", "batch", FEATURES]}
    model = make_model(layer, {"x": random(1)}, parameters("GRU", 160), "y,last", shapes=shapes)
    session = Session(model, profile=profile)
    for steps, batch in [(5, 3), (2, 1), (40, 17)]:
        assert_matches_cpu(session, model, {"x": random(steps, batch, FEATURES)})
    if profile == "1":
        assert any(" in " in kernel for kernel in session.kernels())  # Turns, or a relay.
    assert session.counters()["plans_built"] == 1


# With so little patience, workgroups leave at all sorts of steps, and most of a leg is mended.
RELAY = {"imitateBackend": "NVIDIA", "assumeComputeUnits": "64"}


@pytest.mark.parametrize("options", [{}, RELAY], ids=["native", "impatient"])
@pytest.mark.parametrize(("op", "hidden"), [("LSTM", 7), ("GRU", 43), ("RNN", 70)])
def test_a_relay_carries_ragged_sequences_over_several_legs(op, hidden, options):
    settings = {"linear_before_reset": 1} if op == "GRU" else {}
    outputs = "y,last,cell" if op == "LSTM" else "y,last"
    layer = node(
        op, "x,w,r,b,n", outputs, hidden_size=hidden, direction="bidirectional", **settings
    )
    shapes = {"x": ["steps", "batch", FEATURES], "n": ["batch"]}
    example = {"x": random(1), "n": np.int32([1])}
    model = make_model(layer, example, parameters(op, hidden, 2), outputs, shapes=shapes)
    session = Session(model, profile="1", forceChoices="recurrence=relay", **options)
    for steps, batch in [(513, 1), (1, 1), (256, 2), (9, 19)]:
        lengths = np.int32(steps - np.arange(batch) * 5 % (steps + 1))
        assert_matches_cpu(session, model, {"x": random(steps, batch, FEATURES), "n": lengths})
    assert any("relay" in kernel for kernel in session.kernels()) or not options
    assert session.counters()["plans_built"] == 1


def test_a_wide_layer_is_a_relay_that_gives_the_same_bits_whoever_gave_up():
    inputs = {"x": random(12, 3, FEATURES)}
    model = make_model(node("LSTM", "x,w,r,b", hidden_size=140), inputs, parameters("LSTM", 140))
    session = Session(model, profile="1", **RELAY)
    (first,) = session.run(inputs)
    assert any("relay" in kernel for kernel in session.kernels())
    assert_matches_cpu(session, model, inputs)
    for _ in range(5):
        np.testing.assert_array_equal(session.run(inputs)[0], first)


def test_a_relay_does_not_take_a_nan_for_its_mark_of_a_pending_value():
    state = random(1, 2, 20)
    state[0, 0, 11] = np.uint32(0xFFFFFFFF).view(np.float32)
    inputs = {"x": random(6, 2, FEATURES), "n": np.int32([3, 6]), "h": state}
    model = make_model(
        node("RNN", "x,w,r,b,n,h", "y,last", hidden_size=20),
        inputs,
        parameters("RNN", 20),
        "y,last",
    )
    relay = Session(model, forceChoices="recurrence=relay", **RELAY).run(inputs)
    turns = Session(model, forceChoices="recurrence=turns").run(inputs)
    assert np.isnan(relay[0][:3, 0, 0]).all()
    for actual, expected in zip(relay, turns, strict=True):
        assert_close(actual, expected)


def test_options():
    layer = node(
        "LSTM",
        "x,w,r,b",
        hidden_size=7,
        direction="reverse",
        clip=0.8,
        input_forget=1,
        activations=["HardSigmoid", "Softsign", "ScaledTanh"],
        activation_alpha=[0.3, 1.5],
        activation_beta=[0.4, 0.7],
    )
    check(layer, {"x": random(5, 2, FEATURES)}, parameters("LSTM", 7))


def test_batch_first_layout():
    x, weights = random(5, 2, FEATURES), parameters("GRU", 4)

    def run(layout, x):
        layer = node("GRU", "x,w,r,b", "y,h", hidden_size=4, layout=layout)
        return Session(make_model(layer, {"x": x}, weights, "y,h")).run({"x": x})

    (y, h), (y_first, h_first) = run(0, x), run(1, x.swapaxes(0, 1).copy())
    assert_close(y_first, y.transpose(2, 0, 1, 3))
    assert_close(h_first, h.swapaxes(0, 1))


def test_the_length_is_symbolic_and_may_be_long():
    layer = node("LSTM", "x,w,r,b", "y,h", hidden_size=4)
    example = {"x": random(2, 1, FEATURES)}
    model = make_model(
        layer, example, parameters("LSTM", 4), "y,h", shapes={"x": ["t", 1, FEATURES]}
    )
    session = Session(model)
    session.run({"x": random(40, 1, FEATURES)})
    cost = session.cost_of({"x": random(43, 1, FEATURES)})
    assert cost["pipelines_created"] == 0
    assert cost["dispatches"] <= 4
    assert_matches_cpu(session, model, {"x": random(40000, 1, FEATURES)})


def test_a_length_beyond_the_sequence_fails_the_run():
    inputs = {"x": random(3, 1, FEATURES), "n": np.int32([4])}
    model = make_model(node("RNN", "x,w,r,b,n", hidden_size=2), inputs, parameters("RNN", 2))
    with pytest.raises(Exception, match="RNN"):
        Session(model).run(inputs)
