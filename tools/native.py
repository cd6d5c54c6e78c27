"""The development build of the library, in build/dev."""

import os
import shutil
import sys
from pathlib import Path

from workspace import BUILD, CORES, ROOT, VENV, conda_prefix, prepended, run

BUILD_FOLDER = BUILD / "dev"
LIBRARY_TARGET = "onnxruntime_providers_webgpu"
PACKAGE = "onnxruntime_ep_webgpu"
SITE = BUILD_FOLDER / "site"  # Holds the Python package as a wheel would install it.
LIBRARY_NAME = {
    "win32": f"{LIBRARY_TARGET}.dll",
    "darwin": f"lib{LIBRARY_TARGET}.dylib",
}.get(sys.platform, f"lib{LIBRARY_TARGET}.so")


def use_build_tools() -> None:
    """Put CMake, Ninja and a C++ compiler on this process's PATH."""
    VENV.require("build")
    os.environ.update(prepended("PATH", VENV.scripts))
    if sys.platform == "linux" and not (os.environ.get("CXX") or shutil.which("c++")):
        os.environ.update(prepended("PATH", conda_prefix("compiler", "gxx 13.*") / "bin"))


def configure(folder: Path = BUILD_FOLDER, source: Path = ROOT, **overrides: str | Path) -> None:
    use_build_tools()
    settings: dict[str, str | Path] = {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_CXX_SCAN_FOR_MODULES": "OFF",  # clang-tidy rejects GCC's flags for it.
        "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
        "FUSELAGE_BUILD_TESTS": "ON",
        "Python_EXECUTABLE": VENV.python,
    }
    definitions = [f"-D{name}={value}" for name, value in (settings | overrides).items()]
    run("cmake", "-S", source, "-B", folder, "-G", "Ninja", *definitions)


def build(target: str = "all") -> None:
    configure()
    run("cmake", "--build", BUILD_FOLDER, "--target", target, "--parallel", str(CORES))
    shutil.rmtree(SITE, ignore_errors=True)
    shutil.copytree(ROOT / "python" / PACKAGE, SITE / PACKAGE)
    library = next(BUILD_FOLDER.rglob(LIBRARY_NAME))
    if sys.platform == "win32":
        shutil.copy(library, SITE / PACKAGE)
    else:
        # A link, so that it stays current when Ninja is run by hand.
        (SITE / PACKAGE / LIBRARY_NAME).symlink_to(library)


def build_sanitized(sanitizers: str) -> Path:
    """Build the C++ tests with `-fsanitize=<sanitizers>`, and return their folder."""
    folder = BUILD / f"sanitize-{sanitizers.replace(',', '-')}"
    # No optimisation, for a quick build; the Rust is not instrumented, so it is shared.
    cargo_folder = BUILD_FOLDER / "cargo"
    configure(
        folder,
        CMAKE_BUILD_TYPE="None",
        FUSELAGE_SANITIZE=sanitizers,
        FUSELAGE_CARGO_DIR=cargo_folder,
    )
    run("cmake", "--build", folder, "--target", "unit_tests", "--parallel", str(CORES))
    return folder


def library_environment() -> dict[str, str]:
    return prepended("PYTHONPATH", SITE) | {"FUSELAGE_LIBRARY": str(SITE / PACKAGE / LIBRARY_NAME)}


def configured_cargo() -> Path:
    for line in (BUILD_FOLDER / "CMakeCache.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("FUSELAGE_CARGO:"):
            return Path(line.split("=", 1)[1])
    raise LookupError("the CMake cache has no FUSELAGE_CARGO")
