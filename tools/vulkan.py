"""Makes sure that there is a Vulkan device: a real GPU if possible, else Mesa's lavapipe."""

import os
import sys
from pathlib import Path

from workspace import ROOT, conda_prefix, prepended, succeeds


def _finds_gpu(env: dict[str, str]) -> bool:
    return succeeds(sys.executable, ROOT / "tools" / "find_gpu.py", env=env)


def lavapipe_prefix() -> Path:
    """It brings the SPIR-V tools too."""
    # Older lavapipes lack cooperative matrices, so the matrix-unit kernels would go untested.
    return conda_prefix("lavapipe", "mesa-lavapipe 26.*", "libvulkan-loader")


def vulkan_environment() -> dict[str, str]:
    if sys.platform != "linux" or _finds_gpu({}):
        return {}
    prefix = lavapipe_prefix()
    # This supplies the loader, and the newer C++ runtime that lavapipe's LLVM needs.
    loader = prepended("LD_LIBRARY_PATH", prefix / "lib")
    if "VK_DRIVER_FILES" in os.environ or _finds_gpu(loader):
        return loader
    driver = next((prefix / "share" / "vulkan" / "icd.d").glob("lvp_icd*.json"))
    return loader | {"VK_DRIVER_FILES": str(driver)}
