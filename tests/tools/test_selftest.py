"""`fuselage selftest` passes what is right, and reports what is wrong."""

import json
import multiprocessing
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from tools_support import error_of, json_of, python, text_of

from harness import ORT_VERSION, cpu_session, random
from onnxruntime_ep_webgpu import get_library_path
from onnxruntime_ep_webgpu.cli.selftest import render, worker
from onnxruntime_ep_webgpu.cli.selftest.case import Case
from onnxruntime_ep_webgpu.cli.selftest.families import FAMILIES
from onnxruntime_ep_webgpu.cli.selftest.report import fit_to_publish
from onnxruntime_ep_webgpu.cli.selftest.verdict import EXACT, judge

NEGATE = Case("right", "y = Neg(x)", {"x": random(37)}, np.negative)
# The CPU provider rounds these inputs to 8 bits, skips these NaNs, and lacks this sum.
UNLIKE_THE_CPU = ("dots/", "sizes/quantized", "infinities/reduce-max", "scatter/add-float16")


def test_a_subset_passes_with_each_candidate(capsys):
    only = ("matrices/conv-1x1", "dots/4bit-1-block128", "infinities/softmax-f16", "scan/long")
    result = json_of(capsys, "selftest", *(f"--only={name}" for name in only))
    passed = {family: counts["passed"] for family, counts in result["families"].items()}
    assert passed == {"matrices": 1, "dots": 1, "infinities": 1, "scan": 2}
    assert [case["forced"] for case in result["cases"][-2:]] == [[], ["scan.pieces=0"]]
    assert result["cases"][0]["used_matrices"] == ("matrices" in result["device"]["features"])

    text = render(result)
    assert "5 of 5 cases passed" in text
    assert all(result["device"][fact] in text for fact in ("name", "driver", "backend"))
    assert get_library_path() not in json.dumps(result)
    assert "Distrusted" not in text
    assert "Distrusted: matrices" in render(result | {"distrusted": ["matrices"]})


def test_failures_are_reported_with_their_cure_and_the_rest_go_on(capsys, monkeypatch):
    # Matrix units round these operands to f16, which the tolerance of f32 must notice.
    operands = {"a": random(16, 32), "b": random(32, 16)}
    rounding = {"enableF16Products": "1"}
    cases = [
        replace(NEGATE, name="wrong", answer=lambda x: np.where(x == x.max(), x, -x)),
        Case("rounded", "y = MatMul(a, b)", operands, np.matmul, options=rounding),
        replace(NEGATE, name="declined", nodes="y = Cast<to=8>(x)"),
        NEGATE,
    ]
    monkeypatch.setitem(FAMILIES, "trial", lambda: iter(cases))
    result = json_of(capsys, "selftest", "--only", "trial", status=1)
    assert result["families"] == {"trial": {"passed": 1, "failed": 3}}
    wrong, rounded, declined, _ = result["cases"]
    assert f"1 of 37 values are wrong; [{NEGATE.inputs['x'].argmax()}] is -" in wrong["error"]
    assert (wrong["cure"], rounded["cure"]) == (None, "disableFeatures=matrices")
    assert "fallback to CPU EP has been explicitly disabled" in declined["error"]
    text = render(result)
    assert f"FAILED trial/wrong\n  {wrong['error']}\n  No option cures it." in text
    assert "It passes with the option disableFeatures=matrices." in text


def test_a_failure_that_does_not_come_again_gets_no_cure(capsys, monkeypatch):
    monkeypatch.setenv("FUSELAGE_INJECT_FAULT", "loss_on_wait")
    text = text_of(capsys, "selftest", "--only", "rounding/whole-root", status=1)
    assert "It passed when tried again." in text


def test_a_worker_that_hangs_or_dies_is_replaced(monkeypatch):
    job = worker.Job(NEGATE.model(), NEGATE.feeds(), {})
    before = set(multiprocessing.active_children())
    with closing(worker.Worker(0)) as runner:
        with monkeypatch.context() as patch:
            patch.setattr(worker, "PATIENCE_SECONDS", 0)
            assert "did not finish" in runner.perform(job).error
        np.testing.assert_array_equal(runner.perform(job).outputs[0][0], -NEGATE.inputs["x"])
        (process,) = set(multiprocessing.active_children()) - before
        process.kill()
        assert "crashed" in runner.perform(job).error
    assert set(multiprocessing.active_children()) == before


@pytest.mark.skipif(ORT_VERSION < (1, 30), reason="older CPU providers lack a form of MatMulNBits")
def test_the_cpu_provider_agrees_with_the_answers(capsys):
    cases = {f"{family}/{case.name}": case for family in FAMILIES for case in FAMILIES[family]()}
    assert text_of(capsys, "selftest", "--list").split() == list(cases)
    for name, case in cases.items():
        if name.startswith(UNLIKE_THE_CPU):
            continue
        reference = cpu_session(onnx.load_from_string(case.model()))
        for feed in case.feeds():
            for pair in zip(reference.run(None, feed), case.expected(feed), strict=True):
                assert judge(*pair, case.tolerance)[1] is None, name


@pytest.mark.parametrize(
    ("actual", "expected", "tolerance", "right"),
    [
        (np.float16([1 + 2**-10]), [1.0], None, True),
        (np.float16([1 + 2**-9]), [1.0], None, False),
        (np.float32([1 + 2**-14]), [1.0], None, False),
        (np.float32([1 + 2**-23]), [1.0], EXACT, False),
        (np.float32([np.nan, np.inf]), [np.nan, np.inf], None, True),
        (np.float32([np.nan, 1]), [1.0, 1.0], None, False),
        (np.float32([1, 1]), [np.nan, 1.0], None, False),
        (np.float32([3e38, 1]), [np.inf, 1.0], None, False),
        (np.int64([2**60 + 1]), [2**60], None, False),
        (np.float32([1]), [1.0, 1.0], None, False),
    ],
)
def test_what_counts_as_right(actual, expected, tolerance, right):
    assert (judge(actual, np.array(expected), tolerance)[1] is None) == right


def test_errors_lose_their_paths(monkeypatch):
    monkeypatch.setenv("HOME", str(Path("/people/Ada King")))
    paths = [Path("/people/Ada King/.cache"), "/home/ada/src/a.cc", r"C:\Users\ada\dxil.dll"]
    for path in paths:
        assert fit_to_publish(f"{path}:7 has a/b / 2") == "<path>:7 has a/b / 2"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--only nothing", "the families are matrices, tiles"),
        ("--device 99", "there is no GPU"),
        ("--option reportFile=r.json", "reportFile cannot be set"),
        ("--option disableFeatures=wings", "WebGPU option"),
    ],
)
def test_bad_arguments_are_errors(capsys, words, message):
    assert message in error_of(capsys, "selftest", *words.split())


def test_it_asks_for_the_onnx_package():
    result = python(
        "-c",
        "import sys; sys.modules['onnx'] = None; "
        "from onnxruntime_ep_webgpu.cli import main; sys.exit(main(['selftest']))",
    )
    assert result.returncode == 2
    assert "pip install onnx`" in result.stderr
