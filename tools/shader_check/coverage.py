"""Tells which templates no shader was generated from."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path


def _patterns(template: str, aliases: set[str]) -> set[str]:
    """What each of its lines can turn into."""
    lines = (line.strip() for line in template.splitlines())
    blanks = "|".join([r"\$\{\w+\}", *(rf"\b{alias}\b" for alias in aliases)])
    return {
        ".+".join(map(re.escape, re.split(blanks, line)))
        for line in lines
        if line and not line.startswith(("#", "//", "alias "))
    }


def unused_templates(folder: Path, shaders: Iterable[str]) -> list[Path]:
    """A template counts as used where a shader has a line that no other template has."""
    templates = {path: path.read_text(encoding="utf-8") for path in sorted(folder.rglob("*.wgsl"))}
    aliases = set(re.findall(r"^alias (\w+)", "\n".join(templates.values()), re.M))
    patterns = {path: _patterns(text, aliases) for path, text in templates.items()}
    owners = Counter(pattern for own in patterns.values() for pattern in own)
    lines = "\n".join({line.strip() for shader in shaders for line in shader.splitlines()})
    return [
        path
        for path, own in patterns.items()
        if not any(re.search(f"^{p}$", lines, re.M) for p in own if owners[p] == 1)
    ]
