"""A device tensor that nothing has written holds zeros, which onnxruntime-genai counts on."""

import numpy as np
import onnxruntime as ort
from runtime_support import create_session, in_child, ramp, register

from harness import Session, make_model, node

SET_FIRST = """g (float[N] x) => (float[N] y) <int64[1] at = {0}, float[1] two = {2}> {
    y = ScatterElements(x, at, two)
}"""


def recycled(size):
    """Gives a new tensor, while the only idle buffers of its size hold other numbers."""
    used = [ort.OrtValue.ortvalue_from_numpy(ramp(size, 1), "webgpu", 0) for _ in range(8)]
    del used
    return ort.OrtValue.ortvalue_from_shape_and_type([size], np.float32, "webgpu", 0)


def run(session, x, y):
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    return y.numpy()


def read_new_tensors():
    devices = register()[:1]
    affine, set_first = create_session(devices), create_session(devices, SET_FIRST)
    size = 5000
    np.testing.assert_array_equal(recycled(size).numpy(), 0)
    np.testing.assert_array_equal(run(affine, recycled(size), recycled(size)), 2)
    state = recycled(size)
    np.testing.assert_array_equal(run(set_first, state, state), 2 * (ramp(size) == 0))


def test_new_tensors_hold_zeros_in_recycled_buffers():
    in_child(read_new_tensors)


def clear_many_new_tensors():
    names = [f"x{n}" for n in range(6)]
    inputs = dict.fromkeys(names, ramp(5000))
    session = Session(make_model(node("Sum", ",".join(names)), inputs), poisonBuffers="0")

    def submissions(tensors):
        binding = session.ort.io_binding()
        for name, tensor in zip(names, tensors, strict=True):
            binding.bind_ortvalue_input(name, tensor)
        binding.bind_output("y")
        session.ort.run_with_iobinding(binding)
        np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], 0)
        return session.counters()["submissions"]

    old, new = ([recycled(5000) for _ in names] for _ in range(2))
    first, second, third = (submissions(tensors) for tensors in (old, old, new))
    assert third - second == second - first + 1


def test_a_run_clears_all_its_new_tensors_in_one_submission():
    in_child(clear_many_new_tensors)
