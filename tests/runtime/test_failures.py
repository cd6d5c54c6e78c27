"""Every failure is an error with its cause, and none hangs or crashes the host."""

import atexit
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import onnxruntime as ort
import pytest
from runtime_support import check_affine, create_session, in_child, ramp, register, unregister

FAULT = "FUSELAGE_INJECT_FAULT"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="hides Vulkan")
alive_at_exit = []


def no_devices():
    assert register() == []
    check_affine(create_session([], cpu_nodes=True))
    start = time.monotonic()
    unregister()
    assert time.monotonic() - start < 2


@linux_only
@pytest.mark.parametrize("missing", ["loader", "driver"])
def test_without_vulkan_registration_succeeds_and_says_what_to_install(missing, tmp_path):
    if missing == "loader":
        (tmp_path / "libvulkan.so.1").touch()
        env = {"LD_LIBRARY_PATH": str(tmp_path)}
    else:
        env = {"VK_DRIVER_FILES": str(tmp_path / "absent.json")}
    assert "no Vulkan adapter was found; install" in in_child(no_devices, env=env)


def fails_once(cause):
    devices = register()[:1]
    session = None
    with pytest.raises(Exception, match=cause):
        session = create_session(devices)
        check_affine(session)
    if session and "lost" not in cause:
        check_affine(session)
    check_affine(create_session(devices))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("open", "opening the GPU .* failed: injected fault"),
        ("panic", "opening the GPU .* failed: index out of bounds"),
        ("out_of_memory", r"out of GPU memory while allocating \d+ bytes"),
        ("shader", "(?s)compiling a shader failed.*injected_fault"),
        ("validation", "submitting work to the GPU failed: Validation Error"),
        ("map", "mapping a buffer failed"),
        ("loss_on_submit", "the GPU device was lost"),
        ("loss_on_wait", "the GPU device was lost"),
    ],
)
def test_a_fault_gives_its_cause_and_the_next_attempt_works(fault, cause):
    in_child(fails_once, cause, env={FAULT: fault})


def lose_one_submission():
    devices = register()[:1]
    session = create_session(devices)
    check_affine(session)
    with pytest.raises(Exception, match="the system stopped some of its work"):
        session.run(None, {"x": ramp(start=1)})
    fresh = create_session(devices)
    for size in (5000, 5000, 5000, 5001, 700_001):
        check_affine(fresh, size)


def test_work_that_the_system_kills_is_an_error_and_not_the_previous_outputs():
    in_child(lose_one_submission, env={FAULT: "killed_work:2"})


def loss_under_load():
    devices = register()[:1]
    session = create_session(devices)
    tensor = ort.OrtValue.ortvalue_from_numpy(ramp(), "webgpu", 0)

    def run_until_lost(_):
        with pytest.raises(Exception, match="the GPU device was lost"):
            for _ in range(1000):
                check_affine(session)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_until_lost, range(4)))
    fresh = create_session(devices)
    check_affine(fresh)
    run_until_lost(None)
    with pytest.raises(Exception, match="the GPU device was lost"):
        fresh.run(None, {"x": tensor})
    check_affine(fresh)


@pytest.mark.parametrize("fault", ["loss_on_submit:100", "loss_on_wait:50"])
def test_a_loss_reaches_every_thread_and_old_tensor(fault):
    in_child(loss_under_load, env={FAULT: fault})


def use_and_keep():
    session = create_session(register()[:1])
    check_affine(session, 1 << 20)
    alive_at_exit.extend([session, ort.OrtValue.ortvalue_from_numpy(ramp(), "webgpu", 0)])


def exit_with_live_objects():
    use_and_keep()
    # A daemon thread's frame is never unwound, so nothing ever releases these.
    held = (alive_at_exit[:], threading.Event())
    threading.Thread(target=lambda kept: kept[1].wait(), args=(held,), daemon=True).start()


def unregister_at_exit():
    atexit.register(lambda: (unregister(), print("unregistered", file=sys.stderr)))
    use_and_keep()


def register_again():
    for _ in range(3):
        check_affine(create_session(register()[:1]))
        unregister()
    use_and_keep()
    unregister()
    check_affine(create_session(register()[:1]))
    alive_at_exit.clear()


@pytest.mark.parametrize("scenario", [use_and_keep, exit_with_live_objects, register_again])
def test_the_process_ends_cleanly(scenario):
    assert "Traceback" not in in_child(scenario)


def test_unregistering_from_atexit():
    assert "unregistered" in in_child(unregister_at_exit)
