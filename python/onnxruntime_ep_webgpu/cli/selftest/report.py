"""The report, which names no user and no path."""

import os
import platform
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from ..._library import get_library_path
from ..devices import describe
from ..output import Result, table

_DEVICE_FACTS = ("name", "kind", "vendor_id", "device_id", "driver", "backend", "features")
_LONGEST_ERROR = 600  # A compiler's message can quote a whole shader.
_REST_OF_PATH = r"""[^\s"'(),;:]"""


def environment(gpu: "ort.OrtEpDevice") -> Result:
    facts = describe(gpu)
    return {
        "versions": {
            "Fuselage": facts["version"],
            "ONNX Runtime": ort.__version__,
            "ONNX": onnx.__version__,
            "NumPy": np.__version__,
            "Python": platform.python_version(),
        },
        "system": platform.platform(),
        "device": {key: facts.get(key, "") for key in _DEVICE_FACTS},
    }


def fit_to_publish(text: str) -> str:
    """Take the paths out of a message, and cut it short."""
    # These are matched whole, as a user's name may have spaces.
    known = [get_library_path(), tempfile.gettempdir(), sys.prefix, os.environ.get("HOME", "")]
    with suppress(RuntimeError):
        known.append(str(Path.home()))
    starts = [re.escape(path) for path in sorted(known, key=len, reverse=True) if len(path) > 1]
    starts.append(rf"(?<![\w)\]/])(?:[A-Za-z]:[\\/]|\\\\|/(?={_REST_OF_PATH}+/))")
    text = re.sub(f"(?:{'|'.join(starts)}){_REST_OF_PATH}*", "<path>", text)
    return text if len(text) <= _LONGEST_ERROR else f"{text[:_LONGEST_ERROR]}..."


def _heading(result: Result) -> str:
    gpu = result["device"]
    lines = {
        "Versions": ", ".join(f"{name} {version}" for name, version in result["versions"].items()),
        "System": result["system"],
        "Device": f"{gpu['name']} ({gpu['kind']}, {gpu['vendor_id']}:{gpu['device_id']})",
        "Driver": gpu["driver"],
        "Back end": gpu["backend"],
        "Features": " ".join(gpu["features"]) or "none",
        "Distrusted": " ".join(result["distrusted"]),
        "Options": " ".join(result["options"]),
    }
    return "\n".join(f"{label + ':':<12}{text}" for label, text in lines.items() if text)


def _failure(case: Result) -> str:
    forced = f" with forceChoices={','.join(case['forced'])}" if case["forced"] else ""
    if case["cure"]:
        cure = f"It passes with the option {case['cure']}."
    else:
        cure = "No option cures it." if case["repeats"] else "It passed when tried again."
    return f"FAILED {case['name']}{forced}\n  {case['error']}\n  {cure}"


def render(result: Result) -> str:
    if "models" in result:
        return "\n".join(result["models"])
    cases = result["cases"]
    failures = [_failure(case) for case in cases if not case["ok"]]
    rows = [(name, n["passed"], n["failed"]) for name, n in result["families"].items()]
    verdict = (
        f"{len(cases) - len(failures)} of {len(cases)} cases passed in {result['seconds']:.0f} s; "
        f"{sum(case['used_matrices'] for case in cases)} ran on matrix units."
    )
    counts = table(("Family", "Passed", "Failed"), rows, right=2)
    return "\n\n".join([_heading(result), counts, *failures, verdict])
