"""The model that the short examples run. As a script, saves it to the path given."""

import sys
from pathlib import Path

import numpy as np
import numpy.typing as npt
import onnx

Floats = npt.NDArray[np.float32]

_WEIGHTS = np.array([[1, -1, 2], [0, 1, -2], [3, 0, 1], [-1, 2, 0]], np.float32)


def serialized() -> bytes:
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        dense (float[batch, 4] x) => (float[batch, 3] y) {
            product = MatMul(x, weights)
            y = Relu(product)
        }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(_WEIGHTS, "weights"))
    return bytes(model.SerializeToString())


def batch(number: int) -> Floats:
    return np.random.default_rng(number).standard_normal((256, 4), np.float32)


def verify(x: Floats, y: Floats) -> None:
    np.testing.assert_allclose(y, np.maximum(x @ _WEIGHTS, 0), atol=1e-5)


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(serialized())
