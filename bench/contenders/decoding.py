"""Runs a language model whose past and present share one buffer on the device.

The inputs are `steps`, the token ids of each call, and `key` and `value`, with which every layer's
cache starts. The last step fills the cache.
"""

import numpy as np
import onnxruntime as ort

from bench.contenders import Run
from bench.tensors import Array, Tensors


def is_decoding(inputs: Tensors) -> bool:
    return "steps" in inputs


def _on_device(session: ort.InferenceSession, value: Array) -> ort.OrtValue:
    tensor = session.create_ortvalue_from_shape_and_type(value.shape, value.dtype, "webgpu")
    tensor.update_inplace(value)
    return tensor


def _bind_caches(session: ort.InferenceSession, binding: ort.IOBinding, inputs: Tensors) -> None:
    for output in session.get_outputs()[1:]:
        cache = _on_device(session, inputs[output.name.rpartition(".")[2]])
        binding.bind_ortvalue_input(output.name.replace("present", "past_key_values"), cache)
        binding.bind_ortvalue_output(output.name, cache)


def _steps(inputs: Tensors) -> list[tuple[Array, int]]:
    """Return each call's token ids, and the length of the context after it."""
    count, _, tokens = inputs["steps"].shape
    capacity = inputs["key"].shape[2]
    return [(ids, capacity - (count - 1 - i) * tokens) for i, ids in enumerate(inputs["steps"])]


def _empty_logits(session: ort.InferenceSession, inputs: Tensors) -> Array:
    return np.zeros((len(inputs["key"]), 1, session.get_outputs()[0].shape[-1]), np.float16)


def growing_run(session: ort.InferenceSession, inputs: Tensors) -> Run:
    binding = session.io_binding()
    logits = _empty_logits(session, inputs)
    binding.bind_ortvalue_output("logits", ort.OrtValue.ortvalue_from_numpy(logits))
    _bind_caches(session, binding, inputs)
    steps = [(ids, np.ones((len(ids), length), np.int64)) for ids, length in _steps(inputs)]

    def run() -> Tensors:
        for ids, mask in steps:
            binding.bind_cpu_input("input_ids", ids)
            binding.bind_cpu_input("attention_mask", mask)
            session.run_with_iobinding(binding)
        return {"logits": logits}

    return run


def captured_run(session: ort.InferenceSession, inputs: Tensors) -> Run:
    """Graph capture needs fixed tensors, so the mask spans the cache and fills up with ones."""
    positions = np.tile(np.arange(inputs["key"].shape[2]), (len(inputs["key"]), 1))
    steps = [(ids, (positions < length).astype(np.int64)) for ids, length in _steps(inputs)]
    device_ids, device_mask = (_on_device(session, value) for value in steps[0])
    device_logits = _on_device(session, _empty_logits(session, inputs))
    binding = session.io_binding()
    binding.bind_ortvalue_input("input_ids", device_ids)
    binding.bind_ortvalue_input("attention_mask", device_mask)
    binding.bind_ortvalue_output("logits", device_logits)
    _bind_caches(session, binding, inputs)

    def run() -> Tensors:
        for ids, mask in steps:
            device_ids.update_inplace(ids)
            device_mask.update_inplace(mask)
            session.run_with_iobinding(binding)
            logits = device_logits.numpy()
        return {"logits": logits}

    return run
