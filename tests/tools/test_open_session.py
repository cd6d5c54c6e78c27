"""onnxruntime_ep_webgpu.session."""

import json
import sys

import numpy as np
import onnxruntime as ort
import pytest
from tools_support import NO_DRIVER, PARTLY_ON_CPU, WEIGHTS, python, save

import onnxruntime_ep_webgpu as webgpu

CPU = "CPUExecutionProvider"
pytestmark = pytest.mark.filterwarnings("error::onnxruntime_ep_webgpu.FallbackWarning")


def assert_computes(session):
    x = np.eye(16, dtype=np.float32)
    np.testing.assert_allclose(session.run(None, {"x": x})[0], np.maximum(WEIGHTS, 0), rtol=1e-6)


def test_runs_on_the_gpu_from_a_path_or_bytes_and_registers_once(tmp_path):
    path, report = save(tmp_path), tmp_path / "report.json"
    count = len(webgpu.devices())
    for model in (path, str(path), path.read_bytes()):
        session = webgpu.session(model, reportFile=report, enableFusion=True)
        assert isinstance(session, ort.InferenceSession)
        assert_computes(session)
        assert json.loads(report.read_text())["session"]["runs"] == 1
        assert (session.placement.provider, session.placement.skipped) == (webgpu.get_ep_name(), {})
    assert len(webgpu.devices()) == count


def test_picks_a_gpu_by_index_or_name(tmp_path):
    path, name = save(tmp_path), webgpu.devices()[0].ep_metadata["name"]
    for device in (0, "0", name[:6].swapcase()):
        assert webgpu.session(path, device).placement.device == name
    for device in (99, -1, "99", "Voodoo"):
        with pytest.raises(webgpu.NoProviderError, match=r"there is no GPU .* this machine has 0"):
            webgpu.session(path, device)


def test_falls_back_in_order_and_says_why(tmp_path):
    with pytest.warns(webgpu.FallbackWarning, match=f"using {CPU}; not WebGpu.*no GPU 99.*Absent"):
        session = webgpu.session(save(tmp_path), 99, fallback=["Absent", (CPU, {})])
    assert session.get_providers() == [CPU]
    assert list(session.placement.skipped) == [webgpu.get_ep_name(), "Absent"]
    assert_computes(session)


def test_gives_every_cause_when_no_provider_works(tmp_path):
    with pytest.raises(webgpu.NoProviderError, match=r"no GPU 99.*Absent: it is neither"):
        webgpu.session(save(tmp_path), 99, fallback="Absent")


def test_nodes_on_the_cpu_are_announced_or_refused(tmp_path):
    path = save(tmp_path, PARTLY_ON_CPU)
    with pytest.warns(webgpu.FallbackWarning, match=r"1 of 3 nodes run on the CPU \(1 Cast\)"):
        webgpu.session(path)
    with pytest.raises(webgpu.NoProviderError, match="CPU"):
        webgpu.session(path, allow_cpu_nodes=False)


def test_the_callers_mistakes_do_not_fall_back(tmp_path):
    with pytest.raises(webgpu.FuselageError, match=r'^WebGPU option enableFusion is "maybe"'):
        webgpu.session(save(tmp_path), fallback=CPU, enableFusion="maybe")
    with pytest.raises(webgpu.ModelFileError, match=r"absent\.onnx: no such file"):
        webgpu.session(tmp_path / "absent.onnx", fallback=CPU)


def test_configure_reaches_the_session_options(tmp_path):
    session = webgpu.session(save(tmp_path), configure=lambda s: setattr(s, "logid", "mine"))
    assert session.get_session_options().logid == "mine"


@pytest.mark.skipif(sys.platform != "linux", reason="only Vulkan's drivers can be hidden")
def test_a_machine_without_a_gpu_falls_back_every_time(tmp_path):
    script = (
        "import sys, onnxruntime_ep_webgpu as w\n"
        f"for _ in range(2): print(w.session(sys.argv[1], fallback='{CPU}').placement)"
    )
    result = python("-c", script, save(tmp_path), env=NO_DRIVER)
    assert result.stdout.count(f"using {CPU}; not WebGpuExecutionProvider: no GPU was found") == 2
    assert "FallbackWarning" in result.stderr


def test_the_library_path_needs_no_onnx_runtime():
    script = (
        "import sys; sys.modules['onnxruntime'] = None; import onnxruntime_ep_webgpu as w\n"
        "print(w.get_library_path(), w.get_ep_names())"
    )
    assert python("-c", script).stdout.strip() == (
        f"{webgpu.get_library_path()} ['WebGpuExecutionProvider']"
    )
