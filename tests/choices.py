"""Reads the selector's choices from a dump."""

import re
import tempfile
from pathlib import Path

from harness import Session


def choices_in(folder):
    """Gives what was chosen and what could have been, as `setting=candidate`."""
    text = "".join(path.read_text() for path in folder.glob("plan*/choices.txt"))
    found = re.findall(r": (\S+)=(.*) of (.*)", text)
    offered = {f"{setting}={c}" for setting, _, others in found for c in others.split("; ")}
    return {f"{setting}={chosen}" for setting, chosen, _ in found}, offered


def tile_choices(form, model, **options):
    """Gives the values of `forceChoices` that pick each tile of that form."""
    with tempfile.TemporaryDirectory() as folder:
        Session(model, dumpDirectory=folder, **options)
        _, offered = choices_in(Path(folder))
    return sorted(choice for choice in offered if choice.startswith(f"product.tile={form}"))
