"""Small models on disk, and the command run in this process or in another."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx

from onnxruntime_ep_webgpu.cli import main

WEIGHTS = np.random.default_rng(1).standard_normal((16, 24)).astype(np.float32)
DENSE = """g (float[batch, 16] x) => (float[batch, 24] y) {
    [product] p = MatMul(x, w)
    [rectify] y = Relu(p)
}"""
# No GPU kernel takes strings.
PARTLY_ON_CPU = """g (float[batch, 16] x) => (string[batch, 24] y) {
    [product] p = MatMul(x, w)
    [cancel] s = Sub(p, p)
    [spell] y = Cast<to = 8>(s)
}"""
NO_DRIVER = {"VK_DRIVER_FILES": "no-such-driver.json"}


def save(folder, graph=DENSE, external=False):
    """The path has spaces and accents, so that every test covers those."""
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + graph)
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    path = folder / "mes modèles" / "réseau 1.onnx"
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=external, location="poids é.bin")
    return path


def text_of(capsys, *words, status=0):
    assert main([str(word) for word in words]) == status
    return capsys.readouterr().out


def json_of(capsys, *words, status=0):
    return json.loads(text_of(capsys, *words, "--json", status=status))


def error_of(capsys, *words):
    assert main([str(word) for word in words]) == 2
    captured = capsys.readouterr()
    assert captured.out == ""
    (line,) = [line for line in captured.err.splitlines() if "... " not in line]
    return line


def python(*words, env=None):
    return subprocess.run(
        [sys.executable, *map(str, words)],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
