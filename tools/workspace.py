"""The project's folders, and the tools that are installed into them on demand."""

import os
import shlex
import shutil
import subprocess
import sys
import venv
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def run(*command: str | Path, env: Mapping[str, str] | None = None) -> None:
    """Run a command in the project's root; `env` adds to the environment."""
    words = [str(word) for word in command]
    shown = shlex.join(word.removeprefix(f"{ROOT}{os.sep}") for word in words)
    print(f"+ {shown if len(shown) <= 150 else shown[:147] + '...'}", file=sys.stderr, flush=True)
    subprocess.run(words, cwd=ROOT, env={**os.environ, **(env or {})}, check=True)


def succeeds(*command: str | Path, env: Mapping[str, str] | None = None) -> bool:
    try:
        merged = {**os.environ, **(env or {})}
        return subprocess.run(command, env=merged, capture_output=True, check=False).returncode == 0
    except FileNotFoundError:
        return False


def prepended(variable: str, folder: Path) -> dict[str, str]:
    others = [entry for entry in os.environ.get(variable, "").split(os.pathsep) if entry]
    return {variable: os.pathsep.join(dict.fromkeys([str(folder), *others]))}


def dependency_group(name: str) -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    return list(project["dependency-groups"][name])


@dataclass(frozen=True)
class VirtualEnvironment:
    folder: Path

    @property
    def scripts(self) -> Path:
        return self.folder / ("Scripts" if sys.platform == "win32" else "bin")

    @property
    def python(self) -> Path:
        return self.scripts / "python"

    def require(self, *groups: str) -> None:
        """Install pyproject.toml's dependency groups, unless that was done before."""
        if shutil.which("pip", path=self.scripts) is None:
            venv.create(self.folder, with_pip=True, symlinks=sys.platform != "win32")
        wanted = {entry for group in groups for entry in dependency_group(group)}
        record = self.folder / "installed-requirements.txt"
        installed = set(record.read_text().splitlines()) if record.exists() else set()
        if not wanted <= installed:
            run(self.python, "-m", "pip", "install", "--quiet", "--no-compile", *sorted(wanted))
            record.write_text("\n".join(sorted(wanted | installed)))


VENV = VirtualEnvironment(ROOT / ".venv")


def conda_prefix(name: str, *specs: str) -> Path:
    """Return build/deps/<name>, with conda-forge's `specs` installed in it."""
    prefix = BUILD / "deps" / name
    record = prefix / "installed-specs.txt"
    if not (record.exists() and record.read_text() == "\n".join(specs)):
        VENV.require("build")
        run(VENV.python, ROOT / "tools" / "conda_install.py", "--prefix", prefix, *specs)
        record.write_text("\n".join(specs))
    return prefix
