"""Unpacks Debian packages under build/deps, without root and without touching the system."""

import getpass
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from workspace import BUILD, run

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def has_apt() -> bool:
    return platform.machine() == "x86_64" and shutil.which("apt-get") is not None


def _system_mirror() -> str:
    release = platform.freedesktop_os_release().get("VERSION_CODENAME")
    query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"]
    sources = [line.split() for line in subprocess.check_output(query, text=True).splitlines()]
    return next(address for suite, address in sources if suite == release)


def _private_apt(state: Path, suites: Sequence[str]) -> list[str | Path]:
    """An apt-get that knows only `suites`, and believes that nothing is installed."""
    for folder in ("lists/partial", "archives/partial", "parts"):
        (state / folder).mkdir(parents=True)
    (state / "status").touch()
    mirror = _system_mirror()
    lines = [f"deb [signed-by={KEYRING}] {mirror} {suite} main\n" for suite in suites]
    (state / "sources.list").write_text("".join(lines))
    settings = {
        "Dir::Cache": state,
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": state / "parts",
        "APT::Sandbox::User": getpass.getuser(),
    }
    hooks = [f"#clear APT::Update::{hook};\n" for hook in ("Post-Invoke", "Post-Invoke-Success")]
    (state / "apt.conf").write_text("".join(hooks + [f'{k} "{v}";\n' for k, v in settings.items()]))
    return ["apt-get", "-qq", "-c", state / "apt.conf"]


def debian_prefix(name: str, *packages: str, suites: Sequence[str] = ()) -> Path:
    """Return build/deps/<name>, with `packages` unpacked in it.

    They are the system's own release's. With `suites`, they are the last of those's instead, and
    come with all that they depend on, the C library included.
    """
    prefix = BUILD / "deps" / name
    record = prefix / "unpacked-packages.txt"
    wanted = "\n".join([*suites, *packages])
    if record.exists() and record.read_text() == wanted:
        return prefix
    shutil.rmtree(prefix, ignore_errors=True)
    prefix.mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir=prefix.parent) as folder:
        if suites:
            apt = _private_apt(Path(folder), suites)
            run(*apt, "update")
            only_fetch = ("--yes", "--download-only", "--no-install-recommends")
            run(*apt, "install", *only_fetch, "--target-release", suites[-1], *packages)
        else:
            user = f"APT::Sandbox::User={getpass.getuser()}"
            subprocess.run(
                ["apt-get", "-qq", "-o", user, "download", *packages], cwd=folder, check=True
            )
        for archive in sorted(Path(folder).rglob("*.deb")):
            subprocess.run(["dpkg-deb", "--extract", archive, prefix], check=True)
    record.write_text(wanted)
    return prefix
