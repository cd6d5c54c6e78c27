import json
import os
from dataclasses import dataclass

import numpy as np
import pytest

from bench.artifacts import Artifact
from bench.contenders import Loaded
from bench.measure import Measurement
from bench.precompile import measure_precompiled
from bench.process import Failure
from bench.report import Row, format_footer, format_json
from bench.tensors import save_tensors
from bench.workload import EXPECTED_FILE, INPUTS_FILE, Workload
from bench.workloads import all_workloads


def workload(name):
    return Workload(name, Artifact(name, print), Artifact("case", print), tolerance=1e-4)


def took(milliseconds, error=0):
    return Measurement(milliseconds, 1, None, None, error, "", "")


def test_rows_have_names_of_their_own():
    names = [each.name for each in all_workloads()]
    assert len(set(names)) == len(names)


def test_the_ratio_is_to_the_better_of_pytorchs_columns():
    rows = [
        Row(workload("a"), {"ours": took(2), "torch": took(4), "torch-compile": took(1)}),
        Row(workload("b"), {"ours": took(1), "torch": took(8), "torch-compile": Failure("no")}),
        Row(workload("wrong"), {"ours": took(9, error=1), "torch": took(1)}),
    ]
    results = json.loads(format_json(rows, ""))
    assert [row["torch_speedup"] for row in results["rows"]] == [0.5, 8, None]
    summary = {"rows": 2, "geometric_mean": pytest.approx(2), "minimum": 0.5, "slowest": "a"}
    assert results["torch_summary"] == summary
    assert "2.00x PyTorch's best; the minimum is 0.50x, on a" in format_footer(rows, "")


@dataclass(frozen=True)
class Echo:
    keeps_process = True

    def open(self):
        return ""

    def load(self, model_folder, inputs):
        if model_folder.name == "crash":
            os._exit(3)
        return Loaded(inputs.copy)


def test_a_crash_while_compiling_costs_one_row(tmp_path):
    (tmp_path / "case").mkdir()
    for name in INPUTS_FILE, EXPECTED_FILE:
        save_tensors(tmp_path / "case" / name, {"x": np.ones(3)})
    workloads = [workload(name) for name in ("a", "b", "crash", "c")]
    outcomes = measure_precompiled(Echo(), os.getpid, workloads, tmp_path, 2, 0, 60)
    assert isinstance(outcomes.pop("crash"), Failure)
    assert {name: outcome.error for name, outcome in outcomes.items()} == dict.fromkeys("abc", 0)
