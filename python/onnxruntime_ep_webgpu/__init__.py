"""Fuselage, a WebGPU plugin execution provider for ONNX Runtime.

The module has the name and functions of Microsoft's package, so its programs run unchanged.
"""

import importlib
from typing import TYPE_CHECKING

from ._enable import disable, enable
from ._errors import FallbackWarning, FuselageError, ModelFileError, NoProviderError
from ._library import get_ep_name, get_ep_names, get_library_path

if TYPE_CHECKING:
    from ._devices import devices
    from ._session import Placement, Session, session

__all__ = [
    "FallbackWarning",
    "FuselageError",
    "ModelFileError",
    "NoProviderError",
    "Placement",
    "Session",
    "devices",
    "disable",
    "enable",
    "get_ep_name",
    "get_ep_names",
    "get_library_path",
    "session",
]

# These import ONNX Runtime, which finding the library's path must not need.
_LAZY = {
    "devices": "._devices",
    "Placement": "._session",
    "Session": "._session",
    "session": "._session",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_LAZY[name], __name__), name)
