"""Full-size networks from PyTorch's default exporter, wholly on the GPU, against the CPU."""

import pytest

from bench.artifacts import build_artifacts, usable_cores
from bench.exported import BERT, BERT_SDPA, MOBILENET_V3, RESNET50, VIT
from bench.lineup import find_contender
from bench.measure import Measurement
from bench.worker import Worker

pytestmark = pytest.mark.slow

NETWORKS = [RESNET50, MOBILENET_V3, VIT, BERT, BERT_SDPA]


@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-4), ("f16", 1e-2)])
@pytest.mark.parametrize("network", NETWORKS, ids=lambda network: network.name)
def test_matches_the_f32_model_on_the_cpu(network, precision, tolerance, pytestconfig):
    cache = pytestconfig.rootpath / "build" / "bench"
    workload = network.workload(1, precision)
    assert not build_artifacts([workload.model, workload.case], cache, usable_cores())

    worker = Worker(find_contender("ours", None, {}, None), seconds=0, timeout=900)
    outcome = worker.measure(cache / workload.model.name, cache / workload.case.name)

    assert isinstance(outcome, Measurement), outcome
    assert outcome.error < tolerance
