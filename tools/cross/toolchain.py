"""Zig's Clang, which brings each platform's C and C++ libraries, and Rust with its source."""

import os
import shlex
from pathlib import Path

from cross.targets import FOLDER, Target
from workspace import VirtualEnvironment, conda_prefix

_ZIG_VENV = VirtualEnvironment(FOLDER / "zig")
_RUST_VERSION = "1.95.0"


def _launcher(path: Path, command: list[str | Path], **variables: str | Path) -> Path:
    """CMake wants each tool to be one file."""
    words = [f"{name}={shlex.quote(str(value))}" for name, value in variables.items()]
    words += ["exec", *(shlex.quote(str(word)) for word in command), '"$@"']
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{' '.join(words)}\n", encoding="utf-8")
    path.chmod(0o755)
    return path


def _zig(target: Target, tool: str, *flags: str) -> Path:
    _ZIG_VENV.require("cross")
    (zig,) = _ZIG_VENV.folder.glob("lib/python*/site-packages/ziglang/zig")
    cache = FOLDER / "zig-cache"
    path = target.folder / "tools" / tool
    return _launcher(
        path, [zig, tool, *flags], ZIG_GLOBAL_CACHE_DIR=cache, ZIG_LOCAL_CACHE_DIR=cache
    )


def _clang(target: Target, language: str) -> Path:
    return _zig(target, language, "-target", target.zig, "-g0", "-fno-sanitize=undefined")


def c_compiler(target: Target) -> Path:
    return _clang(target, "cc")


def _cargo(target: Target, optimised: bool) -> Path:
    specs = (f"rust =={_RUST_VERSION}", f"rust-src =={_RUST_VERSION}")
    tools = conda_prefix("rust-cross", *specs) / "bin"
    return _launcher(
        target.folder / "tools" / "cargo",
        [tools / "cargo"],
        PATH=f"{os.environ['PATH']}{os.pathsep}{tools}",
        RUSTC=tools / "rustc",
        # conda-forge has no standard library for most of these targets, so cargo builds it.
        RUSTC_BOOTSTRAP="1",
        CARGO_UNSTABLE_BUILD_STD="std,panic_unwind",
        CARGO_PROFILE_RELEASE_OPT_LEVEL="2" if optimised else "0",
    )


def cmake_settings(target: Target, optimised: bool) -> dict[str, str | Path]:
    """Install the tools, and return what makes CMake use them."""
    return {
        "CMAKE_SYSTEM_NAME": target.system,
        "CMAKE_SYSTEM_PROCESSOR": target.zig.split("-")[0],
        "CMAKE_C_COMPILER": c_compiler(target),
        "CMAKE_CXX_COMPILER": _clang(target, "c++"),
        "CMAKE_AR": _zig(target, "ar"),
        "CMAKE_RANLIB": _zig(target, "ranlib"),
        "CMAKE_CXX_FLAGS_RELEASE": f"-O{2 if optimised else 0} -DNDEBUG",
        # Zig builds its C and C++ libraries anew for each way of linking, so probes must not link.
        "CMAKE_TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY",
        "CMAKE_C_COMPILER_ID_FLAGS_ALWAYS": "-c",
        "CMAKE_CXX_COMPILER_ID_FLAGS_ALWAYS": "-c",
        "CMAKE_LINK_DEPENDS_USE_LINKER": "OFF",
        # Keeps this machine's own headers out.
        "CMAKE_FIND_ROOT_PATH": target.folder,
        "CMAKE_FIND_ROOT_PATH_MODE_INCLUDE": "ONLY",
        "FUSELAGE_BUILD_TESTS": "OFF",
        "FUSELAGE_CARGO": _cargo(target, optimised),
        "FUSELAGE_CARGO_DIR": FOLDER / ("cargo" if optimised else "cargo-unoptimised"),
        "FUSELAGE_RUST_TARGET": target.rust,
    }
