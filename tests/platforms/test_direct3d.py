"""Which shader compiler Direct3D 12 gets, and what the user is told."""

import ctypes
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import onnxruntime_ep_webgpu
from child_process import in_child
from harness import Session, make_model, node, our_devices

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")

WARNING = "the old compiler FXC"


def loaded_dxc():
    kernel = ctypes.WinDLL("kernel32")
    kernel.GetModuleHandleW.restype = ctypes.c_void_p
    name = ctypes.create_unicode_buffer(4096)
    if module := kernel.GetModuleHandleW("dxcompiler.dll"):
        kernel.GetModuleFileNameW(ctypes.c_void_p(module), name, len(name))
    return name.value


def run_and_describe(result):
    os.environ["FUSELAGE_LIBRARY"] = onnxruntime_ep_webgpu.get_library_path()
    device = next(d for d in our_devices() if "dx12_compiler" in d.ep_metadata)
    x = np.arange(5000, dtype=np.float32)
    model = make_model(node("Add", "x,x"), {"x": x})
    for _ in range(2):
        session = Session(model, device=device, log_level=2, dawnBackendType="D3D12")
        np.testing.assert_array_equal(session.run({"x": x})[0], 2 * x)
    Path(result).write_text(json.dumps([device.ep_metadata["dx12_compiler"], loaded_dxc()]))


@pytest.fixture
def folder(tmp_path):
    """The library, without what its package has beside it."""
    (tmp_path / "bibliothèque").mkdir()
    return Path(
        shutil.copy(onnxruntime_ep_webgpu.get_library_path(), tmp_path / "bibliothèque")
    ).parent


@pytest.fixture
def dxc():
    shipped = Path(onnxruntime_ep_webgpu.get_library_path()).with_name("dxcompiler.dll")
    if not (path := Path(os.environ.get("FUSELAGE_TEST_DXC", shipped))).is_file():
        pytest.skip("the library has no DXC beside it")
    return path


def run_from(folder, **env):
    """Gives the compiler's name, the DXC that was loaded and the number of warnings."""
    env["FUSELAGE_LIBRARY"] = str(folder / "onnxruntime_providers_webgpu.dll")
    log = in_child(run_and_describe, str(folder / "result"), env=env, seconds=300)
    # ONNX Runtime logs in UTF-16 here.
    return *json.loads((folder / "result").read_text()), log.replace("\0", "").count(WARNING)


def test_dxc_is_found_beside_the_library(folder, dxc):
    beside = shutil.copy(dxc, folder)
    compiler, loaded, warnings = run_from(folder)
    assert Path(loaded).samefile(beside)
    if hasattr(ctypes.WinDLL("ntdll"), "wine_get_version"):
        # Wine lacks shader model 6, as old drivers do. Such a GPU must not be lost.
        assert (compiler, warnings) == ("fxc (old driver)", 1)
    else:
        assert (compiler.split()[0], warnings) == ("dxc", 0)


def test_without_dxc_there_is_one_warning_and_path_is_not_searched(folder, dxc):
    path = f"{dxc.parent}{os.pathsep}{os.environ['PATH']}"
    assert run_from(folder, PATH=path) == ("fxc", "", 1)


def test_a_damaged_dxc_is_passed_over(folder):
    (folder / "dxcompiler.dll").write_bytes(b"MZ" + bytes(1000))
    assert run_from(folder) == ("fxc", "", 1)
