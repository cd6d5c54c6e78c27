"""Each package, installed outside the checkout, runs a model on the GPU."""

import json
import shutil
import sys

import pytest
from packaging_support import EXAMPLES, MIN_ORT, ROOT, X, Y, pip_install, python_path, run

from packing.nuget import OFFLINE, dotnet_environment


def assert_wheel_works(site, model):
    command = shutil.which("fuselage", path=site / "bin")
    arguments = {"cwd": model.parent, "env": python_path(site)}
    library = json.loads(run(command, "devices", "--json", **arguments).stdout)["library"]
    assert library.startswith(str(site.resolve()))
    result = json.loads(run(command, "check", model, "--json", **arguments).stdout)
    assert (len(result["gpu_nodes"]), result["cpu_nodes"], result["ok"]) == (2, [], True)


def test_wheel(site, model):
    assert_wheel_works(site, model)


@pytest.mark.slow
def test_native_archive(unpacked, onnxruntime_root, model, tmp_path):
    assert MIN_ORT in (unpacked / "README.md").read_text()
    assert (unpacked / "THIRD_PARTY_NOTICES.txt").is_file()
    source, build = shutil.copytree(EXAMPLES / "cpp", tmp_path / "source"), tmp_path / "build"
    run("cmake", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={unpacked};{onnxruntime_root}")
    run("cmake", "--build", build)
    program = next(
        p for name in ("run_model", "Debug/run_model.exe") if (p := build / name).exists()
    )
    assert run(program, model, *X, cwd=tmp_path).stdout.split() == Y


@pytest.mark.slow
def test_nuget(package, onnxruntime_root, model, tmp_path):
    env = dotnet_environment() | {"NUGET_PACKAGES": tmp_path / "restored"}
    env.pop("FUSELAGE_LIBRARY", None)
    dotnet = shutil.which("dotnet", path=env["PATH"])
    source, build = shutil.copytree(EXAMPLES / "csharp", tmp_path / "source"), tmp_path / "build"
    feed = package("nuget").parent
    run(dotnet, "build", "--source", feed, "--output", build, *OFFLINE, cwd=source, env=env)
    names = ("onnxruntime.dll", "libonnxruntime.dylib", "libonnxruntime.so")
    runtime = next(path for name in names for path in onnxruntime_root.glob(f"*/{name}"))
    command = (dotnet, build / "RunModel.dll", runtime, model, *X)
    assert run(*command, env=env).stdout.split() == Y

    # Publishing for one runtime puts the library beside the program.
    (library,) = build.glob("runtimes/*/native/*")
    moved = library.rename(build / library.name)
    assert run(*command, env=env).stdout.split() == Y
    moved.unlink()
    assert "is at none of" in run(*command, env=env, status=1).stderr


@pytest.mark.slow
def test_wheel_from_sdist(model, tmp_path):
    """Compiles everything, wgpu included."""
    tool = python_path(pip_install(tmp_path / "tool", "build"))
    run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT, env=tool, seconds=3600)
    (wheel,) = tmp_path.glob("*.whl")  # `build` makes the sdist, and the wheel from that.
    site = pip_install(tmp_path / "site", "--no-index", wheel)
    assert (site / "onnxruntime_ep_webgpu" / "THIRD_PARTY_NOTICES.txt").is_file()
    assert_wheel_works(site, model)
