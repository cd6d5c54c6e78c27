"""Runs a scenario in a process of its own, so that a crash or a hang fails one test only."""

import importlib
import json
import os
import subprocess
import sys


def in_child(scenario, *arguments, env=None, seconds=60):
    """Call a module-level function in a new process, and return what it logged."""
    command = [sys.executable, __file__, scenario.__module__, scenario.__name__]
    merged = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | (env or {})
    result = subprocess.run(
        [*command, json.dumps(arguments)],
        env={name: value for name, value in merged.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=seconds,
        check=False,
    )
    assert result.returncode == 0, f"exit code {result.returncode}\n{result.stderr}"
    return result.stderr


if __name__ == "__main__":
    getattr(importlib.import_module(sys.argv[1]), sys.argv[2])(*json.loads(sys.argv[3]))
