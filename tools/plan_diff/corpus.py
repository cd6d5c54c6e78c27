"""The corpus: a folder for each case, with a model, its options and the inputs of its runs."""

import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

CASE_FILE = "case.pickle"


@dataclass
class Case:
    model: bytes | str  # the model itself, or its path
    options: dict[str, str] = field(default_factory=dict)
    optimize: bool = True
    runs: list[dict[str, Any]] = field(default_factory=list)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / CASE_FILE).write_bytes(pickle.dumps(self))


def load_case(folder: Path) -> Case:
    case: Case = pickle.loads((folder / CASE_FILE).read_bytes())
    return case
