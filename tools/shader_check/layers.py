"""`tools/dev.py validate`: runs tests under Khronos's validation layer, which must stay silent."""

import os
import re
import sys
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from workspace import BUILD, VENV, conda_prefix, prepended, run

FOLDER = BUILD / "validation"
TESTS = (
    "-n2",
    "-m",
    "slow or not slow",
    "tests/core",
    "tests/operators",
    "tests/language",
    "tests/runtime",
)
LOG = FOLDER / "log.txt"
GREETING = "Khronos Validation Layer Active"


def validate(arguments: list[str], runtime: Mapping[str, str]) -> None:
    prefix = conda_prefix("validation-layers", "vulkan-validation-layers 1.4.*")
    FOLDER.mkdir(exist_ok=True)
    # Each process opens the log afresh, which would empty a plain file.
    pipe = FOLDER / "pipe"
    pipe.unlink(missing_ok=True)
    os.mkfifo(pipe)
    os.environ.update(runtime)
    env = prepended("LD_LIBRARY_PATH", prefix / "lib") | {
        "VK_ADD_LAYER_PATH": str(prefix / "share" / "vulkan" / "explicit_layer.d"),
        "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
        "VK_KHRONOS_VALIDATION_DEBUG_ACTION": "VK_DBG_LAYER_ACTION_LOG_MSG",
        "VK_KHRONOS_VALIDATION_LOG_FILENAME": str(pipe),
        "VK_KHRONOS_VALIDATION_REPORT_FLAGS": "error,warn,info",
        "VK_KHRONOS_VALIDATION_CHECK_SHADERS_CACHING": "false",
    }
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(pipe.read_text, errors="replace")
        with pipe.open("w"):  # Keeps the pipe from ending between processes.
            run(VENV.python, "-m", "pytest", *(arguments or TESTS), env=env)
    log = reading.result()
    LOG.write_text(log)
    complaints = Counter(re.findall(r"Validation (?:Error|Warning): \[ (\S+) \]", log))
    for name, count in complaints.most_common():
        print(f"{count} of {name}")
    print(f"{complaints.total()} complaints from {log.count(GREETING)} instances; see {LOG}")
    if complaints or GREETING not in log:
        sys.exit(1)
