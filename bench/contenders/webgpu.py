"""WebGPU plugin providers: Fuselage, and Microsoft's (the peer) with two settings."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import onnxruntime as ort

from bench.contenders import Loaded, Run, decoding
from bench.tensors import Tensors
from bench.workload import CAPTURE_FILE, MODEL_FILE

EP_NAME = "WebGpuExecutionProvider"
ERRORS_ONLY = 3
FATAL_ONLY = 4
CAPTURE = {"enableGraphCapture": "1"}
# Containers often hide the GPU from ONNX Runtime's own discovery, and the peer then offers no
# device without this. It picks its adapter independently either way.
PEER_ENVIRONMENT = {"ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}


def _first_device() -> ort.OrtEpDevice:
    for device in ort.get_ep_devices():
        if device.ep_name == EP_NAME:
            return device
    raise RuntimeError("the provider found no device")


def create_session(
    model: Path | bytes,
    provider_options: dict[str, str],
    allow_cpu_nodes: bool,
    quiet: bool = False,
) -> ort.InferenceSession:
    options = ort.SessionOptions()
    if quiet:
        options.log_severity_level = ERRORS_ONLY
    if not allow_cpu_nodes:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_provider_for_devices([_first_device()], provider_options)
    # By default Python moves the whole session to the CPU when a provider fails.
    session = ort.InferenceSession(model, options, enable_fallback=False)
    if EP_NAME not in session.get_providers():
        raise RuntimeError(f"the session does not use {EP_NAME}")
    return session


def _plain_run(session: ort.InferenceSession, inputs: Tensors) -> Run:
    if decoding.is_decoding(inputs):
        return decoding.growing_run(session, inputs)
    names = [output.name for output in session.get_outputs()]
    return lambda: dict(zip(names, session.run(names, inputs), strict=True))


def _captured_run(session: ort.InferenceSession, inputs: Tensors) -> Run:
    """Graph capture needs fixed device tensors, so each run uploads and reads back by hand."""
    if decoding.is_decoding(inputs):
        return decoding.captured_run(session, inputs)
    binding = session.io_binding()
    uploads = []
    for name, value in inputs.items():
        tensor = session.create_ortvalue_from_shape_and_type(value.shape, value.dtype, "webgpu")
        binding.bind_ortvalue_input(name, tensor)
        uploads.append((tensor, value))
    names = [output.name for output in session.get_outputs()]
    for output in session.get_outputs():
        dtype = {"tensor(float)": "float32", "tensor(float16)": "float16"}[output.type]
        tensor = session.create_ortvalue_from_shape_and_type(output.shape, dtype, "webgpu")
        binding.bind_ortvalue_output(output.name, tensor)

    def run() -> Tensors:
        for tensor, value in uploads:
            tensor.update_inplace(value)
        session.run_with_iobinding(binding)
        return dict(zip(names, binding.copy_outputs_to_cpu(), strict=True))

    return run


@dataclass(frozen=True)
class Fuselage:
    library: Path
    options: dict[str, str] = field(default_factory=dict)
    keeps_process: ClassVar[bool] = False

    def open(self) -> str:
        ort.register_execution_provider_library("webgpu", str(self.library))
        device = _first_device()
        if device.ep_vendor == "Microsoft":  # Both packages have the same module name.
            raise RuntimeError(f"{self.library} is the peer's library; pass ours with --library")
        metadata = {**device.device.metadata, **device.ep_metadata}
        return str(metadata.get("name") or metadata.get("Description", ""))

    def session(self, model: Path) -> ort.InferenceSession:
        return create_session(model, self.options, allow_cpu_nodes=False)

    def load(self, model_folder: Path, inputs: Tensors) -> Loaded:
        return Loaded(_plain_run(self.session(model_folder / MODEL_FILE), inputs))


@dataclass(frozen=True)
class Peer:
    library: Path
    keeps_process: ClassVar[bool] = False

    def open(self) -> str:
        os.environ.update(PEER_ENVIRONMENT)
        ort.set_default_logger_severity(FATAL_ONLY)
        ort.register_execution_provider_library("webgpu", str(self.library))
        return ""

    def session(self, model: Path) -> ort.InferenceSession:
        return create_session(model, {}, allow_cpu_nodes=True)

    def load(self, model_folder: Path, inputs: Tensors) -> Loaded:
        return Loaded(_plain_run(self.session(model_folder / MODEL_FILE), inputs))


class PeerBest(Peer):
    def load(self, model_folder: Path, inputs: Tensors) -> Loaded:
        model = model_folder / MODEL_FILE
        tuned = {"validationMode": "disabled", "enableInt64": "1"}
        capturable = model_folder / CAPTURE_FILE if decoding.is_decoding(inputs) else model
        try:
            session = create_session(capturable, tuned | CAPTURE, allow_cpu_nodes=True)
        except Exception as error:
            if "graph capture" not in str(error).lower():
                raise
            session = create_session(model, tuned, allow_cpu_nodes=True)
            return Loaded(
                _plain_run(session, inputs), "no graph capture: some nodes run on the CPU"
            )
        return Loaded(_captured_run(session, inputs))
