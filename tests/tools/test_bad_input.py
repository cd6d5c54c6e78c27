"""Each mistake gets one line that names the file and the cause."""

import numpy as np
import pytest
from tools_support import error_of, json_of, python, save

from onnxruntime_ep_webgpu import ModelFileError
from onnxruntime_ep_webgpu._model_file import check_model_file
from onnxruntime_ep_webgpu.cli import main

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1536\n"
DAMAGE = {
    "no such file": lambda path: path.unlink(),
    "a folder": lambda path: (path.unlink(), path.mkdir()),
    "Git LFS pointer": lambda path: path.write_bytes(POINTER),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:100]),
}
MODEL_DAMAGE = DAMAGE | {
    "empty": lambda path: path.write_bytes(b""),
    "web page": lambda path: path.write_bytes(b"\n<!DOCTYPE html><html>"),
    "not an ONNX model": lambda path: path.write_bytes(b"PK\x03\x04 a PyTorch checkpoint"),
}


@pytest.mark.parametrize("command", ["check", "bench", "profile"])
@pytest.mark.parametrize("cause", MODEL_DAMAGE)
def test_bad_model(tmp_path, capsys, command, cause):
    path = save(tmp_path)
    MODEL_DAMAGE[cause](path)
    assert cause in error_of(capsys, command, path).split(f"fuselage: {path}: ")[1]


def test_a_cut_at_any_byte_is_called_truncation(tmp_path):
    path = save(tmp_path, external=True)
    whole = path.read_bytes()
    for size in range(1, len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(ModelFileError, match="truncated"):
            check_model_file(path)


@pytest.mark.parametrize("cause", DAMAGE)
def test_bad_external_data(tmp_path, capsys, cause):
    path = save(tmp_path, external=True)
    data = path.with_name("poids é.bin")
    DAMAGE[cause](data)
    assert cause in error_of(capsys, "check", path).split(f"{data} (external data of ")[1]


@pytest.mark.parametrize("cause", DAMAGE)
def test_bad_inputs_file(tmp_path, capsys, cause):
    inputs = tmp_path / "entrées 1.npz"
    np.savez(inputs, x=np.ones((2, 16)))
    DAMAGE[cause](inputs)
    line = error_of(capsys, "check", save(tmp_path), "--inputs", inputs)
    assert cause in line.split(f"{inputs}: ")[1]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"z": np.ones((2, 16))}, 'no input "z"; it has x'),
        ({"x": np.ones((2, 15))}, "has shape [2, 15], but the model takes ['batch', 16]"),
        ({"x": np.ones(16)}, "has shape [16]"),
        ({"x": np.full((2, 16), 1e300)}, "does not fit float32"),
        ({"x": np.full((2, 16), None)}, "Object arrays"),
    ],
)
def test_unsuitable_arrays(tmp_path, capsys, arrays, cause):
    np.savez(tmp_path / "in.npz", **arrays)
    assert cause in error_of(capsys, "bench", save(tmp_path), "--inputs", tmp_path / "in.npz")


def test_given_arrays_are_converted_and_size_the_rest(tmp_path, capsys):
    path = save(tmp_path, "g (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")
    np.savez_compressed(tmp_path / "in.npz", a=np.arange(5.0))
    result = json_of(capsys, "check", path, "--inputs", tmp_path / "in.npz")
    assert [entry["shape"] for entry in result["inputs"]] == [[5], [5]]
    assert result["notes"] == ["a was converted from float64 to float32"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--dim", "bach=2"], 'no dimension "bach"; it has batch'),
        (["--dim", "batch=2", "--shape", "x=3x16"], "with batch=2"),
        (["--dim", f"batch={2**62}"], "too large"),
        (["--device", "Voodoo"], "no GPU 'Voodoo'"),
        (["--option", "enableFusion=yes"], "allowed values are 0, 1"),
        (["--option", "device=0"], "not a provider option"),
        (["--trace", "no/such/folder/trace.json"], "cannot write the trace"),
    ],
)
def test_bad_arguments(tmp_path, capsys, words, cause):
    assert cause in error_of(capsys, "profile", save(tmp_path), *words)


@pytest.mark.parametrize("words", ["--dim 4", "--shape x=big", "--runs 0", "--seconds nan"])
def test_malformed_arguments(capsys, words):
    with pytest.raises(SystemExit, match="2"):
        main(["bench", "model.onnx", *words.split()])
    assert f'"{words.split()[1]}" is not' in capsys.readouterr().err


def test_an_invalid_graph_is_one_line_too(tmp_path, capsys):
    path = save(tmp_path, "g (float[1] x) => (float[1] y) { y = Unheard(x) }")
    line = error_of(capsys, "check", path)
    assert str(path) in line
    assert "Unheard" in line


def test_errors_are_json_on_request(capsys):
    result = json_of(capsys, "check", "absent.onnx", status=2)
    assert result == {"ok": False, "error": "absent.onnx: no such file"}


@pytest.mark.parametrize("package", ["onnxruntime", "onnx"])
def test_a_missing_package_is_named(package):
    script = (
        f"import sys; sys.modules['{package}'] = None\n"
        "from onnxruntime_ep_webgpu.cli import main; sys.exit(main(['check', 'm.onnx']))"
    )
    result = python("-c", script)
    assert result.returncode == 2
    assert result.stderr.endswith(f"`pip install {package}`\n")
