"""Each package, installed outside the checkout, runs a small transformer on the GPU."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from packaging_support import EXAMPLES, MIN_ORT, ROOT, pip_install, python_path, run

from harness import assert_close, cpu_session
from packing.dxc import FILE_NAME as DXC
from packing.nuget import OFFLINE, dotnet_environment
from small_transformer import example_input


def assert_program_works(command, model, **arguments):
    """The C++ and C# examples take the input as arguments, and print the output."""
    inputs = example_input()
    printed = run(*command, model, *inputs["x"].ravel(), **arguments).stdout.split()
    (expected,) = cpu_session(model).run(None, inputs)
    assert_close(np.array([printed], np.float32), expected, 1e-4)


def assert_wheel_works(site, model):
    command = shutil.which("fuselage", path=site / "bin")
    arguments = {"cwd": model.parent, "env": python_path(site)}
    library = json.loads(run(command, "devices", "--json", **arguments).stdout)["library"]
    assert Path(library).resolve().is_relative_to(site.resolve())
    assert Path(library).with_name(DXC).is_file() == (sys.platform == "win32")
    result = json.loads(run(command, "check", model, "--json", **arguments).stdout)
    assert (result["cpu_nodes"], result["ok"]) == ([], True)
    families = {"Attention", "Conv", "LayerNormalization", "MatMulNBits", "RMSNormalization"}
    assert families <= {node["op"] for node in result["gpu_nodes"]}


def test_wheel(site, transformer):
    assert_wheel_works(site, transformer)


@pytest.mark.slow
def test_native_archive(unpacked, onnxruntime_root, transformer, tmp_path):
    assert MIN_ORT in (unpacked / "README.md").read_text()
    assert (unpacked / "THIRD_PARTY_NOTICES.txt").is_file()
    source, build = shutil.copytree(EXAMPLES / "cpp", tmp_path / "source"), tmp_path / "build"
    run("cmake", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={unpacked};{onnxruntime_root}")
    run("cmake", "--build", build)
    program = next(
        p for name in ("run_model", "Debug/run_model.exe") if (p := build / name).exists()
    )
    assert_program_works([program], transformer, cwd=tmp_path)
    assert (program.parent / DXC).is_file() == (sys.platform == "win32")


@pytest.mark.slow
def test_nuget(package, onnxruntime_root, transformer, tmp_path):
    env = dotnet_environment() | {"NUGET_PACKAGES": tmp_path / "restored"}
    env.pop("FUSELAGE_LIBRARY", None)
    dotnet = shutil.which("dotnet", path=env["PATH"])
    source, build = shutil.copytree(EXAMPLES / "csharp", tmp_path / "source"), tmp_path / "build"
    feed = package("nuget").parent
    run(dotnet, "build", "--source", feed, "--output", build, *OFFLINE, cwd=source, env=env)
    names = ("onnxruntime.dll", "libonnxruntime.dylib", "libonnxruntime.so")
    runtime = next(path for name in names for path in onnxruntime_root.glob(f"*/{name}"))
    command = (dotnet, build / "RunModel.dll", runtime)
    assert_program_works(command, transformer, env=env)

    # Publishing for one runtime puts the library beside the program.
    moved = [path.rename(build / path.name) for path in list(build.glob("runtimes/*/native/*"))]
    assert (build / DXC in moved) == (sys.platform == "win32")
    assert_program_works(command, transformer, env=env)
    for path in moved:
        path.unlink()
    assert "is at none of" in run(*command, transformer, 1, env=env, status=1).stderr


@pytest.mark.slow
def test_wheel_from_sdist(transformer, tmp_path):
    """Compiles everything, wgpu included."""
    tool = python_path(pip_install(tmp_path / "tool", "build"))
    run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT, env=tool, seconds=3600)
    (wheel,) = tmp_path.glob("*.whl")  # `build` makes the sdist, and the wheel from that.
    site = pip_install(tmp_path / "site", "--no-index", wheel)
    assert (site / "onnxruntime_ep_webgpu" / "THIRD_PARTY_NOTICES.txt").is_file()
    assert_wheel_works(site, transformer)
