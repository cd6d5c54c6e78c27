"""Random models agree with the CPU provider. FUSELAGE_BOUNDARY_GRAPHS sets how many are tried."""

import json
import os
import sys
import tempfile
from collections import Counter

import onnxruntime as ort
import pytest
from boundary_graphs import RandomModel
from boundary_support import ALL_LEVELS, FORMS, OnGpu, assert_same, on_cpu, stored

from child_process import in_child

COUNT = int(os.environ.get("FUSELAGE_BOUNDARY_GRAPHS", "200"))
BATCH = max(100, COUNT // 5)  # Each process compiles its shaders anew.


def compare(seed, folder):
    """Gives our session, or None where the CPU provider cannot run the model either."""
    form = FORMS[seed % len(FORMS)]
    model = RandomModel(seed, optionals=form.startswith("onnx"))  # .ort cannot hold them
    level = model.random.choice(ALL_LEVELS)

    def configure(settings):
        settings.graph_optimization_level = level

    try:
        source = stored(model.proto, form, folder, level)
        reference = on_cpu(source, configure)
        expected = [reference.run(None, feed) for feed in model.feeds]
    except Exception:  # ONNX Runtime's errors share no narrower base.
        return None
    ours = OnGpu(source, configure, forceCpuNodeNames="\n".join(model.cpu_nodes))
    assert_same([ours.ort.run(None, feed) for feed in model.feeds], expected)
    return ours


def _compare_batch(first):
    ort.set_default_logger_severity(4)
    totals = Counter()
    seed = first * 2
    with tempfile.TemporaryDirectory() as folder:
        while totals["agreed"] < BATCH:
            assert seed < (first + BATCH) * 2, "the CPU provider refuses most of the models"
            print("seed", seed, file=sys.stderr, flush=True)  # The last one names a crash.
            if ours := compare(seed, folder):
                totals.update(agreed=1, ours=ours.nodes(), declined=len(ours.declined()))
                totals.update(used_the_gpu=ours.dispatches() > 0)
            else:
                totals.update(refused_by_the_cpu=1)
            seed += 1
    print(json.dumps(totals), file=sys.stderr)


@pytest.mark.parametrize("first", range(0, COUNT, BATCH))
def test_random_graphs(first):
    totals = json.loads(in_child(_compare_batch, first, seconds=6 * BATCH).splitlines()[-1])
    print(totals)
    assert totals["ours"] > 0.4 * (totals["ours"] + totals["declined"])
    assert totals["used_the_gpu"] > 0.7 * BATCH
