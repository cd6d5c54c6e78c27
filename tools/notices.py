"""The licence notices of everything that is linked into the library or shipped beside it."""

import json
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
MANIFEST = ROOT / "src" / "gpu" / "bridge" / "Cargo.toml"
FILE_NAME = "THIRD_PARTY_NOTICES.txt"

# Compiled in without going through cargo. Each is offered under the MIT licence.
_OTHER_COMPONENTS = {
    "ONNX Runtime (headers)": "Microsoft Corporation",
    "{fmt}": "2012 - present, Victor Zverovich and {fmt} contributors",
    "The Rust standard library": "The Rust Project Contributors",
}


def _cargo(cargo: str, *arguments: str) -> str:
    command = [cargo, *arguments, "--locked", "--manifest-path", str(MANIFEST)]
    return subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout


def _linked_crates(cargo: str, targets: list[str]) -> list[dict[str, Any]]:
    """Leave out macros and build scripts, which run at build time only."""
    flags = [f"--target={target}" for target in targets]
    tree = _cargo(cargo, "tree", "--edges=normal,no-proc-macro", "--prefix=none", *flags)
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    flags = [f"--filter-platform={target}" for target in targets]
    crates = json.loads(_cargo(cargo, "metadata", "--format-version=1", *flags))["packages"]
    return [c for c in crates if c["source"] and (c["name"], f"v{c['version']}") in linked]


def _mit_licence(holder: str) -> str:
    own = (ROOT / "LICENSE").read_text(encoding="utf-8")
    return f"MIT License\n\nCopyright (c) {holder}\n\n{own[own.index('Permission is') :].strip()}"


def _licence_texts(crate: dict[str, Any]) -> Iterator[str]:
    files = [
        path
        for path in sorted(Path(crate["manifest_path"]).parent.iterdir())
        if path.is_file() and path.name.upper().startswith(("LICEN", "COPYING", "NOTICE"))
    ]
    for path in files:
        yield path.read_text(encoding="utf-8", errors="replace").strip()
    if files:
        return
    holder = ", ".join(crate["authors"]) or f"the authors of {crate['name']}"
    choices = (crate["license"] or "").replace("/", " OR ").split(" OR ")
    if "MIT" in choices:
        yield _mit_licence(holder)
    elif "Apache-2.0" in choices:
        yield f"By {holder}, under the Apache License, Version 2.0, whose text is in this file."
    else:
        raise LookupError(f"{crate['name']} has no licence file; it declares {crate['license']}")


def notices(cargo: str, targets: list[str], shipped: Mapping[str, str]) -> str:
    """Return the notices for these Rust targets, or with none, for this machine.

    `shipped` has the licences of files that go beside the library, by title.
    """
    users: dict[str, list[str]] = defaultdict(list)
    for name, holder in _OTHER_COMPONENTS.items():
        users[_mit_licence(holder)].append(f"{name} (MIT)")
    xxhash = (ROOT / "tools" / "licences" / "xxhash.txt").read_text(encoding="utf-8").strip()
    users[xxhash].append("xxHash (BSD-2-Clause)")
    for crate in _linked_crates(cargo, targets):
        for text in _licence_texts(crate):
            users[text].append(f"{crate['name']} {crate['version']} ({crate['license']})")
    for title, text in shipped.items():
        users[text].append(title)
    sections = ["\n".join(["=" * 80, *names, "-" * 80, text]) for text, names in users.items()]
    return "\n\n".join(["Fuselage contains the following software.", *sections]) + "\n"
