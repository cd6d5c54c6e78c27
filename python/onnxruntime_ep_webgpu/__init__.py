"""Fuselage, a WebGPU plugin execution provider for ONNX Runtime.

The module has the name and functions of Microsoft's package, so its programs run unchanged.
"""

import sys
from pathlib import Path

__all__ = ["get_ep_name", "get_ep_names", "get_library_path"]

_LIBRARY_NAME = {
    "win32": "onnxruntime_providers_webgpu.dll",
    "darwin": "libonnxruntime_providers_webgpu.dylib",
}.get(sys.platform, "libonnxruntime_providers_webgpu.so")


def get_library_path() -> str:
    """Return the path to pass to `onnxruntime.register_execution_provider_library`."""
    library = Path(__file__).resolve().with_name(_LIBRARY_NAME)
    if not library.is_file():
        raise RuntimeError(f"{library} is missing; reinstall fuselage-ep-webgpu")
    return str(library)


def get_ep_name() -> str:
    """Return the `ep_name` of this provider's entries in `onnxruntime.get_ep_devices()`."""
    return "WebGpuExecutionProvider"


def get_ep_names() -> list[str]:
    """Return the names of all the providers in the library."""
    return [get_ep_name()]
