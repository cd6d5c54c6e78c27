import json
import math
import os
import time
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from bench.lineup import find_contender
from bench.operators import ours, report, sweep
from bench.operators.row import Operator
from bench.operators.rows import OPERATORS
from bench.operators.series import SERIES
from bench.operators.suite import Suite
from bench.operators.timing import Dispatch, Timing, sample_error, sample_key, sample_stride
from bench.operators.values import Distinct, Normal
from bench.process import Failure
from bench.station import Station
from bench.tensors import save_tensors
from bench.workload import MODEL_FILE

NEGATE = Operator("negate", "f32", "", (), (Normal((3, 5)),), target=0.5)
ONES = {sample_key(0, (4,)): np.ones(4)}


def test_rows_have_names_of_their_own():
    assert len({operator.name for operator in OPERATORS}) == len(OPERATORS)


def test_rows_to_be_ordered_have_no_ties():
    for row in Distinct((4, 100_000)).draw(0, np.float32):
        assert np.unique(row).size == row.size


def test_a_sample_visits_every_column():
    count = 8192 * 4096
    assert np.unique(np.arange(0, count, sample_stride(count)) % 4096).size == 4096


def test_another_shape_is_wrong():
    assert sample_error(ONES, ONES) == 0
    assert sample_error({sample_key(0, (2, 2)): np.ones(4)}, ONES) == math.inf


def test_only_a_right_result_earns_a_verdict():
    right = report.Result(NEGATE, "", Timing(10, ONES, 12), Timing(4, ONES), ONES)
    assert (right.ratio, right.met) == (0.4, False)
    assert replace(right, operator=replace(NEGATE, flop=2e7, target_tflops=2)).met
    wrong = replace(right, ours=Timing(1, {key: 2 * x for key, x in ONES.items()}, 1))
    assert (wrong.ratio, wrong.met) == (None, None)
    assert "1e+00!" in report.format_result(wrong, kernels=False)


def test_many_dispatches_are_summed_by_name():
    lines = report.format_dispatches((Dispatch("step", 2),) * 500 + (Dispatch("map", 1),))
    assert [line.split() for line in lines] == [
        ["1000.0", "step", "(x500)"],
        ["1.0", "map", "(x1)"],
    ]


def test_a_cliff_is_measured_against_the_quickest_larger_size():
    cliffs = sweep.find_cliffs({1: 10, 2: 40, 3: 42, 4: 20, 5: 26, 6: 21})
    assert cliffs == [sweep.Cliff(2, 4, 2), sweep.Cliff(3, 4, 2.1)]


@pytest.mark.parametrize("series", SERIES, ids=lambda series: series.name)
def test_a_series_makes_models_that_take_its_inputs(series):
    size = series.sizes[0]
    session = ort.InferenceSession(series.model(size), providers=["CPUExecutionProvider"])
    declared = {each.name: tuple(each.shape) for each in session.get_inputs()}
    assert declared == {name: x.shape for name, x in series.make_inputs(size).items()}


def test_a_station_outlives_an_error_a_crash_and_a_hang():
    station = Station(str, os.getpid, timeout=1)
    first = station.call(os.getpid)
    assert "ValueError" in station.call(partial(int, "x")).failure
    assert station.call(os.getpid) == first
    assert "exit code 3" in station.call(partial(os._exit, 3)).failure
    station.ahead(os.getpid)
    assert "timed out" in station.call(partial(time.sleep, 60)).failure
    assert station.call(partial(int, "7")) == 7
    station.close()


def test_a_cached_suite_is_timed_and_checked_without_pytorch(tmp_path):
    operators = [replace(NEGATE, name="broken"), NEGATE]
    for operator in operators:
        (tmp_path / operator.model.name).mkdir()
        expected = {sample_key(0, (3, 5)): -operator.make_inputs()["x0"].ravel()}
        save_tensors(operator.expected_file(tmp_path), expected)
    text = '<ir_version: 8, opset_import: ["": 18]> g (float[3,5] x0) => (float[3,5] y) {y=Neg(x0)}'
    onnx.save(onnx.parser.parse_model(text), tmp_path / NEGATE.model.name / MODEL_FILE)
    station = Station(find_contender("ours", None, {}, None).open, ours.probe, timeout=60)
    variants = {"": {}, "bad": {"enableFusion": "7"}}
    suite = Suite(operators, variants, tmp_path, 0, station, torch=None, times_torch=False)

    assert suite.prepare(jobs=1)
    results = list(suite.results())
    station.close()

    assert [result.is_correct for result in results] == [False, False, True, False]
    assert isinstance(results[3].ours, Failure)
    timing = json.loads(report.format_json(results, ""))["rows"][2]["ours"]
    assert len(timing["dispatches"]) == 1
    assert 0 < timing["microseconds"] <= timing["wall_microseconds"]
