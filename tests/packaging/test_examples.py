"""The Python examples, run against the installed wheel."""

import re
import shutil
import sys

import pytest
from packaging_support import EXAMPLES, downloaded, linux_only, python_path, run


def assert_two_gpus_shared_the_work(output):
    shares = dict(re.findall(r"^GPU (\d+)\b.*: (\d+) batches$", output, re.MULTILINE))
    assert set(shares) == {"0", "1"}
    assert min(map(int, shares.values())) > 0
    assert sum(map(int, shares.values())) == 16


def test_quick_start(site):
    output = run(sys.executable, EXAMPLES / "quick_start.py", env=python_path(site)).stdout
    assert output.startswith("using WebGpuExecutionProvider on ")
    assert output.endswith("[[6. 9. 1.]]\n")


def test_every_gpu(site, twins):
    result = run(sys.executable, EXAMPLES / "every_gpu.py", env=python_path(site) | twins)
    assert_two_gpus_shared_the_work(result.stdout)


@pytest.mark.slow
@linux_only
def test_ray(site, twins):
    if not (shutil.which("unshare") and shutil.which("ip")):
        pytest.skip("needs unshare and ip")
    env = python_path(site, downloaded("ray")) | twins
    env |= {"RAY_ADDRESS": "local", "RAY_USAGE_STATS_ENABLED": "0"}
    # Ray listens on every interface and probes for clouds, so it gets a network of its own.
    isolated = ("unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && "$@"', "-")
    result = run(*isolated, sys.executable, EXAMPLES / "ray_batches.py", env=env, seconds=300)
    assert_two_gpus_shared_the_work(result.stdout)
