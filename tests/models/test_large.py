"""A model of over 2 GB, whose weights lie in an external file, is held once."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from harness import Session, assert_close, check, make_model, node, our_devices, random

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

WIDTH, LAYERS = 8192, 9  # Each weight is 256 MiB, which is two of WebGPU's smallest bindings.
WEIGHT_BYTES = 4 * WIDTH * WIDTH


def write_model(folder, x):
    """Gives the expected result."""
    nodes = [node("MatMul", f"x{i},w{i}", f"x{i + 1}") for i in range(LAYERS)]
    model = make_model(nodes, {"x0": x}, outputs=f"x{LAYERS}")
    weight = random(WIDTH, WIDTH) / np.float32(WIDTH**0.5)
    with (folder / "weights").open("wb") as file:
        for i in range(LAYERS):
            tensor = model.graph.initializer.add(
                name=f"w{i}", dims=weight.shape, data_type=TensorProto.FLOAT
            )
            tensor.data_location = TensorProto.EXTERNAL
            place = {"location": "weights", "offset": file.tell(), "length": WEIGHT_BYTES}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            weight = np.roll(weight, 1, axis=0)
            weight.tofile(file)
            x = x @ weight
    onnx.save(model, folder / "model.onnx")
    return x


def resident_bytes(field):
    with Path("/proc/self/status").open() as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith(field))


def load_and_run(path, x):
    """Gives the result, and the most memory that the GPU and the host needed for it."""
    check(node("Neg", "x"), {"x": x})
    before = resident_bytes("VmRSS")
    session = Session(path, poisonBuffers="0", minimumLimits="1")
    (y,) = session.run({"x0": x})
    on_gpu = session.counters()["peak_bytes_held"]
    shared = our_devices()[0].ep_metadata["kind"] != "discrete"
    return y, on_gpu, resident_bytes("VmHWM") - before - shared * on_gpu


def test_external_weights_are_held_once(tmp_path):
    x = random(1, WIDTH)
    expected = write_model(tmp_path, x)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        y, on_gpu, on_host = process.submit(load_and_run, tmp_path / "model.onnx", x).result()
    (tmp_path / "weights").unlink()
    print(f"{on_gpu >> 20} MiB on the GPU and {on_host >> 20} MiB on the host")
    assert_close(y, expected, 1e-4)
    assert on_gpu < 1.2 * LAYERS * WEIGHT_BYTES
    assert on_host < 0.2 * LAYERS * WEIGHT_BYTES
