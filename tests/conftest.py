import json
import os
import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def twins(tmp_path_factory):
    """An environment with two identical lavapipe devices."""
    listed = map(Path, os.environ.get("VK_DRIVER_FILES", "").split(os.pathsep))
    installed = Path("/usr/share/vulkan/icd.d").glob("*.json")
    manifest = next((path for path in [*listed, *installed] if "lvp_icd" in path.name), None)
    if manifest is None:
        pytest.skip("needs lavapipe")
    folder = tmp_path_factory.mktemp("twins")
    driver = json.loads(manifest.read_text())
    library = manifest.parent / driver["ICD"]["library_path"]
    # Newer loaders skip a library that they have loaded already.
    if library.is_file():
        driver["ICD"]["library_path"] = str(shutil.copy(library, folder))
    second = folder / "second.json"
    second.write_text(json.dumps(driver))
    return {"VK_DRIVER_FILES": f"{manifest}{os.pathsep}{second}"}
