"""A pytest plugin that keeps the tests' sessions as cases, in the folder FUSELAGE_CORPUS."""

import importlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest

from plan_diff.corpus import Case

MAX_RUNS = 6


@pytest.fixture(autouse=True)
def record_sessions(
    request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch
) -> Iterator[None]:
    session_type = importlib.import_module("harness").Session
    create, run = session_type.__init__, session_type.run
    cases: list[Case] = []

    def recording_create(self: Any, model: Any, **options: Any) -> None:  # noqa: ANN401
        options.pop("profile", None)
        self.case = Case(b"")
        create(self, model, **options)
        if isinstance(model, onnx.ModelProto):
            optimize = options.pop("optimize", True)
            options.pop("fallback", None)
            self.case = Case(model.SerializeToString(), options, optimize)
            cases.append(self.case)

    def recording_run(self: Any, inputs: dict[str, Any]) -> Any:  # noqa: ANN401
        if len(self.case.runs) < MAX_RUNS:
            self.case.runs.append(inputs)
        return run(self, inputs)

    monkeypatch.setattr(session_type, "__init__", recording_create)
    monkeypatch.setattr(session_type, "run", recording_run)
    # Nothing is computed, and a test should still reach its later sessions.
    for comparison in ("assert_allclose", "assert_array_equal"):
        monkeypatch.setattr(np.testing, comparison, lambda *_, **__: None)
    yield
    name = re.sub(r"\W+", "-", f"{request.path.stem}-{request.node.name}")[:150]
    for number, case in enumerate(cases):
        case.save(Path(os.environ["FUSELAGE_CORPUS"]) / f"{name}-{number}")
