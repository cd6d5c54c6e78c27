"""Random graphs against the CPU provider. FUSELAGE_GRAPHS=N runs N of them, from a new seed."""

import os

import numpy as np
import onnx
from hypothesis import HealthCheck, Phase, assume, given, note, settings
from hypothesis import strategies as st
from random_graphs import graphs

from harness import SMALL_DEVICES, Session, cpu_session

LONG_RUN = int(os.environ.get("FUSELAGE_GRAPHS", "0"))
VARIANTS = [{}, {"checkShaders": "1"}, SMALL_DEVICES["minimal"]]


def cpu_results(model, feeds):
    """Leaves out the inputs that the CPU provider rejects, such as some empty ones."""
    session = cpu_session(model)
    for feed in feeds:
        try:
            yield feed, session.run(None, feed)
        except Exception as error:
            note(f"the CPU provider failed: {error}")


@settings(
    max_examples=LONG_RUN or 60,
    derandomize=not LONG_RUN,
    database=None,
    deadline=None,
    phases=[Phase.generate] if LONG_RUN else [Phase.generate, Phase.shrink],
    suppress_health_check=list(HealthCheck),
)
@given(graphs(), st.sampled_from(VARIANTS))
def test_random_graphs_match_the_cpu_provider(graph, options):
    model, feeds = graph
    note(onnx.printer.to_text(model)[:3000])
    cases = list(cpu_results(model, feeds))
    assume(cases)
    for fusion in ("1", "0"):
        session = Session(model, enableFusion=fusion, **options)
        for feed, expected in cases:
            note(f"fusion {fusion}, {[array.shape for array in feed.values()]}")
            for actual, wanted in zip(session.run(feed), expected, strict=True):
                assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
                if actual.dtype != np.float32:
                    np.testing.assert_array_equal(actual, wanted)
                    continue
                # Sums of rounded terms can cancel, so the error is relative to at least 1.
                scale = np.abs(wanted).max(initial=1)
                np.testing.assert_allclose(actual, wanted, rtol=0, atol=1e-4 * scale)
