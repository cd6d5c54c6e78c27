"""A kernel family that fails its check is not used, and one that passes is checked once."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

from child_process import in_child
from choices import tile_choices
from harness import Session, assert_close, cpu_session, make_model, node, random


def graph_for(family, dtype):
    x = (random(20, 64) * 4).round() / 4
    if family == "thirds":
        x, nodes, weights = random(20, 128), [node("MatMul", "x,w")], {"w": random(128, 40)}
        return make_model(nodes, {"x": x}, weights), {"x": x}
    if family == "fragments":
        x = x[None, None, :, :16] / 2
        nodes = [node("Transpose", "x", "t", perm=[0, 1, 3, 2]), node("MatMul", "x,t", "s")]
        nodes, weights = [*nodes, node("Softmax", "s", "p"), node("MatMul", "p,x")], {}
    elif family == "matrices":
        nodes, weights = [node("Transpose", "x", "t"), node("MatMul", "x,t")], {}
    elif family == "byte_dots":
        sizes = {"K": 64, "N": 8, "block_size": 32, "accuracy_level": 4 * (dtype == np.float16)}
        nodes = [node("MatMulNBits", "x,codes,scales", domain="com.microsoft", **sizes)]
        codes = np.arange(256, dtype=np.uint8).reshape(8, 2, 16)
        x, weights = x[:1], {"codes": codes, "scales": np.ones((8, 2), dtype)}
    else:
        x, nodes, weights = x[:, :63], [node("Softmax", "x")], {}
    inputs = {"x": np.ascontiguousarray(x, dtype)}
    return make_model(nodes, inputs, weights), inputs


def run_family(family, mark, present, **options):
    """`mark` must be in the shaders that finally run only if `present`."""
    model, inputs = graph_for(family, np.float16)
    reference, exact = graph_for(family, np.float32)
    if family in ("fragments", "thirds"):
        options["imitateBackend"] = "NVIDIA"
    if family == "thirds":
        options["forceChoices"] = tile_choices("thirds", model, imitateBackend="NVIDIA")[0]
    with tempfile.TemporaryDirectory() as folder:
        session = Session(model, dumpDirectory=folder, **options)
        assert_close(session.run(inputs)[0], cpu_session(reference).run(None, exact)[0])
        last = max(Path(folder).iterdir())
        assert any(mark in path.read_text() for path in last.glob("*.wgsl")) == present
    return session


def distrust(family, mark, present):
    assert run_family(family, mark, present, log_level=2).report()["distrusted"] == [family]


FAMILIES = [
    ("matrices", "coop", False),
    ("fragments", "left_of", False),
    ("thirds", "thirds_of", False),
    ("subgroups", "subgroup", False),
    ("byte_dots", "dot4I8Packed", False),
    ("f16", "f16", False),
    ("infinities", "bits ^", True),
]


@pytest.mark.parametrize(("family", "mark", "present"), FAMILIES)
def test_a_sound_driver_passes(family, mark, present):
    assert run_family(family, mark, not present).report()["distrusted"] == []


@pytest.mark.parametrize(("family", "mark", "present"), FAMILIES)
def test_a_family_that_fails_is_done_without(family, mark, present):
    fault = {"FUSELAGE_INJECT_FAULT": f"wrong_{family}"}
    log = in_child(distrust, family, mark, present, env=fault, seconds=120)
    assert log.count(f'failed the check of the kernel family "{family}"') == 1


def count_pipelines(expected):
    session = Session(make_model(node("Softmax", "x"), {"x": random(4, 64)}))
    session.run({"x": random(4, 64)})
    assert session.counters()["pipelines_created"] == expected


def test_a_verdict_is_kept_for_the_next_process(tmp_path):
    for pipelines in (3, 1):  # The model's own, and those that check subgroups and infinities.
        in_child(count_pipelines, pipelines, env={"FUSELAGE_CACHE_DIR": str(tmp_path)})
