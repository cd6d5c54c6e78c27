"""Sessions, allocations and copies go to the device that they were sent to."""

from functools import partial

import numpy as np
import onnxruntime as ort
import pytest
from runtime_support import (
    AFFINE,
    EP_NAME,
    check_affine,
    create_session,
    growth,
    in_child,
    parse,
    ramp,
    register,
)

from harness import ORT_VERSION

SOFTWARE = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"
BYTES = ramp().nbytes


@pytest.fixture
def twins(twins):
    return twins | {SOFTWARE: None}


def on_device(array, device_id):
    return ort.OrtValue.ortvalue_from_numpy(array, "webgpu", device_id)


def moved(change):
    return change["bytes_uploaded"], change["bytes_downloaded"]


def sessions_follow_their_device():
    devices = register()
    assert [device.ep_metadata["id"] for device in devices] == ["0", "1"]
    for device in devices:
        assert device.ep_metadata["name"].startswith("llvmpipe")
        assert device.ep_metadata["software"] == "1"
        assert device.ep_metadata["backend"] == "vulkan"
        assert device.device.type == ort.OrtHardwareDeviceType.GPU
    for chosen in (1, 0):
        changes = growth(devices, partial(run_on, devices[chosen]))
        assert changes[chosen]["dispatches"] > 0
        assert changes[chosen]["bytes_downloaded"] >= BYTES
        assert not any(changes[1 - chosen].values())


def run_on(*devices):
    check_affine(create_session(list(devices)))


def test_sessions_follow_their_device_and_software_warns_once(twins):
    log = in_child(sessions_follow_their_device, env=twins)
    assert log.count("is a software adapter") == 2  # once for each device


def best_of_several():
    devices = register()
    best, other = growth(devices, partial(run_on, *reversed(devices)))
    assert best["dispatches"] > 0
    assert other["dispatches"] == 0


def busy_devices(devices, open_session):
    return [c["dispatches"] > 0 for c in growth(devices, lambda: check_affine(open_session()))]


def device_id_among_several():
    devices = register()
    assert busy_devices(devices, partial(create_session, devices, device_id=1)) == [False, True]
    assert busy_devices(devices, partial(create_session, devices[:1], device_id=1)) == [True, False]


takes_several_devices = pytest.mark.skipif(
    ORT_VERSION < (1, 30), reason="older runtimes refuse several devices with different memory"
)


@takes_several_devices
def test_a_session_given_several_devices_takes_the_best(twins):
    in_child(best_of_several, env=twins)


@takes_several_devices
def test_device_id_chooses_among_the_devices_passed(twins):
    log = in_child(device_id_among_several, env=twins)
    assert log.count("device_id is ignored: device 1 was not passed") == 1


def device_id_in_a_list_of_providers():
    devices, model = register(), parse(AFFINE).SerializeToString()
    for options, busy in [({}, 0), ({"device_id": 1}, 1), ({"device_id": 0}, 0)]:
        open_session = partial(ort.InferenceSession, model, providers=[(EP_NAME, options)])
        assert busy_devices(devices, open_session) == [busy == 0, busy == 1]


@pytest.mark.skipif(ORT_VERSION < (1, 32), reason="older runtimes do not look for plugins by name")
def test_a_list_of_providers_names_the_provider_and_its_device(twins):
    assert "device_id" not in in_child(device_id_in_a_list_of_providers, env=twins)


def tensors_follow_their_device():
    devices = register()
    tensors = []
    first, second = growth(devices, lambda: tensors.append(on_device(ramp(), 1)))
    assert not any(first.values())
    assert second["bytes_held"] >= BYTES
    assert moved(second) == (BYTES, 0)

    target = ort.OrtValue.ortvalue_from_shape_and_type(ramp().shape, np.float32, "webgpu", 0)
    first, second = growth(devices, lambda: ort.copy_tensors(tensors, [target]))
    assert (moved(first), moved(second)) == ((BYTES, 0), (0, BYTES))
    np.testing.assert_array_equal(target.numpy(), ramp())

    neighbour = on_device(ramp(start=7), 0)
    first, second = growth(devices, lambda: ort.copy_tensors([neighbour], [target]))
    assert (moved(first), first["submissions"]) == ((0, 0), 1)
    assert not any(second.values())
    np.testing.assert_array_equal(target.numpy(), ramp(start=7))

    session = create_session(devices[:1])
    results = []
    first, second = growth(devices, lambda: results.extend(session.run(None, {"x": tensors[0]})))
    np.testing.assert_array_equal(results[0], 2 * ramp() + 2)
    assert first["dispatches"] > 0
    assert (second["dispatches"], moved(second)) == (0, (0, BYTES))

    with pytest.raises(RuntimeError, match="allocate memory on the device"):
        on_device(ramp(), 2)


def test_allocations_and_copies_follow_their_device(twins):
    in_child(tensors_follow_their_device, env=twins)


def bound_tensors_stay_on_the_device():
    device = register()[0]
    session = create_session([device])
    x, y = on_device(ramp(), 0), on_device(ramp(), 0)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    for start in (1, 2, 3):
        x.update_inplace(ramp(start=start))
        [change] = growth([device], partial(session.run_with_iobinding, binding))
        assert max(moved(change)) < BYTES
        np.testing.assert_array_equal(y.numpy(), 2 * ramp(start=start) + 2)

    binding.bind_ortvalue_output("y", x)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(x.numpy(), 2 * ramp(start=3) + 2)

    for dtype in (np.int64, np.uint8, np.float16):
        longer = on_device(np.array([9, 9, 9, 9], dtype), 0)
        ort.copy_tensors([on_device(np.array([1, 2, 3], dtype), 0)], [longer])
        assert longer.numpy().tolist() == [1, 2, 3, 9]
    with pytest.raises(Exception, match="cannot copy a tensor of 20000 bytes into one of 12"):
        ort.copy_tensors([x], [on_device(ramp(3), 0)])


def test_bound_tensors_stay_on_the_device():
    in_child(bound_tensors_stay_on_the_device)


def policies():
    devices = register()

    def dispatches(policy, cpu_nodes):
        settings = ort.SessionOptions()
        settings.set_provider_selection_policy(policy)
        session = create_session([], settings=settings, cpu_nodes=cpu_nodes)
        return growth(devices[:1], partial(check_affine, session))[0]["dispatches"]

    assert dispatches(ort.OrtExecutionProviderDevicePolicy.PREFER_GPU, cpu_nodes=True) > 0
    assert dispatches(ort.OrtExecutionProviderDevicePolicy.PREFER_CPU, cpu_nodes=True) == 0


def test_only_the_gpu_policy_picks_the_provider():
    in_child(policies)


def count_devices(expected):
    assert len(register()) == expected


def test_software_adapters_can_be_hidden(twins):
    in_child(count_devices, 2, env=twins | {SOFTWARE: "1"})
    assert f"{SOFTWARE}=0 hides them" in in_child(count_devices, 0, env=twins | {SOFTWARE: "0"})
