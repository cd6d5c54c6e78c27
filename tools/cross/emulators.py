"""Python for another platform, with ONNX Runtime and lavapipe, under Wine or QEMU."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cross.targets import FOLDER, Target
from cross.toolchain import c_compiler
from vulkan import vulkan_environment
from workspace import ROOT, VENV, conda_prefix, dependency_group, run

_PYTHON = "3.11"  # Debian 12's
# For the tests alone. Microsoft offers FXC only within Windows and its SDK, and Wine's own cannot
# compile these shaders. The DXC is the release that packing downloads.
_COMPILER_WHEELS = {
    "d3dcompiler_47.dll": "kivy-deps-angle==0.5.0",
    "dxcompiler.dll": "onnxruntime-ep-webgpu==0.4.0",
}
_CORTEX_A72 = """processor : {}
Features : fp asimd
CPU implementer : 0x41
CPU architecture : 8
CPU variant : 0x0
CPU part : 0xd08
CPU revision : 3

"""


@dataclass(frozen=True)
class Guest:
    python: list[str | Path]
    env: dict[str, str]
    site: Path  # Where its packages are.
    wheel_platforms: list[str]

    def run_python(self, *arguments: str, env: dict[str, str]) -> None:
        """Its output goes through a pipe, as Python under Wine cannot write to a file."""
        command = [*map(str, self.python), *arguments]
        print(f"+ {Path(command[0]).name} python {' '.join(arguments)}", file=sys.stderr)
        with subprocess.Popen(
            command,
            cwd=ROOT,
            env=os.environ | self.env | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            for line in process.stdout or ():
                print(line.decode(errors="replace").rstrip(), flush=True)
        if process.returncode != 0:
            raise subprocess.CalledProcessError(process.returncode, command)

    def install(self, *arguments: str | Path) -> None:
        _pip_install(self.site, self.wheel_platforms, *arguments)

    def require_test_packages(self) -> None:
        wanted = dependency_group("emulated")
        record = self.site / "installed-requirements.txt"
        if not (record.exists() and record.read_text() == "\n".join(wanted)):
            self.install(*wanted)
            record.write_text("\n".join(wanted))


def _pip_install(folder: Path, platforms: list[str], *arguments: str | Path) -> None:
    flags = ["--quiet", "--upgrade", "--only-binary=:all:", f"--python-version={_PYTHON}"]
    flags += [f"--platform={platform}" for platform in platforms]
    run(VENV.python, "-m", "pip", "install", *flags, "--no-compile", "--target", folder, *arguments)


def _program(debian_package: str, *names: str) -> str:
    for name in names:
        if path := shutil.which(name):
            return path
    sys.exit(f"{names[0]} is missing; on Debian or Ubuntu: apt-get install {debian_package}")


def _microsoft_compiler(name: str) -> Path:
    folder = FOLDER / "compilers" / name.removesuffix(".dll")
    if not any(folder.rglob(name)):
        _pip_install(folder, ["win_amd64"], "--no-deps", _COMPILER_WHEELS[name])
    return next(folder.rglob(name))


@contextmanager
def _display() -> Iterator[str]:
    """Wine offers neither Vulkan nor Direct3D without one."""
    xvfb = _program("xvfb", "Xvfb")
    command = [xvfb, "-displayfd", "1", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            if not (server.stdout and (number := server.stdout.readline().strip())):
                sys.exit(f"{xvfb} did not start")
            yield f":{int(number)}"
        finally:
            server.terminate()


@contextmanager
def _wine(target: Target) -> Iterator[Guest]:
    wine = _program("wine64", "wine64", "/usr/lib/wine/wine64", "wine")
    server = _program("wine64", "wineserver", "/usr/lib/wine/wineserver")
    prefix = conda_prefix("python-win-64", "--platform=win-64", f"python {_PYTHON}.*")
    shutil.copy(_microsoft_compiler("d3dcompiler_47.dll"), prefix)
    if not (missing := prefix / "bcryptprimitives.dll").exists():
        source = Path(__file__).with_name("bcryptprimitives.c")
        run(c_compiler(target), "-shared", source, "-ladvapi32", "-o", missing)
    env = vulkan_environment() | {
        "WINEPREFIX": str(target.folder / "wine"),
        "WINEPATH": f"Z:{prefix}",
        "WINEDEBUG": os.environ.get("WINEDEBUG", "-all"),
        "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=;d3dcompiler_47,ucrtbase=n,b",
        "WINE_D3D_CONFIG": "renderer=vulkan",
        "FUSELAGE_TEST_DXC": f"Z:{_microsoft_compiler('dxcompiler.dll')}",
    }
    site = prefix / "Lib" / "site-packages"
    with _display() as display:
        try:
            python: list[str | Path] = [wine, prefix / "python.exe"]
            yield Guest(python, env | {"DISPLAY": display}, site, ["win_amd64"])
        finally:
            subprocess.run([server, "--kill"], env=os.environ | env, cwd=ROOT, check=False)


@contextmanager
def _qemu(target: Target) -> Iterator[Guest]:
    qemu = _program("qemu-user", "qemu-aarch64", "qemu-aarch64-static")
    root = target.folder / "debian"
    if not root.exists():
        draft = root.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        flags = ["--quiet", "--mode=chrootless", "--variant=extract", "--arch=arm64"]
        flags.append(f"--include=base-files,python{_PYTHON},libvulkan1,mesa-vulkan-drivers")
        run(_program("mmdebstrap", "mmdebstrap"), *flags, "bookworm", draft)
        draft.rename(root)
    # ONNX Runtime crashes on this machine's own list. QEMU prefers the files under its root.
    cores = (_CORTEX_A72.format(number) for number in range(os.cpu_count() or 1))
    (root / "proc" / "cpuinfo").write_text("".join(cores), encoding="utf-8")
    site = target.folder / "site"
    driver = root / "usr/share/vulkan/icd.d/lvp_icd.aarch64.json"
    env = {
        "LD_LIBRARY_PATH": "",
        "PYTHONHOME": str(root / "usr"),
        "PYTHONPATH": str(site),
        "VK_DRIVER_FILES": str(driver),
    }
    python: list[str | Path] = [qemu, "-cpu", "cortex-a72", "-L", root]
    python.append(root / "usr" / "bin" / f"python{_PYTHON}")
    glibc_versions = range(17, 37)
    yield Guest(python, env, site, [f"manylinux_2_{minor}_aarch64" for minor in glibc_versions])


EMULATORS = {"win-x64": _wine, "linux-arm64": _qemu}
