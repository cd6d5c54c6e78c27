"""The `fuselage` command."""

import importlib
import io
import json
import os
import sys
from collections.abc import Sequence

from .._enable import disable
from .._errors import FuselageError, one_line
from .arguments import build_parser

EXIT_ERROR = 2
EXIT_INTERRUPTED = 130
_MISSING_PACKAGE = {
    "onnxruntime": "ONNX Runtime is not installed; run `pip install onnxruntime`",
    "numpy": "ONNX Runtime is not installed; run `pip install onnxruntime`",
    "onnx": "this command needs the onnx package; run `pip install onnx`",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    disable()  # An inherited `enable()` would put the CPU's reference on the GPU.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names may not fit the console's code.
    try:
        # Imported late, so that --help works without ONNX Runtime.
        command = importlib.import_module(f".{arguments.command}", __name__)
        result = command.run(arguments)
        print(json.dumps(result, indent=2) if arguments.json else command.render(result))
        sys.stdout.flush()
    except ModuleNotFoundError as error:
        if error.name not in _MISSING_PACKAGE:
            raise
        return _fail(_MISSING_PACKAGE[error.name], arguments.json)
    except FuselageError as error:
        return _fail(one_line(error), arguments.json)
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0 if result["ok"] else 1


def _fail(message: str, as_json: bool) -> int:
    print(f"fuselage: {message}", file=sys.stderr)
    if as_json:
        print(json.dumps({"ok": False, "error": message}))
    return EXIT_ERROR
