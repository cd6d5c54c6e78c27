"""Some kernel tests again, at lavapipe's other subgroup sizes and on the system's own lavapipe."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness import our_devices

QUANTIZED_TESTS = Path(__file__).parents[1] / "language" / "test_quantized_weights.py"


def run_kernel_tests(cases, **environment):
    tests = [Path(__file__).with_name("test_kernels.py"), QUANTIZED_TESTS]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *tests, "-k", cases],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("subgroup_size", [4, 16])
def test_another_subgroup_size(subgroup_size):
    if "llvmpipe" not in our_devices()[0].ep_metadata["name"]:
        pytest.skip("only lavapipe can change its subgroup size")
    run_kernel_tests(
        "(test_matmul and a0 or test_attention and sdpa) and float16 and full or sums_are_exact"
        " or integer_product and 1100",
        LP_NATIVE_VECTOR_WIDTH=str(32 * subgroup_size),
    )


@pytest.mark.slow
def test_matrices_split_into_smaller_tiles():
    """Intel's tiles are reached in this way. Lavapipe's split a matrix along all three sizes."""
    if "Mesa 26" not in our_devices()[0].ep_metadata["driver"]:
        pytest.skip("needs lavapipe's matrix units")
    run_kernel_tests(
        "test_matmul and a0 and float16 and full or reads_either_layout and 1-1-float16",
        FUSELAGE_SPLIT_MATRICES="8x8x8",
    )


def test_the_distributions_lavapipe():
    """Debian 12's is Mesa 22.3, which has no matrix units."""
    manifest = next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"), None)
    if manifest is None:
        pytest.skip("the system has no lavapipe (Debian: mesa-vulkan-drivers)")
    run_kernel_tests("float16 and full or reductions", VK_DRIVER_FILES=str(manifest))
