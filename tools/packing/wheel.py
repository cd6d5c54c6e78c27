"""One wheel a platform, made by the back end and metadata that `pip install .` uses."""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import notices
from packing.libraries import Library, PackingError
from packing.release import Release
from workspace import ROOT, VENV

_PACKAGE = Path("python") / "onnxruntime_ep_webgpu"
_BUILD = """import json, sys
from scikit_build_core.build import build_wheel
build_wheel(sys.argv[1], json.loads(sys.argv[2]))"""


def _build(stage: Path, platform: str) -> Path:
    settings = {"wheel.cmake": "false", "wheel.platlib": "true"}
    settings |= {"wheel.tags": f"py3-none-{platform}", "logging.level": "ERROR"}
    command = [str(VENV.python), "-c", _BUILD, platform, json.dumps(settings)]
    subprocess.run(command, cwd=stage, stdout=subprocess.DEVNULL, check=True)
    return next((stage / platform).glob("*.whl"))


def _manylinux_platform(wheel: Path, library: Library) -> str:
    if sys.platform != "linux":
        raise PackingError("Linux wheels must be packed on Linux, where auditwheel runs")
    command = [str(VENV.python), "-m", "auditwheel", "show", "--json", str(wheel)]
    audit = json.loads(subprocess.check_output(command))
    if not audit["overall_tag"].startswith("manylinux"):
        needs = ", ".join(audit["external_libs"]) or "newer runtimes than any policy allows"
        raise PackingError(f"{library.path} fits no manylinux policy: it needs {needs}")
    return str(audit["overall_tag"])


def pack(libraries: Sequence[Library], release: Release, out: Path) -> Iterator[Path]:
    VENV.require("pack")
    for library in libraries:
        with tempfile.TemporaryDirectory() as folder:
            stage = Path(folder)
            package = stage / _PACKAGE
            shutil.copytree(ROOT / _PACKAGE, package, ignore=shutil.ignore_patterns("__pycache__"))
            release.write_binaries(package, library)
            shutil.copy(ROOT / "pyproject.toml", stage)
            (stage / "VERSION_NUMBER").write_text(release.pep440, encoding="utf-8")
            release.write_documents(stage, "wheel", [library])
            shutil.move(stage / notices.FILE_NAME, package)
            wheel = _build(stage, library.wheel_platform)
            if library.system == "linux":
                wheel = _build(stage, _manylinux_platform(wheel, library))
            yield Path(shutil.copy(wheel, out))
