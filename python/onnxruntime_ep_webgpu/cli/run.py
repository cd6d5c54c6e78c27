"""`fuselage run`."""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from .._devices import pick_device
from .._enable import enable
from .._errors import FuselageError


def run(arguments: argparse.Namespace) -> NoReturn:
    if not arguments.module and not Path(arguments.script).exists():
        raise FuselageError(f"{arguments.script}: no such file")
    pick_device(arguments.device)
    enable(arguments.device, quiet=arguments.quiet, **dict(arguments.option))
    flags = ["-m"] if arguments.module else []
    command = [sys.executable, *flags, arguments.script, *arguments.arguments]
    if sys.platform == "win32":  # There, exec would hand the console back at once.
        sys.exit(subprocess.call(command))
    os.execv(sys.executable, command)
