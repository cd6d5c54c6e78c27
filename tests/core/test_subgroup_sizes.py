"""Kernels at the other subgroup sizes that lavapipe offers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import our_devices

CASES = "(test_matmul and a0 or test_attention and sdpa) and float32 and full"


@pytest.mark.parametrize("subgroup_size", [4, 16])
def test_kernels_at_another_subgroup_size(subgroup_size):
    if "llvmpipe" not in our_devices()[0].ep_metadata["name"]:
        pytest.skip("only lavapipe can change its subgroup size")
    tests = Path(__file__).with_name("test_kernels.py")
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", tests, "-k", CASES],
        env=os.environ | {"LP_NATIVE_VECTOR_WIDTH": str(32 * subgroup_size)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stdout
    assert "2 passed" in result.stdout
