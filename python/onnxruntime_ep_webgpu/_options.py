"""Provider options as Python programs give them."""

import os
from collections.abc import Mapping

Option = str | int | bool | os.PathLike[str]


def options_as_text(options: Mapping[str, Option]) -> dict[str, str]:
    return {key: _text(value) for key, value in options.items()}


def _text(value: Option) -> str:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return str(int(value) if isinstance(value, bool) else value)
