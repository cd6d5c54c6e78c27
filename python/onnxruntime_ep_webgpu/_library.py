"""Where the provider's library is, and what it holds."""

import os
import sys
from pathlib import Path

from ._errors import FuselageError

_LIBRARY_NAME = {
    "win32": "onnxruntime_providers_webgpu.dll",
    "darwin": "libonnxruntime_providers_webgpu.dylib",
}.get(sys.platform, "libonnxruntime_providers_webgpu.so")


def get_library_path() -> str:
    """Return the path to pass to `onnxruntime.register_execution_provider_library`.

    The environment variable FUSELAGE_LIBRARY names another build to use.
    """
    if override := os.environ.get("FUSELAGE_LIBRARY"):
        if not Path(override).is_file():
            raise FuselageError(f"FUSELAGE_LIBRARY names {override}, which is not a file")
        return str(Path(override).absolute())
    library = Path(__file__).resolve().with_name(_LIBRARY_NAME)
    if not library.is_file():
        raise FuselageError(f"{library} is missing; reinstall fuselage-ep-webgpu")
    return str(library)


def get_ep_name() -> str:
    """Return the `ep_name` of this provider's entries in `onnxruntime.get_ep_devices()`."""
    return "WebGpuExecutionProvider"


def get_ep_names() -> list[str]:
    """Return the names of all the providers in the library."""
    return [get_ep_name()]
