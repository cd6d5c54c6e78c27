"""Operators that carry state between calls: packed sequences, windows of states, and replays."""

import ml_dtypes
import numpy as np
import onnxruntime as ort
import pytest

from harness import (
    DEVICE_OPTIONS,
    Session,
    assert_close,
    assert_matches_cpu,
    cpu_session,
    make_model,
    node,
    random,
)
from ort_values import run_typed

MS = {"domain": "com.microsoft"}
BOUNDS = np.int32([0, 37, 38, 41])
DELTA_NET = "q,k,v,bounds,decay,beta,past,a_log,dt_bias,counts,active"
slow = pytest.mark.slow


def model_of(op, ports, inputs, outputs="y,state", shapes=None, **attributes):
    given = ",".join(port if port in inputs else "" for port in ports.split(",")).rstrip(",")
    layer = node(op, given, outputs, **attributes, **MS)
    return make_model(layer, inputs, outputs=outputs, shapes=shapes)


def attention_inputs(length, depth=40):
    keys = random(2, length, depth, seed=1)
    inputs = {"q": random(2, length, depth), "k": keys / np.linalg.norm(keys, axis=2)[..., None]}
    inputs |= {"v": random(2, length, 2 * 35), "past": random(2, 2, depth, 35)}
    return inputs | {"decay": -abs(random(2, length, 2)) / 9, "beta": abs(random(2, length, 1)) / 3}


def linear_attention(inputs, **settings):
    heads = {"q_num_heads": 1, "kv_num_heads": 2}
    return model_of("LinearAttention", "q,k,v,past,decay,beta", inputs, **heads, **settings)


@pytest.mark.parametrize(
    "device", ["full", "minimal", *(pytest.param(d, marks=slow) for d in ("D3D12", "Metal"))]
)
def test_prompts_of_several_chunks(device):
    inputs = attention_inputs(1, depth=128)
    shapes = {name: [2, "tokens", x.shape[2]] for name, x in inputs.items() if name != "past"}
    model = linear_attention(inputs, shapes=shapes)
    session = Session(model, **DEVICE_OPTIONS[device])
    for length in (70, 32, 5):
        assert_matches_cpu(session, model, attention_inputs(length, depth=128))
    assert session.counters()["plans_built"] <= 2


def test_the_head_size_may_be_open():
    shapes = {"q": [2, 5, "depth"], "k": [2, 5, "depth"], "past": [2, 2, "depth", 35]}
    model = linear_attention(attention_inputs(5), shapes=shapes)
    session = Session(model)
    for depth in (40, 600):
        assert_matches_cpu(session, model, attention_inputs(5, depth))


def assert_window(results, run_prefix, length, window):
    """`run_prefix` gives the results of the form without a window for the first tokens."""
    assert_close(results[0], run_prefix(length)[0])
    assert len(results[1]) == window
    for count, slot in enumerate(results[1], length - window + 1):
        assert_close(slot, run_prefix(count)[1] if count > 0 else np.zeros_like(slot))


@pytest.mark.parametrize(("length", "window"), [(34, 4), (2, 4), (3, 1)])
def test_a_window_of_attention_states(length, window):
    inputs = attention_inputs(length)

    def run_prefix(count):
        prefix = {name: x if name == "past" else x[:, :count] for name, x in inputs.items()}
        return cpu_session(linear_attention(prefix)).run(None, prefix)

    given = inputs | {"past": np.stack([inputs["past"] * np.nan] * (window - 1) + [inputs["past"]])}
    results = Session(linear_attention(given, state_window=window)).run(given)
    assert_window(results, run_prefix, length, window)


def convolution(inputs, outputs="y,state", **attributes):
    return model_of("CausalConvWithState", "x,w,b,past", inputs, outputs, **attributes)


@pytest.mark.parametrize(("length", "last"), [(6, 0), (2, 1)])
def test_a_window_of_convolution_states(length, last):
    turn = (lambda x: x.mT.copy()) if last else (lambda x: x)
    x, inputs = random(2, 6, length), {"w": random(6, 1, 4), "past": turn(random(2, 6, 3))}

    def run_prefix(count):
        prefix = inputs | {"x": turn(x[..., :count])}
        return cpu_session(convolution(prefix, channels_last=last)).run(None, prefix)

    given = inputs | {
        "x": turn(x),
        "past": np.stack([inputs["past"] * np.nan] * 2 + [inputs["past"]]),
    }
    results = Session(convolution(given, channels_last=last, state_window=3)).run(given)
    assert_window(results, run_prefix, length, 3)


def test_a_convolution_of_some_channels_with_a_longer_state():
    inputs = {"x": random(2, 3, 11), "w": random(6, 1, 4), "b": random(6), "past": random(2, 6, 5)}
    attributes = {"channels_last": 1, "input_channel_offset": 2, "input_channels": 6}
    attributes |= {"state_channels_last": 0, "state_length": 5, "state_update_capacity": 4}
    y, state, update = Session(convolution(inputs, "y,state,update", **attributes)).run(inputs)
    selected = inputs["x"][..., 2:8]
    plain = inputs | {"x": selected.mT.copy(), "past": inputs["past"][..., 2:].copy()}
    assert_close(y, cpu_session(convolution(plain)).run(None, plain)[0].mT)
    np.testing.assert_array_equal(state, np.concatenate([inputs["past"], selected.mT], 2)[..., -5:])
    np.testing.assert_array_equal(update, np.pad(selected, [(0, 0), (0, 1), (0, 0)]))


@pytest.mark.parametrize(("sizes", "taps"), [((4, 5), (3, 2)), ((3, 4, 2), (3, 1, 4))])
def test_a_convolution_over_several_axes(sizes, taps):
    inputs = {"x": random(2, 3, *sizes), "w": random(3, 1, *taps)}
    inputs["past"] = random(2, 3, *sizes[:-1], taps[-1] - 1, seed=1)
    history = np.concatenate([inputs["past"], inputs["x"]], -1)
    pads = [tap // 2 for tap in taps[:-1]] + [0]
    whole = {"x": history, "w": inputs["w"]}
    (expected,) = cpu_session(make_model(node("Conv", "x,w", group=3, pads=pads * 2), whole)).run(
        None, whole
    )
    y, state = Session(convolution(inputs, ndim=len(sizes))).run(inputs)
    assert_close(y, expected)
    np.testing.assert_array_equal(state, history[..., sizes[-1] :])


def packed_convolution(inputs, outputs="y,state", **attributes):
    ports = "x,w,bounds,b,past,counts,changes,mask"
    return model_of("VarlenCausalConvWithState", ports, inputs, outputs, **attributes)


def test_a_packed_convolution_and_its_bounds():
    inputs = {"x": random(41, 6), "w": random(6, 1, 3), "bounds": BOUNDS, "b": random(6)}
    inputs |= {"past": random(3, 6, 4), "counts": np.int32([9, 2, -1])}
    attributes = {"activation": "silu", "dilation": 2, "state_update_capacity": 3}
    model = packed_convolution(inputs, "y,state,update", **attributes)
    session = Session(model)
    for bounds in ([1, 37, 38, 41], [0, 38, 37, 41], [0, 37, 38, 2**31 - 1], [0, -5, 38, 41]):
        with pytest.raises(Exception, match=r"VarlenCausalConvWithState.*out of range"):
            session.run(inputs | {"bounds": np.int32(bounds)})
    assert_matches_cpu(session, model, inputs)


def test_taps_that_each_token_adjusts():
    shapes = {
        "x": (41, 6),
        "w": (6, 1, 2),
        "past": (3, 6, 1),
        "changes": (41, 4, 2),
        "mask": (41, 1),
    }
    inputs = {name: random(*shape, dtype=np.float16) for name, shape in shapes.items()}
    inputs["bounds"] = BOUNDS
    y, _ = Session(packed_convolution(inputs, group_size=3, delta_offset=2)).run(inputs)
    previous = np.roll(inputs["x"], 1, 0)
    previous[BOUNDS[:-1]] = inputs["past"][..., 0]
    taps = inputs["w"][:, 0, ::-1].T + inputs["changes"][:, 2:].repeat(3, 2)
    np.testing.assert_array_equal(
        y, taps[:, 0] * inputs["x"] + taps[:, 1] * previous * inputs["mask"]
    )


def delta_net_inputs(steps=(41,), rows=()):
    inputs = {"q": random(*steps, 2, 20), "k": random(*steps, 2, 20, seed=1) / 5}
    inputs |= {"v": random(*steps, 4, 9), "decay": -abs(random(*steps, 4, *rows)) / 4}
    return inputs | {"beta": abs(random(*steps, 4, seed=1)) / 3, "past": random(3, 4, 9, 20)}


@pytest.mark.parametrize(
    ("layout", "rows", "attributes"),
    [
        (
            "ragged",
            (),
            {"gate_activation": "softplus", "beta_activation": "sigmoid", "qk_l2_norm": 1},
        ),
        ("ragged", (20,), {"gate_activation": "kda", "gate_lower_bound": -2.0, "qk_l2_norm": 1}),
        ("batched", (), {"update_rule": "gated", "scale": 0.3}),
        ("joined", (), {"update_rule": "delta"}),
    ],
)
def test_delta_net(layout, rows, attributes):
    inputs = delta_net_inputs({"ragged": (41,), "batched": (3, 5), "joined": (6,)}[layout], rows)
    if layout == "ragged":
        inputs |= {"bounds": BOUNDS, "a_log": random(4), "dt_bias": random(4, *rows, seed=1)}
    if layout == "joined":
        inputs["q"] = np.concatenate([inputs.pop(name).reshape(6, -1) for name in "qkv"], 1)
    inputs.pop({"gated": "beta", "delta": "decay"}.get(attributes.get("update_rule")), None)
    model = model_of("GatedDeltaNet", DELTA_NET, inputs, **attributes)
    assert_matches_cpu(Session(model), model, inputs)


def replayed(op, source, captured, destination, metadata):
    inputs = {"a": source.ravel(), "b": captured.ravel(), "c": destination, "m": np.array(metadata)}
    return Session(model_of(op, "a,b,c,m", inputs, "y")).run(inputs)[0]


@pytest.mark.parametrize("rows", [(), (20,)])
def test_a_delta_net_takes_tokens_back(rows):
    inputs = delta_net_inputs(rows=rows) | {"bounds": BOUNDS, "counts": np.int32([3, 1, 3])}
    model = model_of("GatedDeltaNet", DELTA_NET, inputs, "y,state,update", state_update_capacity=3)
    capsules = Session(model).run(inputs)[2]
    assert_close(capsules[::2], cpu_session(model).run(None, inputs)[2][::2])

    size, decays = inputs["past"][0].size, 3 * inputs["decay"][0].size
    start = 2 * capsules.shape[1]
    metadata = [2 * size, 5, start, start + decays, start + decays + 3 * 2 * 20, 4, 9, 20, 2, 3, 2]
    expected = random(size + 8)
    state = replayed("GatedDeltaNetStateReplay", inputs["past"], capsules, expected, metadata)
    kept = {name: inputs[name][38:40] for name in ("q", "k", "v", "decay", "beta")}
    kept["past"] = inputs["past"][2:]
    reference = cpu_session(model_of("GatedDeltaNet", DELTA_NET, kept))
    expected[5:-3] = reference.run(None, kept)[1].ravel()
    assert_close(state, expected)


@pytest.mark.parametrize(("dtype", "kept"), [(np.float16, 2), (np.float32, 4)])
def test_a_convolution_takes_tokens_back(dtype, kept):
    past, captured = random(3, 5, 3, dtype=dtype), random(2, 4, 5, dtype=dtype)
    expected = random(40, dtype=dtype)
    metadata = [past[0].nbytes, 3 * past.itemsize, 0, 2, 5, 3, 4, kept]
    state = replayed("ConvStateReplay", past, captured, expected, metadata)
    expected[3:33] = np.concatenate([past[1:], captured.mT], 2)[..., kept : kept + 3].ravel()
    np.testing.assert_array_equal(state, expected)
    with pytest.raises(Exception, match="do not lie in a tensor"):
        replayed("ConvStateReplay", past, captured, expected[:32], metadata)


def test_a_state_may_be_updated_in_its_own_tensor():
    convolved = {"x": random(2, 300, 2), "w": random(300, 1, 4), "past": random(2, 300, 3)}
    for build, inputs in [(linear_attention, attention_inputs(3)), (convolution, convolved)]:
        session = Session(build(inputs))
        state = ort.OrtValue.ortvalue_from_numpy(inputs["past"], "webgpu", 0)
        binding = session.ort.io_binding()
        for name, x in inputs.items():
            binding.bind_ortvalue_input(
                name, state if name == "past" else ort.OrtValue.ortvalue_from_numpy(x)
            )
        binding.bind_output("y")
        binding.bind_ortvalue_output("state", state)
        for _ in range(2):
            session.ort.run_with_iobinding(binding)
            y, inputs["past"] = cpu_session(build(inputs)).run(None, inputs)
            assert_close(binding.copy_outputs_to_cpu()[0], y)
            assert_close(state.numpy(), inputs["past"])


def silu(x):
    return x / (1 + np.exp(-x))


def mamba_reference(given, start):
    """For two heads in one group. Gives the result, and both states after each token."""
    t = {name: np.float64(x) for name, x in given.items()}
    history, state = t["conv"][start], t["ssm"][start]
    results, histories, states = [], [], []
    for row in t["projection"]:
        gate, fresh, step = np.split(row, [128, 512])
        window = np.column_stack([history, fresh])
        mixed = silu((window * t["taps"]).sum(1) + t["bias"]).astype(ml_dtypes.bfloat16)
        x, key, query = np.split(np.float64(mixed), [128, 256])
        step = np.maximum(np.log1p(np.exp(step + t["dt_bias"])), 0.3)[:, None, None]
        history = window[:, 1:]
        state = np.exp(t["a"][:, None, None] * step) * state + step * key[:, None] * x.reshape(
            2, 1, 64
        )
        gated = ((query @ state).ravel() + t["d"].repeat(64) * x) * silu(gate)
        results.append(gated / np.sqrt(np.mean(gated**2) + 1e-5) * t["gain"])
        histories.append(history)
        states.append(state)
    return np.array(results), np.array(histories), np.array(states)


@pytest.mark.parametrize("length", [2, pytest.param(5, marks=slow)])
def test_mamba_verification(length):
    halves = {"projection": (length, 514), "conv": (3, 384, 3), "taps": (384, 4), "bias": (384,)}
    inputs = {name: random(*shape).astype(ml_dtypes.bfloat16) for name, shape in halves.items()}
    inputs |= {"ssm": random(3, 2, 128, 64), "dt_bias": random(2), "a": -abs(random(2, seed=1))}
    inputs |= {"d": random(2, seed=2), "gain": random(128), "start": np.int32([1])}
    ports = "projection,conv,ssm,taps,bias,dt_bias,a,d,gain,start"
    attributes = {"heads": 2, "n_groups": 1, "time_step_min": 0.3}
    session = Session(model_of("Mamba2Verify", ports, inputs, "y,c,s", **attributes))
    y, *snapshots = run_typed(session.ort, inputs)
    expected, *states = mamba_reference(inputs, 1)
    assert_close(np.float32(y), expected, 2**-8)
    for actual, fresh, old in zip(snapshots, states, (inputs["conv"], inputs["ssm"]), strict=True):
        assert_close(np.float32(actual), np.concatenate([fresh[-3:], np.float64(old[length:])]))
    assert np.isnan(np.float32(run_typed(session.ort, inputs | {"start": np.int32([3])})[0])).all()
