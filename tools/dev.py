#!/usr/bin/env python3
"""Build, check and try Fuselage. What is missing is installed into .venv and build."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

if sys.version_info < (3, 11):
    sys.exit("tools/dev.py needs Python 3.11 or newer")

import lint
import native
from cross import command as cross
from plan_diff import command as plan_diff
from shader_check import command as shader_check
from shader_check import drivers, layers
from vulkan import vulkan_environment
from workspace import BUILD, ROOT, VENV, VirtualEnvironment, prepended, run

# PyTorch is large, so it stays out of the environment that everyone needs.
MODELS_VENV = VirtualEnvironment(BUILD / "models-venv")
HOST_TESTS = ("tests/runtime", "tests/boundary")
# These take longest, and test the GPU's side more than ONNX Runtime's.
NOT_BY_DEFAULT = ("-k", "not (test_disk_cache or test_limits or test_threads)")


def runtime_environment() -> dict[str, str]:
    downloads = {"HF_HOME": os.environ.get("HF_HOME", str(BUILD / "huggingface"))}
    # Hundreds of tests start a process, which would otherwise compile every module that it imports.
    bytecode = {"PYTHONDONTWRITEBYTECODE": ""}
    return native.library_environment() | vulkan_environment() | downloads | bytecode


def oldest_runtime_environment() -> dict[str, str]:
    """Put the oldest supported ONNX Runtime ahead of the environment's own."""
    version = (ROOT / "MIN_ONNXRUNTIME_VERSION").read_text().strip()
    folder = BUILD / "deps" / "pypi" / f"onnxruntime-{version}"
    if not (folder / f"onnxruntime-{version}.dist-info").is_dir():
        shutil.rmtree(folder, ignore_errors=True)
        pip = ("-m", "pip", "install", "--quiet", "--no-deps", "--target", folder)
        run(VENV.python, *pip, f"onnxruntime=={version}")
    env = runtime_environment()
    return env | {"PYTHONPATH": os.pathsep.join([str(folder), env["PYTHONPATH"]])}


def demo(arguments: list[str]) -> None:
    """search sentences with MiniLM on the GPU; takes a query"""
    VENV.require("build", "demo")
    native.build(native.LIBRARY_TARGET)
    run(VENV.python, "examples/sentence_search.py", *arguments, env=runtime_environment())


def test(arguments: list[str]) -> None:
    """run the linters and all tests but the slow ones; takes pytest's arguments"""
    VENV.require("build", "demo", "lint", "test")
    lint.check_sources()
    native.build()
    env = runtime_environment()
    run("ctest", "--test-dir", native.BUILD_FOLDER, "--output-on-failure", "-j2", env=env)
    if sys.platform == "linux" and not arguments:
        check_shaders([])
    run(VENV.python, "-m", "pytest", "-n2", *arguments, env=env)
    if not arguments:
        test_oldest(list(NOT_BY_DEFAULT))
    if sys.platform != "win32":
        sanitize([])
    lint.check_built_sources()


def test_oldest(arguments: list[str]) -> None:
    """run the runtime and boundary tests on the oldest ONNX Runtime; takes pytest's arguments"""
    VENV.require("build", "demo", "test")
    native.build(native.LIBRARY_TARGET)
    pytest = ["-m", "pytest", "-n2", *HOST_TESTS, *arguments]
    run(VENV.python, *pytest, env=oldest_runtime_environment())


def sanitize(arguments: list[str]) -> None:
    """run the C++ tests under ASan and UBSan; takes other sanitizers' names"""
    folder = native.build_sanitized(",".join(arguments) or "address,undefined")
    env = vulkan_environment() | {
        "LSAN_OPTIONS": f"suppressions={ROOT}/tools/driver_leaks.supp",
        # wgpu and the driver are not instrumented: their mallocs and copies show, their locks not.
        "TSAN_OPTIONS": "ignore_interceptors_accesses=1",
    }
    run("ctest", "--test-dir", folder, "--output-on-failure", env=env)


def test_models(arguments: list[str]) -> None:
    """check full-size models exported with PyTorch; takes pytest's arguments"""
    MODELS_VENV.require("demo", "libraries", "models", "test")
    native.build(native.LIBRARY_TARGET)
    pytest = ["-m", "pytest", "-m", "slow", "tests/models", *arguments]
    run(MODELS_VENV.python, *pytest, env=runtime_environment())


def bench(arguments: list[str]) -> None:
    """run the benchmark; takes the arguments of `python -m bench`"""
    MODELS_VENV.require("demo", "models")
    native.build(native.LIBRARY_TARGET)
    run(MODELS_VENV.python, "-m", "bench", *arguments, env=runtime_environment())


def diff_plans(arguments: list[str]) -> None:
    """compare every plan and shader of a corpus with another commit's; needs no GPU"""
    plan_diff.diff_plans(arguments, MODELS_VENV)


def check_shaders(arguments: list[str]) -> None:
    """compile sample shaders as Direct3D 12, Metal and Vulkan would; --all for the whole corpus"""
    shader_check.check_shaders(arguments, MODELS_VENV)


def check_drivers(arguments: list[str]) -> None:
    """compile sample shaders for Radeon and Adreno GPUs with Mesa; --all for the benchmark's"""
    drivers.check_drivers(arguments, MODELS_VENV)


def validate(arguments: list[str]) -> None:
    """run tests under Vulkan's validation layer; takes pytest's arguments"""
    VENV.require("build", "demo", "test")
    native.build(native.LIBRARY_TARGET)
    layers.validate(arguments, runtime_environment())


def build(targets: list[str]) -> None:
    """build the library and the C++ tests in build/dev; takes CMake targets"""
    for target in targets or ["all"]:
        native.build(target)


def cross_build(arguments: list[str]) -> None:
    """build for Windows, macOS and Linux on Arm in build/cross; see --help"""
    cross.cross_build(arguments)


def test_platforms(arguments: list[str]) -> None:
    """test the Windows build under Wine and the Arm build under QEMU; see --help"""
    cross.test_platforms(arguments)


def check(_: list[str]) -> None:
    """check formatting and run the linters"""
    lint.check_sources()
    native.build()
    lint.check_built_sources()


def reformat(_: list[str]) -> None:
    """format C++, Rust and Python in place"""
    lint.format_sources()


def print_environment(_: list[str]) -> None:
    """print the exports for using the build by hand: eval "$(python3 tools/dev.py env)" """
    with stdout_to_stderr():
        VENV.require("build", "demo", "test")
        exports = prepended("PATH", VENV.scripts) | runtime_environment()
    for name, value in exports.items():
        print(f"export {name}={shlex.quote(value)}")


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Redirect the descriptor, so that it holds for the installers too."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


COMMANDS = {
    "demo": demo,
    "test": test,
    "test-oldest": test_oldest,
    "test-models": test_models,
    "test-platforms": test_platforms,
    "sanitize": sanitize,
    "bench": bench,
    "diff-plans": diff_plans,
    "check-shaders": check_shaders,
    "check-drivers": check_drivers,
    "validate": validate,
    "build": build,
    "cross": cross_build,
    "lint": check,
    "format": reformat,
    "env": print_environment,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"  {name:16}{command.__doc__}" for name, command in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS)
    command = COMMANDS[parser.parse_args(sys.argv[1:2]).command]
    try:
        command(sys.argv[2:])
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.cmd[0]} failed with exit code {error.returncode}")


if __name__ == "__main__":
    main()
