"""Every node case that the CPU provider passes must pass here, or be listed as declined."""

from pathlib import Path

import pytest
from node_suite import cases

from harness import Session


def read_known_failures():
    lines = (Path(__file__).parent / "known_failures.txt").read_text().splitlines()
    return dict(line.split(maxsplit=1) for line in lines if line and not line.startswith("#"))


KNOWN_FAILURES = read_known_failures()


@pytest.mark.parametrize("case", cases(), ids=lambda case: case.name)
def test_node(case):
    if not case.passes_on_cpu():
        pytest.skip("the CPU provider does not pass it")
    if case.name in KNOWN_FAILURES:
        # A case may be declined, but never give a wrong answer or fail in Run.
        with pytest.raises(Exception, match="fallback to CPU EP has been explicitly disabled"):
            Session(case.model)
        pytest.xfail(KNOWN_FAILURES[case.name])
    session = Session(case.model)
    case.check(session.ort)
