"""Running programs as a user would: outside the checkout, and without its environment."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from workspace import BUILD, ROOT

EXAMPLES = ROOT / "examples"
VERSION = (ROOT / "VERSION_NUMBER").read_text().strip()
MIN_ORT = (ROOT / "MIN_ONNXRUNTIME_VERSION").read_text().strip()

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def run(*command, cwd=None, env=None, status=0, seconds=900):
    merged = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "FUSELAGE_LIBRARY")}
    result = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=merged | {name: str(value) for name, value in (env or {}).items()},
        capture_output=True,
        text=True,
        timeout=seconds,
        check=False,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def pip_install(folder, *arguments):
    run(sys.executable, "-m", "pip", "install", "--no-compile", "--target", folder, *arguments)
    return folder


def downloaded(*arguments):
    """Install a package into a folder of its own, which is kept for later runs."""
    folder = BUILD / "deps" / "pypi" / re.sub(r"[^\w.]+", "-", arguments[-1])
    return folder if folder.exists() else pip_install(folder, *arguments)


def python_path(*folders: Path):
    return {"PYTHONPATH": os.pathsep.join(map(str, folders))}
