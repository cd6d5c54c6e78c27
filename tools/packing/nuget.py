"""One NuGet package for all the platforms."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from packing.libraries import Library
from packing.release import Release
from workspace import ROOT, conda_prefix, prepended

PACKAGE_ID = "Fuselage.OnnxRuntime.EP.WebGpu"
# Nothing here needs more than the SDK itself, so no feed is consulted.
OFFLINE = ("-p:NuGetAudit=false", "--disable-build-servers")


def dotnet_environment() -> dict[str, str]:
    """Return an environment with the .NET SDK on its PATH, installing that if need be."""
    env = os.environ | {
        "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
        "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "true",
        "DOTNET_GENERATE_ASPNET_CERTIFICATE": "false",
        "DOTNET_NOLOGO": "1",
        "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
    }
    if shutil.which("dotnet"):
        return env
    prefix = conda_prefix("dotnet", "dotnet-sdk 8.*")
    root = next(p.parent for p in prefix.glob("**/dotnet/sdk"))
    env |= prepended("PATH", root) | prepended("LD_LIBRARY_PATH", prefix / "lib")
    return env | {"DOTNET_ROOT": str(root), "DOTNET_LTTNG": "0"}


def pack(libraries: Sequence[Library], release: Release, out: Path) -> Iterator[Path]:
    env = dotnet_environment()
    with tempfile.TemporaryDirectory() as folder:
        stage = Path(folder) / "csharp"
        shutil.copytree(ROOT / "csharp", stage, ignore=shutil.ignore_patterns("bin", "obj"))
        release.write_documents(stage, "nuget", libraries)
        for library in libraries:
            native = stage / "runtimes" / library.runtime / "native"
            native.mkdir(parents=True)
            release.write_binaries(native, library)
        dotnet = shutil.which("dotnet", path=env["PATH"]) or "dotnet"
        command = [dotnet, "pack", "--source", folder, "--output", str(out), *OFFLINE]
        command.append(f"-p:Version={release.semver}")
        subprocess.run(command, cwd=stage, env=env, stdout=sys.stderr, check=True)
    yield out / f"{PACKAGE_ID}.{release.semver}.nupkg"
