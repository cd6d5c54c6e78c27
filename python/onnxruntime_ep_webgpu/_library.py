"""Where the provider's library is, and what it holds."""

import ctypes
import os
import sys
from pathlib import Path

from ._errors import FuselageError

_LIBRARY_NAME = {
    "win32": "onnxruntime_providers_webgpu.dll",
    "darwin": "libonnxruntime_providers_webgpu.dylib",
}.get(sys.platform, "libonnxruntime_providers_webgpu.so")


def _spelled_for_onnxruntime(library: Path) -> str:
    """On Windows, it puts the path in `ep_metadata` in a code page that Python cannot read back."""
    if sys.platform == "win32" and not str(library).isascii():
        short = ctypes.create_unicode_buffer(32768)
        if ctypes.WinDLL("kernel32").GetShortPathNameW(str(library.parent), short, len(short)):
            return str(Path(short.value, library.name))
    return str(library)


def get_library_path() -> str:
    """Return the path to pass to `onnxruntime.register_execution_provider_library`.

    The environment variable FUSELAGE_LIBRARY names another build to use.
    """
    if override := os.environ.get("FUSELAGE_LIBRARY"):
        if not Path(override).is_file():
            raise FuselageError(f"FUSELAGE_LIBRARY names {override}, which is not a file")
        return _spelled_for_onnxruntime(Path(override).absolute())
    library = Path(__file__).resolve().with_name(_LIBRARY_NAME)
    if not library.is_file():
        raise FuselageError(f"{library} is missing; reinstall fuselage-ep-webgpu")
    return _spelled_for_onnxruntime(library)


def get_ep_name() -> str:
    """Return the `ep_name` of this provider's entries in `onnxruntime.get_ep_devices()`."""
    return "WebGpuExecutionProvider"


def get_ep_names() -> list[str]:
    """Return the names of all the providers in the library."""
    return [get_ep_name()]
