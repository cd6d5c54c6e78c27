"""A forked child gets a result or a clear error, and exits."""

import gc
import multiprocessing
import os
import sys

import numpy as np
import onnxruntime as ort
import pytest
from runtime_support import check_affine, create_session, in_child, ramp, register, unregister

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's fork")
# With or without us, ONNX Runtime 1.32 joins its telemetry thread when a forked child exits.
NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1"}


def in_fork(action):
    """The child leaves through the interpreter's and the C library's whole shutdown."""
    if (child := os.fork()) == 0:
        action()
        sys.exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


def refused(action):
    with pytest.raises(Exception, match=r"fork.*spawn"):
        action()


def _after_the_gpu_was_used():
    devices = register()[:1]
    held = {"session": create_session(devices)}
    held["tensor"] = ort.OrtValue.ortvalue_from_numpy(ramp(), "webgpu", 0)
    check_affine(held["session"])

    def use_and_release():
        refused(lambda: check_affine(held["session"]))
        refused(lambda: create_session(devices))
        refused(lambda: ort.OrtValue.ortvalue_from_numpy(ramp(), "webgpu", 0))
        refused(held["tensor"].numpy)
        held["fresh"] = ort.OrtValue.ortvalue_from_shape_and_type([5000], np.float32, "webgpu", 0)
        refused(lambda: ort.copy_tensors([held["tensor"]], [held["fresh"]]))
        check_affine(create_session([], cpu_nodes=True))
        held.clear()
        gc.collect()
        unregister()
        refused(register)

    in_fork(use_and_release)
    in_fork(lambda: None)
    worker = multiprocessing.get_context("fork").Process(target=use_and_release)
    worker.start()
    worker.join()
    assert worker.exitcode == 0
    check_affine(held["session"])
    np.testing.assert_array_equal(held["tensor"].numpy(), ramp())


def test_a_child_of_a_process_that_used_the_gpu_is_refused_and_exits():
    in_child(_after_the_gpu_was_used, env=NO_TELEMETRY)


def _before_the_gpu_was_opened():
    in_fork(lambda: check_affine(create_session(register()[:1])))
    devices = register()[:1]

    def work():
        try:
            session = create_session(devices)
        except Exception as error:
            assert devices[0].ep_metadata["software"] == "0" and "spawn" in str(error)
            return
        check_affine(session)
        in_fork(lambda: refused(lambda: check_affine(session)))

    in_fork(work)
    in_fork(unregister)
    check_affine(create_session(devices))


def test_a_child_forked_before_the_gpu_was_opened_works():
    in_child(_before_the_gpu_was_opened, env=NO_TELEMETRY)
