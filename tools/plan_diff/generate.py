"""Writes the plans of a corpus: python -m plan_diff.generate LIBRARY CORPUS OUTPUT."""

import sys
from pathlib import Path

import onnxruntime as ort

from plan_diff.corpus import CASE_FILE, Case, load_case


def generate(case: Case, folder: Path) -> None:
    settings = ort.SessionOptions()
    settings.log_severity_level = 4
    settings.intra_op_num_threads = 1
    if not case.optimize:
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    devices = [device for device in ort.get_ep_devices() if device.ep_vendor == "Fuselage"]
    settings.add_provider_for_devices(devices, case.options | {"dumpDirectory": str(folder)})
    folder.mkdir(parents=True)
    try:
        session = ort.InferenceSession(case.model, settings, enable_fallback=False)
        for inputs in case.runs:
            session.run(None, inputs)
    except Exception as error:
        (folder / "error.txt").write_text(str(error).rpartition("Status Message: ")[2])


if __name__ == "__main__":
    library, corpus, output = map(Path, sys.argv[1:])
    ort.register_execution_provider_library("dry", str(library))
    for path in sorted(corpus.glob(f"*/{CASE_FILE}")):
        generate(load_case(path.parent), output / path.parent.name)
