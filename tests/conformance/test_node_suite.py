"""Every node case that the CPU provider passes must pass here, or be listed as declined.

So must those for which it has no kernel, if they are not declined.
"""

from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pytest
from node_suite import Outcome, cases

from harness import Session

DECLINED = "fallback to CPU EP has been explicitly disabled"

# Their expected values come from rounding every step to f16, and their tolerance is about one place
# of f16. Fused steps are not rounded here, so they are held to float64, within this many places.
ROUNDED_STEP_BY_STEP = {
    "test_attention_4d_fp16": 1,
    "test_attention_4d_causal_fp16_expanded": 1,
}


def read_known_failures():
    lines = (Path(__file__).parent / "known_failures.txt").read_text().splitlines()
    return dict(line.split(maxsplit=1) for line in lines if line and not line.startswith("#"))


KNOWN_FAILURES = read_known_failures()


def check_attention_in_float64(case, session):
    ((inputs, _),) = case.data_sets()
    q, k, v = (array.astype(np.float64) for array in inputs)
    weights = np.exp(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]))
    weights = np.tril(weights) if "causal" in case.name else weights
    exact = weights / weights.sum(-1, keepdims=True) @ v
    (y,) = session.run(dict(zip("QKV", inputs, strict=True)))
    assert (y.dtype, y.shape) == (np.float16, exact.shape)
    places = np.abs(y - exact) / np.spacing(exact.astype(np.float16))
    assert places.max() <= ROUNDED_STEP_BY_STEP[case.name]


def check_without_cpu_kernel(case):
    if "bernoulli" in case.name:
        pytest.skip("its expected values are random")
    try:
        session = Session(case.model)
    except Exception as error:
        if not any(text in str(error) for text in (DECLINED, "is not set", "NOT_IMPLEMENTED")):
            raise
        pytest.skip("no provider has a kernel for it")
    case.check(session.ort)


@pytest.mark.parametrize("case", cases(), ids=lambda case: case.name)
def test_node(case, record_property):
    outcome = case.outcome_on_cpu()
    record_property("cpu", outcome.name)
    if outcome is Outcome.FAILS:
        pytest.skip("the CPU provider does not pass it")
    if outcome is Outcome.NO_KERNEL:
        check_without_cpu_kernel(case)
        return
    for pattern, reason in KNOWN_FAILURES.items():
        if fnmatchcase(case.name, pattern):
            # A case may be declined, but never give a wrong answer or fail in Run.
            with pytest.raises(Exception, match=DECLINED):
                Session(case.model)
            pytest.xfail(reason)
    session = Session(case.model)
    if case.name in ROUNDED_STEP_BY_STEP:
        check_attention_in_float64(case, session)
    else:
        case.check(session.ort)
