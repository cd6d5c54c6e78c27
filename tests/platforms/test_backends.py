"""A transformer gives the CPU provider's results through every back end that the machine has."""

import os

import numpy as np
import onnxruntime as ort
import pytest

from harness import SMALL_DEVICES, Session, assert_close, cpu_session, our_devices
from small_transformer import example_input, small_transformer

OPTION_VALUES = {"vulkan": "Vulkan", "dx12": "D3D12"}


def devices_with(backend):
    return [d for d in our_devices() if backend in d.ep_metadata["backends"].split(",")]


@pytest.fixture(params=["vulkan", "dx12", "metal"])
def backend(request):
    """FUSELAGE_TEST_BACKENDS lists those that must be there."""
    if not devices_with(request.param):
        assert request.param not in os.environ.get("FUSELAGE_TEST_BACKENDS", "").split(",")
        pytest.skip(f"no device has {request.param}")
    return request.param


def session_through(backend, model, **options):
    if backend in OPTION_VALUES:
        options["dawnBackendType"] = OPTION_VALUES[backend]
    session = Session(model, device=devices_with(backend)[0], **options)
    assert session.report()["session"]["backend"] == backend
    return session


def expected_scores(dtype):
    return cpu_session(small_transformer(dtype)).run(None, example_input(dtype))[0]


@pytest.mark.parametrize(
    ("dtype", "device", "tolerance"),
    [(np.float32, "full", None), (np.float32, "minimal", None), (np.float16, "full", 2e-2)],
)
def test_transformer(backend, dtype, device, tolerance):
    session = session_through(backend, small_transformer(dtype), **SMALL_DEVICES[device])
    assert_close(session.run(example_input(dtype))[0], expected_scores(dtype), tolerance)
    assert session.cost_of(example_input(dtype))["dispatches"] > 0


def test_tensors_pass_between_back_ends(backend):
    """The input is on the best GPU's usual back end, whichever the session has."""
    session = session_through(backend, small_transformer())
    x = ort.OrtValue.ortvalue_from_numpy(example_input()["x"], "webgpu", 0)
    (y,) = session.ort.run_with_ort_values(["y"], {"x": x})
    assert_close(y.numpy(), expected_scores(np.float32))
