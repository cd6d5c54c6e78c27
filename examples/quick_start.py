"""Run a model on the best GPU, or on the CPU, with a warning, where there is none."""

import numpy as np

import onnxruntime_ep_webgpu as webgpu
import small_model

session = webgpu.session(small_model.serialized(), fallback=["CPUExecutionProvider"])
print(session.placement)
print(session.run(None, {"x": np.array([[1, 2, 3, 4]], np.float32)})[0])
