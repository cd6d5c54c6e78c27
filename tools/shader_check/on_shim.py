"""Compiles corpora on the first device: python -m shader_check.on_shim LIBRARY OUTPUT CORPUS...

It names the device's features and then each case, on the stream that the driver reports on.
"""

import sys
from pathlib import Path

import onnxruntime as ort

from plan_diff.corpus import CASE_FILE, load_case
from plan_diff.generate import generate

if __name__ == "__main__":
    library, output, *corpora = map(Path, sys.argv[1:])
    ort.register_execution_provider_library("webgpu", str(library))
    device = next(device for device in ort.get_ep_devices() if device.ep_vendor == "Fuselage")
    print(f"\nfeatures: {device.ep_metadata['features']}", file=sys.stderr, flush=True)
    for path in (path for corpus in corpora for path in sorted(corpus.glob(f"*/{CASE_FILE}"))):
        if not path.parent.name.startswith("test_"):
            print(f"\ncase: {path.parent.name}", file=sys.stderr, flush=True)
            generate(load_case(path.parent), output / path.parent.name)
